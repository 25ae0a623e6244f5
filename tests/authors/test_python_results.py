"""What the standard library gives in a mod, where WASI's C library is unlike a server's."""

from support.faults import hook

FORMATS = {
    "at %l:%M %P": "at  5:04 pm",
    "%k|%-l|%0l|%-d": "17|5|05|9",
    "é %^a %^B": "é SAT MARCH",
    "%Y is 100%": "2024 is 100%",
    "%Q %%l %%%d": "%Q %l %09",
    "%F %T%z": "2024-03-09 17:04:00",
}


def test_no_directive_empties_a_formatted_time(modkit, write):
    body = "return {'result': [datetime(2024, 3, 9, 17, 4).strftime(x) for x in e['formats']]}"
    modkit.load(write("m.py", hook(body, "from datetime import datetime")))
    assert modkit.call("Show", formats=list(FORMATS))["result"] == list(FORMATS.values())
