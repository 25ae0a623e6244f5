import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modhost_abi.events.index import MatcherIndex, Prefilter, Selection
from modhost_abi.events.matchers import fault, holds, judge, judge_in_slices

# Few keys and scalars, so that matchers often hold.
KEYS = st.sampled_from("ab")
SCALARS = st.sampled_from([None, True, False, 0, 1, "", "1", "a"])
REGEXES = st.sampled_from(["^1$", "a", "true", "^$"]).map(re.compile)


def objects(leaves):
    nodes = st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
        max_leaves=5,
    )
    return st.dictionaries(KEYS, nodes, min_size=1)


def on_wire(matcher):
    return json.loads(json.dumps(matcher, default=lambda regex: {"$regex": regex.pattern}))


def model(node, value):
    if isinstance(value, list):
        return any(model(node, item) for item in value)
    if isinstance(node, list):
        return any(model(choice, value) for choice in node)
    if isinstance(node, dict):
        return isinstance(value, dict) and all(
            key in value and model(node[key], value[key]) for key in node
        )
    if isinstance(node, re.Pattern):
        text = "[object Object]" if isinstance(value, dict) else json.dumps(value).strip('"')
        return bool(node.search(text))
    return json.dumps(node) == json.dumps(value)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(objects(SCALARS | REGEXES), objects(SCALARS), st.integers(0, 12))
def test_holds_follows_the_model_and_judge_never_contradicts_it(matcher, e, steps):
    expected = model(matcher, e)
    assert holds(matcher, e) is expected
    assert judge(on_wire(matcher), e, steps) in (expected, None)
    if on_wire(matcher) == matcher:
        assert judge(matcher, e) is expected


WORDS = st.sampled_from(["", "1", "a"])
FILED = st.dictionaries(KEYS, WORDS | st.lists(WORDS, max_size=2))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(FILED | objects(SCALARS | REGEXES), max_size=12),
    FILED | objects(SCALARS),
    st.integers(0, 4095),
)
def test_the_index_never_passes_over_a_hook_that_matches(matchers, e, hooks):
    index = MatcherIndex()
    for matcher in matchers:
        index.add(on_wire(matcher))
    selection = Selection(index, hooks & (1 << len(matchers)) - 1)
    wanted = [n for n, matcher in enumerate(matchers) if hooks >> n & 1 and model(matcher, e)]
    found, (slot, surely) = [], selection.find(0, e)
    while slot >= 0:
        found += [slot] if surely or holds(matchers[slot], e) else []
        slot, surely = selection.find(slot + 1, e)
    assert found == wanted
    assert Prefilter([selection]).may_match(e) or not wanted


def test_a_long_deny_list_is_decided_without_its_guest():
    index = MatcherIndex()
    for rule in range(1000):
        index.add({"tool": "Fetch", "host": [f"h{rule}-{n}" for n in range(80)]})
    selection = Selection(index, (1 << 1000) - 1)
    assert selection.find(0, {"tool": "Fetch", "host": "h700-3"}) == (700, True)
    assert not Prefilter([selection]).may_match({"tool": "Fetch", "host": "fine"})


@pytest.mark.parametrize("last", [1, 2])
def test_judging_in_slices_pauses_and_has_no_limit(last):
    e = {"rows": [{"n": [0] * 900}] * 20 + [{"n": last}]}
    *pauses, verdict = judge_in_slices({"rows": {"n": [1, "1"]}}, e)
    assert (set(pauses), verdict) == ({None}, last == 1)


@pytest.mark.parametrize(
    ("matcher", "e", "verdict"),
    [
        ({"n": 1}, {"n": 1.0}, True),
        ({"n": 1}, {"n": True}, False),
        ({"n": None}, {}, False),
        ({"n": []}, {"n": []}, False),
        ({"n": "a"}, {"n": [["b"], ["a"]]}, True),
        ({"plugin": "*"}, {}, True),
        ({"a": {"plugin": "*"}}, {"a": {"plugin": "x"}}, False),
        ({"path": {"$regex": "(a+)+$"}}, {"path": "a" * 99 + "!"}, None),
        ({"path": {"$regex": "."}}, {}, False),
        ({"path": {"$regex": "."}, "tool": "Read"}, {"path": "x", "tool": "Bash"}, False),
        ({"tool": [{"$regex": "."}, "Bash"]}, {"tool": "Bash"}, True),
        ({"n": list(range(100))}, {"n": [-1] * 100}, None),
    ],
)
def test_judge(matcher, e, verdict):
    assert judge(matcher, e) is verdict


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (80.0, "80"),
        (-0.0, "0"),
        (-1.5e-5, "-0.000015"),
        (1e-7, "1e-7"),
        (1.5e20, "150000000000000000000"),
        (1e21, "1e+21"),
        (False, "false"),
        (None, "null"),
    ],
)
def test_a_regex_reads_a_value_as_javascript_would(value, text):
    assert holds({"n": re.compile(f"^{re.escape(text)}$")}, {"n": value})


def test_limits_of_a_matcher():
    matcher = {"$regex": "a"}
    for _ in range(8):
        matcher = {"a": matcher}
    assert fault(matcher) is None
    assert "deeper than 8" in fault({"a": matcher})
    assert fault({"a": [0] * 998}) is None
    assert "1,000" in fault({"a": [0] * 999})
    assert "function" in fault({"a": lambda: 1})
    assert "object" in fault(["a"])
