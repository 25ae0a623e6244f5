"""Sets an event's large arrays and objects aside, for the guest to decode only if they are read.

QuickJS takes some fifty times longer to build them than msgspec takes to skip them.
"""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from modhost_abi.wire.large import Sliced
from modhost_abi.wire.narrowing import is_container, members_of

_LARGE_BYTES = 1024
_PAUSE_BYTES = 256 << 10  # A pass over more than this is a slice of its own.
_MOST_LEVELS = 3  # Each is one more pass over the text.
_LIST, _OBJECT = b"[{"
_BLANK = Raw(b"0")
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_NOT_ASTRAL = bytes(range(0xF0))


class Outline(NamedTuple):
    """`rest` is the event with blanks for its large members, and `texts` is those, joined.
    `shape` is 0 for a flat event and 1 for a nested one. For a large one it maps a blank's key
    to `[start, end]` in `texts`, and nests as the event does."""

    shape: bytes
    rest: bytes = b""  # Empty for the whole event.
    texts: bytes = b""


def outlining(event: bytes) -> Sliced[Outline]:
    if event.rfind(_OBJECT) <= 0 and _LIST not in event:
        return Outline(b"0")
    if len(event) <= _LARGE_BYTES:
        return Outline(b"1")
    splitter = _Splitter()
    rest, places = yield from splitter.split(Raw(event), _MOST_LEVELS)
    return Outline(msgspec.json.encode(places), msgspec.json.encode(rest), b"".join(splitter.texts))


class _Splitter:
    def __init__(self) -> None:
        self.texts: list[bytes] = []
        self._end = 0

    def split(self, value: Raw, levels: int) -> Sliced[tuple[Any, dict[str, Any]]]:
        if not levels or memoryview(value)[0] != _OBJECT:
            return value, {}
        members, places = members_of(value), dict[str, Any]()
        for key, member in members.items():
            if len(member) >= _LARGE_BYTES and is_container(member):
                if len(value) > _PAUSE_BYTES:
                    yield
                rest, inner = yield from self.split(member, levels - 1)
                members[key] = rest if inner else _BLANK
                places[key] = inner or self._set_aside(bytes(member))
        return members or value, places

    def _set_aside(self, text: bytes) -> tuple[int, int]:
        start = self._end
        self._end += _utf16_length(text)
        self.texts.append(text)
        return start, self._end


def _utf16_length(text: bytes) -> int:
    if text.isascii():
        return len(text)
    return len(text.translate(None, _CONTINUATIONS)) + len(text.translate(None, _NOT_ASTRAL))
