"""Edits the QuickJS binary: opens its table, takes out a flag, and bakes a booted heap into it."""

import hashlib
from collections.abc import Iterator

from modhost_worker.wasm.binary import read_leb128
from modhost_worker.wasm.bindings import BindingsError

_SHA256 = "647ab11ae29cc6d39a6d17d3aa1e7a6a0b5fb9c44b4864475a18bc644f926050"
_HEADER_BYTES = 8
_TABLE, _MEMORY, _EXPORT, _CODE, _DATA = 4, 5, 7, 10, 11
_TABLE_SLOTS = 609 + 2  # Its own, and two for glue.wat.
_PAGE_BYTES = 1 << 16
_GLUE_BYTES = 40  # The handles that glue.wat keeps.
_STACK_TOP = 1 << 20
# js_compile_regexp's `br_table` over the flags s to y. Label 8 throws "invalid flags".
#                             op  n  s  t  u  v  w  x  y  default
_FLAGS_WITH_V = bytes.fromhex("0e 07 03 08 04 05 08 08 06 08")
_FLAGS_SANS_V = bytes.fromhex("0e 07 03 08 04 08 08 08 06 08")


def with_open_table(binary: bytes) -> bytes:
    """Export the function table, with room for the functions that the glue gives the engine."""
    if hashlib.sha256(binary).hexdigest() != _SHA256:
        raise BindingsError(
            "the QuickJS binary is not the one that modhost was written for; "
            "reinstall quickjs-rs==0.2.6"
        )
    sections = dict(_sections(binary))
    sections[_TABLE] = b"\x01\x70\x01" + _number(_TABLE_SLOTS) * 2
    count, start = read_leb128(sections[_EXPORT], 0)
    added = _sized(b"functions") + b"\x01\x00"
    sections[_EXPORT] = _number(count + 1) + sections[_EXPORT][start:] + added
    return _join(binary, sections)


def without_v_flag(binary: bytes) -> bytes:
    """Make the regex flag `v` a SyntaxError, since QuickJS accepts it and then matches wrongly.

    A wrapper around `RegExp` would be paid for by every pattern that is built, split on or copied.
    """
    sections = dict(_sections(binary))
    before, after = sections[_CODE].split(_FLAGS_WITH_V)
    sections[_CODE] = before + _FLAGS_SANS_V + after
    return _join(binary, sections)


def with_memory(binary: bytes, memory: bytes) -> bytes:
    """Make `memory` the initial one, so that instances share its pages until they write to them."""
    sections = dict(_sections(binary))
    sections[_MEMORY] = b"\x01\x00" + _number(len(memory) // _PAGE_BYTES)
    glue, heap = memory[:_GLUE_BYTES], memory[_STACK_TOP:].rstrip(b"\0")
    sections[_DATA] = b"\x02" + _segment(0, glue) + _segment(_STACK_TOP, heap)
    return _join(binary, sections)


def _sections(binary: bytes) -> Iterator[tuple[int, bytes]]:
    position = _HEADER_BYTES
    while position < len(binary):
        size, start = read_leb128(binary, position + 1)
        yield binary[position], binary[start : start + size]
        position = start + size


def _join(binary: bytes, sections: dict[int, bytes]) -> bytes:
    body = b"".join(bytes([kind]) + _sized(content) for kind, content in sections.items())
    return binary[:_HEADER_BYTES] + body


def _segment(address: int, content: bytes) -> bytes:
    return b"\x00\x41" + _number(address) + b"\x0b" + _sized(content)


def _sized(content: bytes) -> bytes:
    return _number(len(content)) + content


def _number(value: int) -> bytes:
    """LEB128 padded to five bytes, which reads the same signed and unsigned."""
    return bytes(value >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))
