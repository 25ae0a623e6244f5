"""The values that cross a mod's boundary: JSON that means the same in every runtime."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import orjson

# Past this a JavaScript number would silently round it.
MAX_INTEGER = 2**53 - 1
MAX_DEPTH = 100

_STRICT = orjson.OPT_STRICT_INTEGER | orjson.OPT_PASSTHROUGH_DATACLASS
_STRICT |= orjson.OPT_PASSTHROUGH_DATETIME
_ENCODER_DEPTH = 254
_LIST, _OBJECT = b"[{"
_SEARCHED_PARTS = 20_000  # Naming a faulty part is a courtesy, and the loop is shared.
_EXACT = frozenset({str, int, bool, type(None)})  # The encoder takes these as they are, or fails.
_UNREAD: Any = object()


class InvalidShape(ValueError):
    """A value that is not JSON-shaped, is past a limit, or has the wrong shape for its event."""


class Value(bytes):
    """A checked value as JSON text: encoded once however many hooks see it, and decoded only
    when read. `data` is shared by every reader, so nobody may change it."""

    _data: Any = _UNREAD
    is_flat = False  # It is known to be an object with no array or object in it, and is decoded.
    weight = 0  # How many bytes it takes once decoded, if the supervisor has worked that out.
    # The forms that runtimes take, kept here by the first mod to need each.
    packed: Any = None  # msgpack, for compiled mods.
    outline: Any = None  # For JavaScript.
    narrowed: Any = None  # The latest excerpt of it, and what that gave; see `wire/narrowing.py`.

    @property
    def data(self) -> Any:
        if self._data is _UNREAD:
            self._data = orjson.loads(memoryview(self))
        return self._data

    @property
    def decoded(self) -> bool:
        return self._data is not _UNREAD

    def remember(self, data: Any) -> None:
        """Take what the text decodes to from a caller that has it."""
        self._data = data

    def copy(self) -> Any:
        """Decode a private copy that its holder may change."""
        return self._data.copy() if self.is_flat else orjson.loads(memoryview(self))


NOTHING = Value(b"")  # JavaScript's `undefined`, and Python's `None` from a hook.


def encode(data: object) -> Value:
    """Encode what the host itself built from checked parts, of which any may be a `Value`."""
    return data if type(data) is Value else Value(orjson.dumps(data, _spliced))


def _spliced(part: object) -> orjson.Fragment:
    if type(part) is not Value:
        raise TypeError
    return orjson.Fragment(bytes(part))


def checked(data: Any, max_bytes: int, max_depth: int = MAX_DEPTH) -> Value:
    """Encode a value from a mod or the embedder. `InvalidShape` names the part at fault."""
    if text := flat_text(data, max_bytes):
        value = Value(text)
        value._data, value.is_flat = data.copy(), True
        return value
    value = Value(_within_limits(data, max_bytes, max_depth))
    # The encoder turns NaN into null and a UUID into a string; the round trip exposes both.
    if value.data != data and (fault := _find_fault(data, max_depth, count())):
        raise InvalidShape(fault)
    return value


def checked_json(data: object, max_bytes: int, max_depth: int) -> Value:
    """`checked`, for what has just been decoded from JSON and so can only be past a limit."""
    value = Value(_within_limits(data, max_bytes, max_depth))
    value._data = data
    return value


def checked_msgpack(data: object, max_bytes: int, max_depth: int) -> Value:
    """`checked`, for what has just been decoded from msgpack and so holds no tuple."""
    value = Value(_within_limits(data, max_bytes, max_depth))
    if value.data != data:
        raise InvalidShape(_early_fault(data, max_depth) or "the value holds NaN or an infinity")
    return value


def flat_text(data: object, max_bytes: int) -> bytes | None:
    """The JSON of an object that is right as it is, and can be seen to be without decoding it."""
    if type(data) is not dict:
        return None
    for item in data.values():
        if type(item) is not str and type(item) not in _EXACT:
            return None
    try:
        text = orjson.dumps(data, None, _STRICT)
    except orjson.JSONEncodeError:
        return None
    return text if len(text) <= max_bytes else None


def _within_limits(data: object, max_bytes: int, max_depth: int) -> bytes:
    try:
        text = orjson.dumps(data, None, _STRICT)
    except orjson.JSONEncodeError as error:
        raise InvalidShape(
            _early_fault(data, max_depth) or f"the value is not JSON: {error}"
        ) from None
    if (size := len(text)) > max_bytes:
        raise InvalidShape(f"the value is {size:,} bytes; Limits.message_bytes is {max_bytes:,}")
    nested = size > 2 * max_depth and (_LIST in text or text.rfind(_OBJECT) > 0)
    if (
        nested
        and text.count(_OBJECT) + text.count(_LIST) > max_depth
        and _too_deep(data, max_depth)
    ):
        raise InvalidShape("the value is nested deeper than Limits.message_depth")
    return text


def _too_deep(data: object, max_depth: int) -> bool:
    # The encoder has a fixed depth limit. Using up the difference lets it do the walk.
    for _ in range(_ENCODER_DEPTH - max_depth):
        data = [data]
    try:
        orjson.dumps(data)
    except orjson.JSONEncodeError:
        return True
    return False


def _early_fault(data: object, max_depth: int) -> str | None:
    return _find_fault(data, max_depth, iter(range(_SEARCHED_PARTS)))


def _find_fault(data: object, depth_left: int, steps: Iterator[int], path: str = "") -> str | None:
    where = path[:120] or "the value"
    if isinstance(data, dict | list | tuple):
        if not depth_left:
            return f"{where[:40]} is nested deeper than Limits.message_depth, or holds itself"
        parts = data.items() if isinstance(data, dict) else enumerate(data)
        for (key, item), _ in zip(parts, steps, strict=False):
            if isinstance(data, dict) and (type(key) is not str or _has_surrogate(key)):
                return f"{where} has the key {key!r:.40}; keys must be well-formed strings"
            if fault := _find_fault(item, depth_left - 1, steps, f"{path}[{key!r:.40}]"):
                return fault
        return None
    if isinstance(data, str):
        return f"{where} holds a lone surrogate" if _has_surrogate(data) else None
    if isinstance(data, float):
        return None if math.isfinite(data) else f"{where} is {data}, which JSON cannot hold"
    if isinstance(data, int):
        if abs(data) <= MAX_INTEGER:
            return None
        return f"{where} is an integer beyond 2**53 - 1; send it as a string"
    return None if data is None else f"{where} is a {type(data).__name__}, which is not JSON"


def _has_surrogate(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False
