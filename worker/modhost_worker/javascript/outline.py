"""Sets an event's large arrays and objects aside, for the guest to decode only if they are read.

QuickJS takes some fifty times longer to build them than msgspec takes to skip them.
"""

from typing import Any

import msgspec
from msgspec import Raw

LARGE_BYTES = 1024
_MOST_LEVELS = 3  # Each is one more pass over the text.
_MOST_MEMBERS = 64
_LIST, _OBJECT = b"[{"
_BLANK = Raw(b"0")
_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Outline:
    """`rest` is the event with blanks for its large members, and `texts` is those, joined.
    `places` maps a blank's key to `[start, end]` in them, and nests as the event does."""

    def __init__(self, event: bytes) -> None:
        self._texts: list[bytes] = []
        self._end = 0
        self.rest, self.places = map(msgspec.json.encode, self._split(Raw(event), _MOST_LEVELS))
        self.texts = b"".join(self._texts)

    def _split(self, value: Raw, levels: int) -> tuple[Any, dict[str, Any]]:
        if not levels or _opening(value) != _OBJECT:
            return value, {}
        members, places = _members(value), dict[str, Any]()
        if len(members) > _MOST_MEMBERS:
            return value, {}
        for key, member in members.items():
            if len(member) >= LARGE_BYTES and _opening(member) in (_LIST, _OBJECT):
                rest, inner = self._split(member, levels - 1)
                members[key] = rest if inner else _BLANK
                places[key] = inner or self._set_aside(bytes(member))
        return members, places

    def _set_aside(self, text: bytes) -> tuple[int, int]:
        start = self._end
        self._end += _utf16_length(text)
        self._texts.append(text)
        return start, self._end


def _opening(value: Raw) -> int:
    return memoryview(value)[0]


def _utf16_length(text: bytes) -> int:
    return len(text) if text.isascii() else len(text.decode().encode("utf-16-le")) // 2
