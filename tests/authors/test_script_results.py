"""What a script's built-ins give, where a guard decides by them. The expected values are Node's."""

import pytest

SCRIPT = """
function attempt(work) {
  try { return work() } catch (error) { return String(error) }
}
export function register(on) {
  on('tool.call', ($, e) => ({ result: e.cases.map((x) => attempt(() => EXPRESSION)) }))
}
"""


@pytest.fixture
def results(modkit, write):
    """What an expression in `x` gives for each case, or the text of its error."""

    def results(expression, cases):
        modkit.load(write("m.js", SCRIPT.replace("EXPRESSION", expression)))
        return modkit.call("Try", cases=list(cases))["result"]

    return results


def test_sets_fold_their_case_under_the_flags_i_and_u(results):
    uses = r"""[
        x.replace(/[\W_]/giu, ''), x.split(/[\W_]+/iu).length, x.match(/[^\W_]+/giu).at(-1),
        x.search(new RegExp('\\p{Lu}\\p{Ll}+', 'iu')), /[\W]/iu.source,
        ((regex) => [regex.test(x), regex.lastIndex])(/\p{Lu}/giu),
    ]"""
    counts = 1, 100, 10_000
    assert results(uses, ["Pass_Key, Risk " * count for count in counts]) == [
        ["PassKeyRisk" * count, 3 * count + 1, "Risk", 0, r"[\W]", [True, 1]] for count in counts
    ]


def test_the_last_match_is_not_silently_undefined(results):
    for error in results("/rm (.*)/.test('rm /') && RegExp[x]", ["$1", "$&", "lastMatch"]):
        assert "read the result of exec or match" in error


DATES = {
    "2024-03-09 10:05:06-0530": "2024-03-09T15:35:06.000Z",
    "2024-03-09 10:05:06.123456-05": "2024-03-09T15:05:06.123Z",
    "2024-03-09 10:05+02:00": "2024-03-09T08:05:00.000Z",
    "2024-03-09 10:05Z": "2024-03-09T10:05:00.000Z",
    "2024-03-09t10:05:06z": "2024-03-09T10:05:06.000Z",
    "2024-03-09T10:05:06.123456789012+01:00": "2024-03-09T09:05:06.123Z",
    "2024-03-09T24:00": "2024-03-10T00:00:00.000Z",
    "0001-01-01T00:00:00Z": "0001-01-01T00:00:00.000Z",
    "2024-03": "2024-03-01T00:00:00.000Z",
    "3/9/24, 12:05:06\u202fAM": "2024-03-09T00:05:06.000Z",
    "Sat, 09 Mar 2024 10:05:06 EST": "2024-03-09T15:05:06.000Z",
    "Sat Mar 09 2024 10:05:06 GMT+0100 (Central European Time)": "2024-03-09T09:05:06.000Z",
    **dict.fromkeys(["2024-00-10", "2024-01-00", "2024-03-09T25:00", "31/12/2024", "never", ""]),
}


def test_dates_are_read_from_text(results):
    read = results("[new Date(x), new Date(Date.parse(x)), new (class extends Date {})(x)]", DATES)
    assert dict(zip(DATES, read, strict=True)) == {text: [iso] * 3 for text, iso in DATES.items()}


INVALID = "TypeError: Invalid URL"
ADDRESSES = {
    "https://acce\u1e9e.test": "https://access.test/",
    "https://a\u03a3": "https://xn--a-0mb/",
    "https://faß.test": "https://xn--fa-hia.test/",
    "https://e\xad\u0301.test": "https://xn--9ca.test/",
    "https://\uff21\u3002b\U0001bca0.test": "https://a.b.test/",
    "https://a\u2024b.test": INVALID,
    "https://\u2488test": INVALID,
    "file:///C|/../Windows": "file:///C:/Windows",
    "file://C|/Windows": "file:///C:/Windows",
    "/Windows": "file:///D:/Windows",
    "C|/Windows": "file:///C:/Windows",
}


def test_hosts_and_drives_have_one_spelling(results):
    found = results("new URL(x, 'file:///D:/work/').href", ADDRESSES)
    assert dict(zip(ADDRESSES, found, strict=True)) == ADDRESSES


def test_a_comparison_sees_through_variants_of_letters(results):
    compare = (
        "['base', 'variant'].map((sensitivity) => x.localeCompare('file', 'en', {sensitivity}))"
    )
    cases = ["\uff46ile", "\ufb01le", "fi\u200ble", "fi\xadl\0e", "fi le"]
    assert results(compare, cases) == [[0, 1], [0, 1], [0, 0], [0, 0], [-1, -1]]


def test_no_option_of_a_format_is_ignored(results):
    served = {
        "4/26/1970 AD": ["Date", 1e10, {"era": "short"}],
        "1200 Before Christ": ["Date", -1e14, {"era": "long", "year": "numeric"}],
        "RWF\xa02": ["Number", 1.5, {"style": "currency", "currency": "RWF"}],
        "LYD\xa01.500": ["Number", 1.5, {"style": "currency", "currency": "LYD"}],
    }
    refused = [
        ["Date", 0, {"calendar": "buddhist"}],
        ["Date", 0, {"numberingSystem": "arab"}],
        ["Date", 0, {"dayPeriod": "long"}],
        ["Number", 0, {"numberingSystem": "arab"}],
        ["Number", 0, {"roundingIncrement": 5}],
        ["Number", 0, {"roundingPriority": "lessPrecision"}],
    ]
    show = (
        "new (x[0] === 'Date' ? Intl.DateTimeFormat : Intl.NumberFormat)('en', x[2]).format(x[1])"
    )
    shown = results(show, [*served.values(), *refused])
    assert shown[: len(served)] == list(served)
    for error, (_, _, options) in zip(shown[len(served) :], refused, strict=True):
        assert error.startswith(f"RangeError: The option {next(iter(options))}")
