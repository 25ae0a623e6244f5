"""How much work a JSON text is to parse, and how much memory its value takes."""

from modhost_abi.values import Value
from modhost_abi.wire.large import LARGE_BYTES, Sliced, count_values
from modhost_abi.wire.parts import BATCH, STRING, json_parts

LIGHT_BYTES = 1024  # A text up to this size takes little, whatever it holds.
_VALUE_BYTES = 48  # An object of Python's, and the pointer to it.
_ONLY_DIGITS = bytes(48 if 48 <= code <= 57 else 32 for code in range(256))
_LONG_NUMBER = b"0" * 64
_LONG_NUMBER_VALUES = 8  # Python converts an integer in quadratic time, up to 4,300 digits.


def cost_in_values(text: bytes) -> int:
    long_numbers = text.translate(_ONLY_DIGITS).count(_LONG_NUMBER)
    return count_values(text) + _LONG_NUMBER_VALUES * long_numbers


def weight(text: bytes) -> int:
    """About how many bytes it takes once decoded. For a large one, go through `weighing` first."""
    if len(text) <= LIGHT_BYTES:
        return len(text)
    return getattr(text, "weight", 0) or len(text) + _VALUE_BYTES * count_values(text)


def weighing(value: Value, most_values: int) -> Sliced[None]:
    """Find a large value's `weight` in slices. With `most_values` as the limit on one message, any
    one finds room."""
    if value.weight or len(value) <= LARGE_BYTES:
        return
    values = 0
    for role, part in json_parts(value):
        values += count_values(part) if role == BATCH and part[0] != STRING else 0
        yield
    value.weight = len(value) + _VALUE_BYTES * min(values, most_values)
