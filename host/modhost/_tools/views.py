"""Shows any Python value to mods as JSON, and takes back what they made of it."""

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import fields, is_dataclass
from typing import Any

import msgspec

from modhost._base.errors import InvalidValue
from modhost_abi.events.fields import same
from modhost_abi.values import MAX_INTEGER


class View:
    """`shown` is JSON-shaped. Models and dataclasses become objects. Dates, bytes, integers past
    2**53, NaN and whatever else JSON lacks become text."""

    def __init__(self, value: object) -> None:
        self._value = value
        try:
            self._plain = _plain(value)
            self.shown = _narrowed(self._plain)
        except RecursionError:
            raise InvalidValue("a tool's value is nested too deeply, or holds itself") from None

    def merged(self, edited: Any) -> Any:
        """`edited`, with the original object wherever a part was left alone."""
        return _restored(self._value, self.shown, edited)

    def rebuilt(self, edited: Any) -> Any:
        """`edited`, with only its untouched numbers put back. An object could hold more than it
        showed, such as another copy of what a mod has just removed."""
        return _restored(self._plain, self.shown, edited)


def _plain(value: Any) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        plain: dict[str, Any] = {}
        for key, item in value.items():
            name = _text(str(_plain(key)))
            while name in plain:  # 1 and "1" are two keys, and neither may hide the other.
                name += "_"
            plain[name] = _plain(item)
        return plain
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, str):
        return [_plain(item) for item in value]
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        raise InvalidValue("mods cannot see into an iterator; have the tool return a list")
    if isinstance(value, type):
        return str(value)
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump())
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    return _plain(msgspec.to_builtins(value, enc_hook=_unknown))


def _unknown(value: Any) -> object:
    if isinstance(value, float):
        return float(value)
    return int(value) if isinstance(value, int) else str(value)


def _narrowed(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {key: _narrowed(item) for key, item in plain.items()}
    if isinstance(plain, list):
        return [_narrowed(item) for item in plain]
    if isinstance(plain, str):
        return _text(plain)
    if isinstance(plain, int):
        return plain if abs(plain) <= MAX_INTEGER else str(plain)
    return str(plain) if isinstance(plain, float) and not math.isfinite(plain) else plain


def _text(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _restored(original: Any, shown: Any, edited: Any) -> Any:
    # Plain containers are always made anew, so that a tool may change what it is given.
    if type(original) not in (dict, list) and same(shown, edited):
        return original
    if isinstance(original, Mapping) and isinstance(edited, dict):
        parts = dict(zip(shown, original.items(), strict=True))
        restored = {}
        for name, item in edited.items():
            key, part = parts.get(name, (name, None))
            restored[key] = _restored(part, shown[name], item) if name in parts else item
        return restored
    if isinstance(original, list) and isinstance(edited, list):
        return [*map(_restored, original, shown, edited), *edited[len(original) :]]
    return edited
