"""How much work a JSON text is to parse, and how much memory its value takes."""

import re

from modhost_abi.values import Value
from modhost_abi.wire.large import LARGE_BYTES, Sliced, count_values, outside_strings
from modhost_abi.wire.parts import CLOSE, OBJECT, OPEN, STRING, json_parts

WEIGHTLESS_BYTES = 128  # A text up to this size takes a few kilobytes, whatever it holds.

_ONLY_DIGITS = bytes(48 if 48 <= code <= 57 else 32 for code in range(256))
_LONG_NUMBER = b"0" * 64
_LONG_NUMBER_VALUES = 8  # Python converts an integer in quadratic time, up to 4,300 digits.
_NOT_MARKS = bytes(set(range(256)) - set(b'[{,:"'))
_OBJECT_BYTES = 56  # A value or a key, with the pointer to it.
_TABLE_BYTES = 80  # What a dict takes besides.
_has_wide = re.compile(rb"[\xf0-\xf4]").search


def cost_in_values(text: bytes) -> int:
    long_numbers = text.translate(_ONLY_DIGITS).count(_LONG_NUMBER)
    return count_values(text) + _LONG_NUMBER_VALUES * long_numbers


def weight(text: bytes) -> int:
    """About how many bytes it takes once decoded. Put a large `Value` through `weighing` first."""
    return getattr(text, "weight", 0) or len(text) * _width(text) + _in_objects(text)


def weighing(value: Value) -> Sliced[None]:
    """Find a large value's `weight` in slices."""
    if value.weight or len(value) <= LARGE_BYTES:
        return
    width, objects = 1, 0
    for role, part in json_parts(value):
        if role == OPEN:  # An object's member has a key too.
            objects += 2 * _OBJECT_BYTES + _TABLE_BYTES * (part[0] == OBJECT)
        elif role != CLOSE:
            width = max(width, _width(part))
            objects += 0 if part[0] == STRING else _in_objects(part)
        yield
    value.weight = len(value) * width + objects


def _width(text: bytes) -> int:
    """Python gives every character of a string the room that its widest one needs."""
    return 1 if text.isascii() else 4 if _has_wide(text) else 2


def _in_objects(text: bytes) -> int:
    marks = outside_strings(text, _NOT_MARKS)
    return _OBJECT_BYTES * len(marks) + _TABLE_BYTES * marks.count(b"{")
