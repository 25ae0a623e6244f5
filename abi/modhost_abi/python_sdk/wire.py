"""Encoding what a mod hands out, such that the host can always read the reply."""

import json.encoder
import re
from collections.abc import Callable
from typing import Any, NoReturn

_TEXT_CHARACTERS = 16_384
# Past any `Limits.message_depth`, which the host checks, and short of overflowing its decoder.
_DEEPEST = 256
# How a key ends that the encoder may have made from a number, a boolean or None.
_COERCED_KEY = re.compile(r'":(?:(?<=\d":)|(?<=true":)|(?<=false":)|(?<=null":))')
_PAIR = re.compile(r"[\ud800-\udbff][\udc00-\udfff]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))

_string: Callable[[str], str] = json.encoder.encode_basestring
_make_encoder = vars(json.encoder)["c_make_encoder"]


def _refuse(value: object) -> NoReturn:
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


def quote(text: str) -> str:
    """Encode a message for people: cut to length, with lone surrogates spelled out."""
    return _string(text[:_TEXT_CHARACTERS].encode(errors="backslashreplace").decode())


def _mended(text: str) -> str:
    """As in JavaScript, two surrogates that pair up are one character, and any other is U+FFFD."""
    text = _PAIR.sub(lambda pair: _joined(*map(ord, pair[0])), text)
    return _SURROGATE.sub("\ufffd", text)


def _joined(high: int, low: int) -> str:
    return chr(0x10000 + (high - 0xD800 << 10) + low - 0xDC00)


def size_of(text: str) -> int:
    """Count the bytes of a text as UTF-8."""
    return len(text) if text.isascii() else len(text.encode())


class Encoder:
    def __init__(self) -> None:
        self._entered: dict[int, object] = {}  # How it finds a value that holds itself.
        self._pieces = _make_encoder(
            self._entered, _refuse, _string, None, ":", ",", False, False, False
        )

    def encode(self, value: object, max_bytes: int) -> str:
        """Encode a value, mending only its text, or raise TypeError or ValueError."""
        try:
            text = "".join(self._pieces(value, 0))
        except RecursionError:
            raise ValueError("the value is nested deeper than Limits.message_depth") from None
        finally:
            if self._entered:
                self._entered.clear()
        try:
            size = len(text) if text.isascii() else len(text.encode())
        except UnicodeEncodeError:
            size = size_of(text := _mended(text))
        if size > max_bytes:
            raise ValueError(f"the value is {size:,} bytes; Limits.message_bytes is {max_bytes:,}")
        if size > 2 * _DEEPEST and _too_deep(text):
            raise ValueError("the value is nested deeper than Limits.message_depth")
        if "{" in text and _COERCED_KEY.search(text):
            _check_keys(value)
        return text


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= _DEEPEST:
        return False
    brackets = _brackets(text)
    for _ in range(_DEEPEST):
        brackets = brackets.replace("[]", "")  # Each pass removes the innermost level.
    return bool(brackets)


def _brackets(text: str) -> str:
    """Give the brackets that are outside strings, all made square."""
    marks = text.replace("\\\\", "").replace('\\"', "").encode().translate(_SQUARE, _NOT_MARKS)
    # Dropping two quotes in a row leaves every other mark inside or outside a string, as it was.
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2]).decode()


def _check_keys(value: Any) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r:.40} is not a string")
            _check_keys(item)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_keys(item)
