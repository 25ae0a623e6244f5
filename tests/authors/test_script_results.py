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
