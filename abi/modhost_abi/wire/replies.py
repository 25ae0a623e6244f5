"""Reads a guest's reply, and the values in it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import Raw

from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value
from modhost_abi.wire import large
from modhost_abi.wire.guest import UNREADABLE, Dialect, GuestMessage
from modhost_abi.wire.parts import ARRAY, BATCH, CLOSE, OPEN, Parts

_MOST_FIELDS = 16
_TEXT_CHARACTERS = 16_384  # Kept of a text that is no value, such as a log line.


def value_of(dialect: Dialect, limits: Limits, field: Any, depth: int | None = None) -> Value:
    """The checked value in a message's `Raw` field, or `InvalidShape`."""
    if isinstance(field, InvalidShape):
        raise field
    if len(field) > limits.message_bytes:
        raise InvalidShape(f"a value past Limits.message_bytes ({limits.message_bytes:,})")
    if type(field) is Value:  # `messages_of` has checked it already.
        return field
    try:
        data = dialect.value(field)
    except UNREADABLE as error:
        raise InvalidShape(f"a value that is not JSON-shaped ({error})") from None
    return dialect.checked(data, limits.message_bytes, depth or limits.message_depth)


def messages_of(dialect: Dialect, limits: Limits, reply: bytes) -> Iterator[GuestMessage | None]:
    """The messages of a large reply, with None wherever reading may be paused. A large value
    comes as a `Value`, or as the `InvalidShape` that refuses it. Raises one of `UNREADABLE`."""
    parts = dialect.parts(reply)
    if next(parts)[1][0] != ARRAY:
        raise ValueError("it is not an array")
    for role, part in parts:
        if role == BATCH:
            yield from dialect.messages(part)
        elif role == OPEN and part[0] == ARRAY:
            yield (yield from _large_message(dialect, limits, parts))
        elif role != CLOSE:
            raise ValueError("a message is not an array")


def _large_message(dialect: Dialect, limits: Limits, parts: Parts) -> large.Sliced[GuestMessage]:
    fields: list[Any] = []
    values: dict[int, Value | InvalidShape] = {}
    for role, part in parts:
        if role == CLOSE:
            break
        if role == BATCH:
            fields += dialect.fields(part)
        else:
            try:
                value = yield from large.checking(
                    parts, part[0], partial(value_of, dialect, limits), limits
                )
            except InvalidShape as invalid:
                values[len(fields)] = invalid
                fields.append(str(invalid))
            else:
                values[len(fields)] = value
                fields.append(value.data[:_TEXT_CHARACTERS] if type(value.data) is str else None)
        if len(fields) > _MOST_FIELDS:
            raise ValueError("a message has too many fields")
    [message] = dialect.messages(dialect.encode([fields]))
    for place, name in enumerate(message.__struct_fields__, 1):
        if place in values and type(getattr(message, name)) is Raw:
            setattr(message, name, values[place])
    return message
