"""How much work a JSON text is to parse, and its value to walk."""

from modhost_abi.wire.large import count_values

_ONLY_DIGITS = bytes(48 if 48 <= code <= 57 else 32 for code in range(256))
_LONG_NUMBER = b"0" * 64
_LONG_NUMBER_VALUES = 8  # Python converts an integer in quadratic time, up to 4,300 digits.


def cost_in_values(text: bytes) -> int:
    long_numbers = text.translate(_ONLY_DIGITS).count(_LONG_NUMBER)
    return count_values(text) + _LONG_NUMBER_VALUES * long_numbers
