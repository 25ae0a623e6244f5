"""Giving a value that JavaScript has rebuilt its earlier forms."""

import orjson
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from modhost_abi.values import encode
from modhost_worker.loop.originals import restoring

KEYS = st.sampled_from(["", "a", "b", "0", "2", "10", "02", "4294967294", "4294967295"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.0, -0.0, 2.5, 'a"é']),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=5),
)


def restored(before, after):
    """The text, and how often the work could be paused."""
    steps, pauses = restoring(encode(before), encode(after)), 0
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return bytes(end.value), pauses
        pauses += 1


def test_an_object_gets_its_own_order_when_its_neighbours_are_dropped_or_moved():
    rows = [{"9": 1.0, "8": 0}, {"5": 1, "3": -0.0}, {"b": 0, "7": 2.5}]
    text, _ = restored({"rows": rows}, {"rows": [{"7": 2.5, "b": 0}, {"3": 0, "5": 1}]})
    assert text == orjson.dumps({"rows": rows[:0:-1]})


def test_what_is_left_of_a_large_object_keeps_its_order():
    before = {"ids": {str(at): at for at in range(999, 0, -1)}}
    text, _ = restored(before, {"ids": {"1": 1, "2": 2, "new": 0}})
    assert text == b'{"ids":{"2":2,"1":1,"new":0}}'


def test_splitting_a_large_object_takes_linear_work():
    ids = {str(at): at for at in range(3000)}
    after = {"ids": [{name: at} for name, at in ids.items()]}
    text, pauses = restored({"ids": ids}, after)
    assert text == orjson.dumps(after)
    assert pauses < 200


@pytest.mark.parametrize(
    ("edited", "order"), [("12ba", "b2a1"), ("12ab", "a2b1"), ("12nba", "nb2a1"), ("123a", "2a13")]
)
def test_the_order_that_a_hook_gives_to_named_keys_holds(edited, order):
    text, _ = restored(dict.fromkeys("b2a1", ""), dict.fromkeys(edited, ""))
    assert "".join(orjson.loads(text)) == order


@seed(1)
@given(st.dictionaries(KEYS, VALUES))
def test_a_value_that_was_only_passed_through_comes_back_as_it_was(value):
    before = {"whole": 1.0, **value}
    assert restored(before, as_javascript_has_it(before))[0] == orjson.dumps(before)


def as_javascript_has_it(value):
    if isinstance(value, list):
        return list(map(as_javascript_has_it, value))
    if isinstance(value, dict):
        first = [name for name in ("0", "2", "10", "4294967294") if name in value]
        return {name: as_javascript_has_it(value[name]) for name in [*first, *value]}
    return int(value) if isinstance(value, float) and value.is_integer() else value
