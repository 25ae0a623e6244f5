"""Gives a value that JavaScript has rebuilt the forms that it had before.

JavaScript writes 1.0 as 1 and -0.0 as 0, and sorts the keys that look like integers. A hook may
have moved, dropped or added parts, so each is known by the key that it lies under. Where several
are alike, they are matched in their order.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from modhost_abi.values import Value, encode
from modhost_abi.wire.large import LARGE_BYTES, Sliced, decoding

_WHOLE_FLOAT = re.compile(rb"\.0[,\]}]").search
_DIGIT_KEY = re.compile(rb'"[0-9]{1,10}":').search
_BETWEEN_PAUSES = 500  # Members.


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
    originals: dict[Hashable, list[Any]] = {}
    used: dict[Hashable, int] = {}

    def note(mark: Hashable, part: Any) -> Any:
        originals.setdefault(mark, []).append(part)
        return part

    def recall(mark: Hashable, part: Any) -> Any:
        if (alike := originals.get(mark)) is None:
            return part
        if len(alike) > 1:
            used[mark] = min(used.get(mark, -1) + 1, len(alike) - 1)
        return alike[used.get(mark, 0)]

    yield from _Walk(note).through((yield from decoding(before)), "")
    data = yield from _Walk(recall).through((yield from decoding(after)), "")
    restored = encode(data)
    restored.remember(data)
    return restored


class _Walk:
    """Offers `swap` each whole number, and each object with a key of digits, with a mark by which
    to know it. The number is replaced by the answer, and the object takes the answer's order."""

    def __init__(self, swap: Callable[[Hashable, Any], Any]) -> None:
        self._swap = swap
        self._count = 0

    def through(self, value: Any, key: str) -> Sliced[Any]:
        if is_object := type(value) is dict:
            value = yield from self._ordered(value, key)
        elif type(value) is not list:
            return value
        members: Iterable[tuple[Any, Any]] = value.items() if is_object else enumerate(value)
        for place, member in members:
            kind, name, made = type(member), place if is_object else key, member
            if kind is int or (kind is float and member.is_integer()):
                made = self._swap((name, member), member)
            elif kind is dict or kind is list:
                made = yield from self.through(member, name)
            if made is not member:
                value[place] = made
            if self._is_due():
                yield
        return value

    def _ordered(self, value: dict[str, Any], key: str) -> Sliced[dict[str, Any]]:
        for name in value:
            if name.isdigit():
                break
            if self._is_due():
                yield
        else:
            return value
        model: dict[str, Any] = self._swap(key, value)
        if model is value:
            return value
        ordered = {}
        for names in model, value:
            for name in names:
                if name in value:
                    ordered[name] = value[name]
                if self._is_due():
                    yield
        return ordered

    def _is_due(self) -> bool:
        self._count += 1
        return not self._count % _BETWEEN_PAUSES
