"""Gives a value that JavaScript has rebuilt the forms that it had before.

JavaScript writes 1.0 as 1 and -0.0 as 0, and sorts the keys that look like integers. A hook may
have moved, dropped or added parts, so each is known by the key that it lies under, and an object
also by its own keys. Where several are alike, they are matched in their order.
"""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import orjson

from modhost_abi.values import Value
from modhost_abi.wire.large import LARGE_BYTES, Sliced, decoding

_WHOLE_FLOAT = re.compile(rb"\.0[,\]}]").search
_DIGIT_KEY = re.compile(rb'"[0-9]{1,10}":').search
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}").fullmatch
_LAST_INDEX = 2**32 - 2  # The largest key that JavaScript takes for an integer.
_BETWEEN_PAUSES = 500  # Members.
_BYTES_PER_TABLE = 64 << 10
_REPEATED_MEMBERS = 8  # See `_Walk._swap`. For each member of the object to be ordered.


def may_need_restoring(before: Value) -> bool:
    """A quick test, which leaves a large value to `restoring`."""
    return len(before) > LARGE_BYTES or bool(_WHOLE_FLOAT(before) or _DIGIT_KEY(before))


def restoring(before: Value, after: Value) -> Sliced[Value]:
    """`after`, which nobody else may hold yet, with the numbers and key orders of `before`."""
    for start in range(0, len(before), LARGE_BYTES):
        end = start + LARGE_BYTES + 16  # A match may span the cut.
        if _WHOLE_FLOAT(before, start, end) or _DIGIT_KEY(before, start, end):
            break
        yield
    else:
        return after
    walk = _Walk(1 + len(before) // _BYTES_PER_TABLE)
    yield from walk.through((yield from decoding(before)), 0)
    walk.is_restoring = True
    data = yield from walk.through((yield from decoding(after)), 0)
    while walk.tables:
        walk.tables.pop()
        yield
    if not walk.has_changed:
        return after
    text = bytearray()
    yield from walk.write(data, text)
    restored = Value(text)
    restored.remember(data)
    return restored


class _Walk:
    """Notes each whole number, and each object with a key of digits, under a mark by which to know
    it. Once it `is_restoring`, it gives them the forms of those that it has noted.

    A mark holds a key's hash, since a key may take milliseconds to compare.
    """

    def __init__(self, tables: int) -> None:
        # By mark: how many have been recalled, then the parts. One table would grow in long steps.
        self.tables: list[dict[Hashable, list[Any]]] = [{} for _ in range(tables)]
        self.is_restoring = self.has_changed = False
        self._count = 0

    def through(self, value: Any, key: int) -> Sliced[Any]:
        if is_object := type(value) is dict:
            value = yield from self._ordered(value, key)
        elif type(value) is not list:
            return value
        members: Iterable[tuple[Any, Any]] = value.items() if is_object else enumerate(value)
        for place, member in members:
            kind, made = type(member), member
            if kind is int or (kind is float and member.is_integer()):
                made = self._swap((hash(place) if is_object else key, member), member)
                made = member if type(made) is kind is int else made
            elif kind is dict or kind is list:
                made = yield from self.through(member, hash(place) if is_object else key)
            if made is not member:
                value[place], self.has_changed = made, True
            if self._is_due():
                yield
        return value

    def _ordered(self, value: dict[str, Any], key: int) -> Sliced[dict[str, Any]]:
        names, has_digits = 0, False
        for name in value:
            names ^= hash(name)
            has_digits = has_digits or _is_index(name)
            if self._is_due():
                yield
        if not has_digits:
            return value
        exact = self._swap((key, "keys", names), value)
        nearest = self._swap(key, value, repeats=len(value) * _REPEATED_MEMBERS)
        model: dict[str, Any] = nearest if exact is value else exact
        if model is value:
            return value
        ordered = {}
        for each in _key_order(model, value):
            if each is not None and each in value:
                ordered[each] = value[each]
            if self._is_due(1 + (len(each or "") >> 10)):
                yield
        self.has_changed = True
        return ordered

    def write(self, value: Any, text: bytearray) -> Sliced[None]:
        """Add an array's or an object's JSON to `text`."""
        is_object = type(value) is dict
        members: Iterable[tuple[Any, Any]] = value.items() if is_object else enumerate(value)
        text += b"{" if is_object else b"["
        for place, member in members:
            size = len(text)
            if is_object:
                text += orjson.dumps(place) + b":"
            if type(member) is dict or type(member) is list:
                yield from self.write(member, text)
            else:
                text += orjson.dumps(member)
            text += b","
            if self._is_due(1 + (len(text) - size >> 10)):
                yield
        text[len(text) - bool(value) :] = b"}" if is_object else b"]"

    def _swap(self, mark: Hashable, part: Any, repeats: int | None = None) -> Any:
        """The last of a mark's parts stands for any more that come. `repeats` is the most members
        that it may then have, or splitting a large object would take quadratic time."""
        table = self.tables[hash(mark) % len(self.tables)]
        if not self.is_restoring:
            table.setdefault(mark, [0]).append(part)
        elif (alike := table.get(mark)) is not None:
            alike[0] += 1
            if alike[0] < len(alike):
                return alike[alike[0]]
            if repeats is None or len(alike[-1]) <= repeats:
                return alike[-1]
        return part

    def _is_due(self, work: int = 1) -> bool:
        self._count += work
        if is_due := self._count >= _BETWEEN_PAUSES:
            self._count = 0
        return is_due


def _is_index(name: str) -> bool:
    return _INDEX(name) is not None and int(name) <= _LAST_INDEX


def _key_order(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str | None]:
    """The keys that JavaScript sorts go back to their places. It keeps the others in the order that
    the hook gave them, so that order holds. A key may come twice, or no longer be there, and
    None is only a place to pause."""
    others = iter(after)
    for name in before:
        if _is_index(name) or name not in after:
            yield name
            continue
        for other in others:
            yield None if (is_index := _is_index(other)) else other
            if other in before and not is_index:
                break
    yield from after
