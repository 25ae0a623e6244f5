"""Checks and decodes large values in slices.

Each function is a generator that yields wherever it may be paused, and returns its result.
"""

import re
from collections.abc import Callable, Container, Generator
from typing import Any, TypeVar

import orjson

from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value
from modhost_abi.wire.parts import (
    ARRAY,
    BATCH,
    CLOSE,
    KEY,
    LONE,
    OPEN,
    PART_BYTES,
    STRING,
    Parts,
    json_parts,
)

LARGE_BYTES = PART_BYTES  # A value up to this size is decoded in one go.

_Result = TypeVar("_Result")
Sliced = Generator[None, None, _Result]
# Decodes a part that may be nested this deep, and checks it. Raises `InvalidShape`.
Check = Callable[[bytes, int], Value]

_NOT_MARKS = bytes(set(range(256)) - set(b'[{,"'))
_MISSING = object()


def is_pending(value: object) -> bool:
    """Whether reading its `data` would take too long without `decoding` it first."""
    return type(value) is Value and len(value) > LARGE_BYTES and not value.decoded


def decoding(value: Value) -> Sliced[Any]:
    """`value.data`."""
    if is_pending(value):
        value.remember((yield from copying(value)))
    return value.data


def copying(value: Value) -> Sliced[Any]:
    """`value.copy()`."""
    if len(value) <= LARGE_BYTES or value.is_flat:
        return value.copy()
    parts = json_parts(value)
    return (yield from _Builder(parts).build(next(parts)[1][0], 1))[0]


def outlining(value: Value, places: Container[int]) -> Sliced[Any]:
    """`copying`, but a large member of an array at one of `places` stays text: a `Value`."""
    if not places or value[0] != ARRAY:
        return (yield from copying(value))
    parts, members = json_parts(value), list[Any]()
    next(parts)
    for role, part in parts:
        if role == BATCH:
            members += orjson.loads(part)
        elif role == OPEN and len(members) not in places:
            members.append((yield from _Builder(parts).build(part[0], 1))[0])
        elif role == OPEN:
            text = value[part[1] : (yield from _skipping(parts, 1))]
            yield  # A `Value` is another copy, even of a memoryview.
            members.append(Value(text))
        yield
    return members


def _skipping(parts: Parts, levels: int) -> Sliced[int]:
    """Take parts until this many levels have closed. Returns where that is."""
    position = 0
    while levels:
        role, position = next(parts)
        levels += (role == OPEN) - (role == CLOSE)
        yield
    return position


def checking(parts: Parts, kind: int, check: Check, limits: Limits) -> Sliced[Value]:
    """Read what a mod sent, from just after its OPEN, into a checked `Value`. Even on
    `InvalidShape` it takes the parts up to the matching CLOSE."""
    builder = _Checker(parts, check, limits)
    try:
        data, pieces = yield from builder.build(kind, 1)
    except InvalidShape as invalid:
        refusal = InvalidShape(str(invalid))  # Its traceback would keep all that was built.
    else:
        yield
        text = b"".join(pieces)
        yield
        value = Value(text)
        value.remember(data)
        yield  # Its taker makes a copy too, and new memory can be slow to fill.
        return value
    yield from _skipping(parts, builder.open)
    raise refusal


def count_values(text: bytes) -> int:
    """About how many values a JSON text holds: an empty array or object counts twice."""
    return len(outside_strings(text, _NOT_MARKS))


def outside_strings(text: bytes, ignored: bytes) -> bytes:
    """The bytes of a JSON text that lie in no string, less those `ignored`, which has no quote."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, ignored)
    # Dropping two quotes in a row leaves every other mark inside or outside a string, as it was.
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2])


class _Builder:
    """Puts decoded parts together."""

    def __init__(self, parts: Parts) -> None:
        self.open = 1  # How many OPENs have had no CLOSE.
        self._parts = parts

    def load(self, part: bytes, depth: int) -> tuple[Any, bytes]:
        """The part's data, and its members' or characters' JSON if that is wanted."""
        return orjson.loads(part), b""

    def enter(self, depth: int) -> None:
        """An array or an object begins."""

    def build(self, kind: int, depth: int) -> Sliced[tuple[Any, list[bytes]]]:
        """The data of what has just been opened, and the pieces of its JSON."""
        if kind != STRING:
            self.enter(depth)
        data: Any = "" if kind == STRING else [] if kind == ARRAY else {}
        pieces, members, key = [b"%c" % kind], 0, list[str]()
        opened: dict[str, tuple[Any, list[bytes]]] = {}  # The members that took several parts.
        for role, part in self._parts:
            if role == CLOSE:
                break
            if role == KEY:
                key.append(self.load(part, depth)[0])
                yield
                continue
            if role == BATCH:
                batch, text = self.load(part, depth)
                texts = [text]
            else:
                if role == LONE:
                    [item], text = self.load(part, depth)
                    texts = [text]
                else:
                    self.open += 1
                    item, texts = yield from self.build(part[0], depth + 1)
                batch = [item]
                if kind != ARRAY:
                    name, key = "".join(key), []
                    batch, texts = {name: item}, [orjson.dumps(name), b":", *texts]
                    opened[name] = item, texts
            if kind == STRING:
                data += batch  # CPython grows it in place, where a join would be one long copy.
            elif batch:
                (data.extend if kind == ARRAY else data.update)(batch)
                pieces += [b","] * (members > 0)
                members += len(batch)
            pieces += texts
            yield
        self.open -= 1
        if kind == STRING:
            return data, [*pieces, b'"']
        if len(data) < members:
            pieces[1:] = yield from _without_repeats(data, opened)
        return data, [*pieces, b"]" if kind == ARRAY else b"}"]


def _without_repeats(
    data: dict[str, Any], opened: dict[str, tuple[Any, list[bytes]]]
) -> Sliced[list[bytes]]:
    """Encode an object's members anew, since a key came twice and only its last value counts."""
    pieces: list[bytes] = []
    batch = bytearray()
    for name, item in data.items():
        known, texts = opened.get(name, (_MISSING, []))
        batch += b"," if batch or pieces else b""
        if known is not item:
            batch += orjson.dumps({name: item})[1:-1]
            texts = []
        if texts or len(batch) > PART_BYTES // 4:
            pieces += [bytes(batch), *texts]
            batch.clear()
            yield
    return [*pieces, bytes(batch)]


class _Checker(_Builder):
    def __init__(self, parts: Parts, check: Check, limits: Limits) -> None:
        super().__init__(parts)
        self._check = check
        self._limits = limits
        self._bytes = self._values = 0

    def enter(self, depth: int) -> None:
        self._values += 1
        if depth > self._limits.message_depth:
            raise InvalidShape("the value is nested deeper than Limits.message_depth")

    def load(self, part: bytes, depth: int) -> tuple[Any, bytes]:
        limits = self._limits
        try:
            value = self._check(part, limits.message_depth - depth + 1)
        except InvalidShape as invalid:  # A path within the part would mislead.
            raise InvalidShape(
                re.sub(r"^\[.*\] (?=is|has|holds)", "a part of it ", str(invalid))
            ) from None
        self._bytes += len(value) - 2
        if not isinstance(value.data, str):
            self._values += count_values(value)
        if self._bytes > limits.message_bytes:
            raise InvalidShape(f"a value past Limits.message_bytes ({limits.message_bytes:,})")
        if self._values > limits.message_values:
            raise InvalidShape(
                f"more values than Limits.message_values ({limits.message_values:,})"
            )
        return value.data, value[1:-1]
