import datetime
import json
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modhost_abi.values import MAX_DEPTH, MAX_INTEGER, InvalidShape, checked

ROOM = 1 << 20
TEXT = st.text(max_size=4)
INTEGERS = st.integers(-MAX_INTEGER, MAX_INTEGER)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | INTEGERS | FLOATS | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)
NOT_JSON = [
    float("nan"),
    float("inf"),
    MAX_INTEGER + 1,
    -MAX_INTEGER - 1,
    "\ud800",
    b"bytes",
    {1: "key"},
    {"set"},
    uuid.UUID(int=0),
    datetime.date(2024, 1, 1),
]


@settings(derandomize=True, deadline=None)
@given(JSON)
def test_json_makes_the_round_trip(data):
    value = checked(data, ROOM)
    assert repr(value.data) == repr(value.copy()) == repr(json.loads(value)) == repr(data)


@settings(derandomize=True, deadline=None)
@given(JSON, st.sampled_from(NOT_JSON))
def test_anything_else_is_refused_by_its_place(beside, odd):
    with pytest.raises(InvalidShape, match=r"\['here'\]\[1\]"):
        checked({"here": [beside, odd]}, ROOM)


@pytest.mark.parametrize("limit", [3, MAX_DEPTH])
@pytest.mark.parametrize("innermost", [[], {}, [0], {"a": "x" * 5000}], ids=range(4))
@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"a": x}], ids=["array", "object"])
def test_depth_is_exact(wrap, innermost, limit):
    data = innermost
    for _ in range(limit - 1):
        data = wrap(data)
    assert checked(data, ROOM, limit).data == data
    with pytest.raises(InvalidShape, match="nested deeper"):
        checked(wrap(data), ROOM, limit)


def test_a_cycle_is_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(InvalidShape, match="holds itself"):
        checked(cycle, ROOM)


def test_size_is_exact():
    assert checked("é", 4) == '"é"'.encode()
    with pytest.raises(InvalidShape, match="message_bytes"):
        checked("é", 3)
