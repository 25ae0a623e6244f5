"""Cuts large JSON or msgpack into parts that each take well under a millisecond to decode.

A decoder holds the thread until it is done, which for 8 MB of small values is a third of a
second. So these scanners find where a text can be cut, and leave the decoding to the libraries:

    OPEN, (kind, position)   an ARRAY, OBJECT or STRING that does not fit in one part begins
    BATCH, data              some of its members, or characters, as a whole value of that kind
    KEY, data                a piece of the key of the member whose OPEN follows, as a string
    LONE, data               in place of that OPEN, a number or the like, alone in an array
    CLOSE, position          it ends

Both raise ValueError for a text that is malformed between the parts.
"""

import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import msgpack
import msgspec

PART_BYTES = 32 << 10
OPEN, BATCH, KEY, LONE, CLOSE = range(5)
ARRAY, OBJECT, STRING = b'[{"'

Parts = Iterator[tuple[int, Any]]
_Pieces = Generator[tuple[int, Any], None, int]  # Returns where the string ends.

_MOST_LEVELS = 1000
_BATCH_LEVELS = 8  # A member nested deeper than this is opened, however small.
_MOST_MEMBERS = 4096  # Of one msgpack batch, where a member can be a single byte.
_ROW_START = 4
_skip = msgspec.json.Decoder(msgspec.Raw).decode
_CLOSERS = {ARRAY: b"]", OBJECT: b"}"}
_TEXT = rb'"[^"\\]*+(?>(?:\\.[^"\\]*+)*)"'


def _balanced(levels: int, plain: bytes = rb'[^"\[\]{}]*+') -> bytes:
    nested = rb"|[\[{]%b[\]}]" % _balanced(levels - 1) if levels else b""
    return rb"%b(?>(?:(?:%b%b)%b)*)" % (plain, _TEXT, nested, plain)


_MEMBER = _balanced(_BATCH_LEVELS, rb'[^"\[\]{},]*+') + rb"(?=[,\]}])"
_members = re.compile(rb"%b(?:,%b)*" % (_MEMBER, _MEMBER)).match
_scalar = re.compile(rb"[-+.\w]{1,400}").match
_high_surrogate = re.compile(rb"\\u[dD][89abAB]").match
_ESCAPE_BYTES = 6
# It matches the empty text, and so never fails.
_space: Any = re.compile(rb"[ \t\r\n]*").match


def json_parts(text: bytes) -> Parts:
    """The parts of an array, an object or a string."""
    levels: list[int] = []
    position = _past_space(text, 0)
    while True:
        kind = text[position] if position < len(text) else 0
        if kind == STRING:
            yield OPEN, (kind, position)
            position = yield from _json_string(text, position, BATCH)
            yield CLOSE, position
        elif kind in _CLOSERS and len(levels) < _MOST_LEVELS:
            yield OPEN, (kind, position)
            levels.append(kind)
            position += 1
        elif levels[-1:] == [OBJECT] and (found := _scalar(text, position)):
            yield LONE, b"[%b]" % found[0]
            position = found.end()
        else:
            raise _malformed(position)
        after_member = kind not in _CLOSERS
        while levels:
            closer = _CLOSERS[levels[-1]]
            if after_member:
                position = _past_space(text, position)
                if text.startswith(closer, position):
                    levels.pop()
                    yield CLOSE, (position := position + 1)
                    continue
                position = _past(b",", text, position)
            if not (batch := _batch(text, position, levels[-1])):
                break
            yield BATCH, batch
            position, after_member = position + len(batch) - 2, True
        else:
            if _past_space(text, position) < len(text):
                raise _malformed(position)
            return
        position = _past_space(text, position)
        if levels[-1] == OBJECT:
            position = yield from _json_string(text, position, KEY)
            position = _past_space(text, _past(b":", text, _past_space(text, position)))


def _batch(text: bytes, position: int, kind: int) -> bytes | None:
    """As many whole members as fit in a part, in brackets of their own."""
    end, template = position + PART_BYTES, b"%c%%b%b" % (kind, _CLOSERS[kind])
    # Rows mostly begin alike, and the library checks a cut ten times faster than a regex finds one.
    if (cut := text.rfind(b"," + text[position : position + _ROW_START], position, end)) > position:
        with suppress(msgspec.DecodeError, RecursionError):
            _skip(batch := template % text[position:cut])
            return batch
    found = _members(text, position, end)
    return template % found[0] if found else None


def _json_string(text: bytes, position: int, role: int) -> _Pieces:
    position = _past(b'"', text, position)
    while True:
        end = _character_start(text, min(len(text), position + PART_BYTES))
        quote = text.find(b'"', position, end)
        if quote >= 0 and not text.startswith(b"\\", quote - 1):
            end = quote
        else:
            end = position + _whole_characters(text[position:end])
        yield role, b'"%b"' % text[position:end]
        if text.startswith(b'"', end):
            return end + 1
        if end <= position:
            raise _malformed(position)
        position = end


def _whole_characters(piece: bytes) -> int:
    """Where a string ends in this piece of it, or else the last place between two escapes."""
    if b"\\" not in piece:
        return len(piece)
    piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    if (end := piece.find(b'"')) >= 0:
        return end
    if (end := piece.rfind(b"\\", -_ESCAPE_BYTES)) < 0:
        return len(piece)
    before = max(0, end - _ESCAPE_BYTES)
    return before if _high_surrogate(piece, before) else end


def _past_space(text: bytes, position: int) -> int:
    end: int = _space(text, position, position + PART_BYTES).end()
    return end


def _past(mark: bytes, text: bytes, position: int) -> int:
    if not text.startswith(mark, position):
        raise _malformed(position)
    return position + 1


def msgpack_parts(data: bytes) -> Parts:
    """The parts of an array, a map or a string."""
    levels: list[list[int]] = []  # Of each: its kind, and how many members are left.
    position = 0
    while True:
        kind, length, start = msgpack_header(data, position)
        if kind == STRING:
            yield OPEN, (kind, position)
            position = yield from _msgpack_string(data, position, BATCH)
            yield CLOSE, position
        elif kind and len(levels) < _MOST_LEVELS:
            yield OPEN, (kind, position)
            levels.append([kind, length])
            position = start
        elif (
            levels
            and levels[-1][0] == OBJECT
            and (size := _whole_members(data[position : position + 9], ARRAY, 1)[1])
        ):
            yield LONE, b"\x91" + data[position : position + size]
            position += size
        else:
            raise _malformed(position)
        while levels:
            kind, left = levels[-1]
            if not left:
                levels.pop()
                yield CLOSE, position
                continue
            count, size = _whole_members(data[position : position + PART_BYTES], kind, left)
            levels[-1][1] -= count or 1
            if not count:
                break
            tag = b"\xdd" if kind == ARRAY else b"\xdf"
            yield BATCH, tag + count.to_bytes(4) + data[position : position + size]
            position += size
        else:
            if position != len(data):
                raise _malformed(position)
            return
        if kind == OBJECT:
            position = yield from _msgpack_string(data, position, KEY)


def _whole_members(window: bytes, kind: int, most: int) -> tuple[int, int]:
    """How many members lie wholly in the window, and their size."""
    unpacker = msgpack.Unpacker(read_size=PART_BYTES)
    unpacker.feed(window)
    count = size = 0
    try:
        for _ in range(min(most, _MOST_MEMBERS)):
            unpacker.skip()
            if kind == OBJECT:
                unpacker.skip()
            count, size = count + 1, unpacker.tell()
    except msgpack.OutOfData:
        pass
    return count, size


def _msgpack_string(data: bytes, position: int, role: int) -> _Pieces:
    kind, length, start = msgpack_header(data, position)
    if kind != STRING or (end := start + length) > len(data):
        raise _malformed(position)
    while start < end:
        cut = end if end - start <= PART_BYTES else _character_start(data, start + PART_BYTES)
        yield role, b"\xdb" + (cut - start).to_bytes(4) + data[start:cut]
        start = cut
    return end


_SIZED = {0xD9: (STRING, 1), 0xDA: (STRING, 2), 0xDB: (STRING, 4)}
_SIZED |= {0xDC: (ARRAY, 2), 0xDD: (ARRAY, 4), 0xDE: (OBJECT, 2), 0xDF: (OBJECT, 4)}


def msgpack_header(data: bytes, position: int) -> tuple[int, int, int]:
    """The kind (0 for any other) and length of the value there, and where its content starts."""
    tag, start = data[position] if position < len(data) else 0, position + 1
    if 0x80 <= tag < 0xA0:
        return ARRAY if tag & 0x10 else OBJECT, tag & 0x0F, start
    if 0xA0 <= tag < 0xC0:
        return STRING, tag & 0x1F, start
    kind, width = _SIZED.get(tag, (0, 0))
    return kind, int.from_bytes(data[start : start + width]), start + width


def _character_start(text: bytes, position: int) -> int:
    """Step back out of a UTF-8 sequence."""
    for _ in range(3):
        if position < len(text) and text[position] & 0xC0 == 0x80:
            position -= 1
    return position


def _malformed(position: int) -> ValueError:
    return ValueError(f"malformed, or not JSON-shaped, at byte {position:,}")
