"""Giving a value that JavaScript has rebuilt its earlier forms."""

import orjson

from modhost_abi.values import encode
from modhost_worker.loop.originals import restoring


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
