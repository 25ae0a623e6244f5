import pytest

from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.patterns import is_glob, selects, well_formed


@pytest.mark.parametrize(
    ("pattern", "heard", "unheard"),
    [
        ("tool.call", ["tool.call"], ["tool.calls", "tool.check"]),
        ("tool.*", ["tool.call", "tool.a.b"], ["tools.call", "fs.read"]),
        ("*", ["fs.read", "classic.Stop", "shop.price"], ["telemetry.log"]),
        ("!tool.call", ["tool.check", "fs.read"], ["tool.call", "telemetry.log"]),
        ("!tool.*", ["tools.call"], ["tool.call", "telemetry.mark"]),
        ("telemetry.*", ["telemetry.log"], ["tool.call"]),
    ],
)
def test_what_a_pattern_selects(pattern, heard, unheard):
    assert well_formed(pattern)
    assert [name for name in heard + unheard if selects(pattern, name)] == heard


@pytest.mark.parametrize(
    "pattern", ["", "!*", "!", "tool", "tool.", ".*", "to*", "tool.c*", "*.call", "!!a.b", "a.b\n"]
)
def test_malformed_patterns(pattern):
    assert not well_formed(pattern)


def test_only_an_exact_name_is_no_glob():
    assert all(well_formed(name) and not is_glob(name) for name in EVENTS)
    assert all(map(is_glob, ["*", "tool.*", "!tool.call"]))
