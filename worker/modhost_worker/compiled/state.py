"""Finds what a module can remember outside its memory, so that parking loses none of it."""

import re

from modhost_worker.compiled.declaration import Unfit
from modhost_worker.wasm import binary
from modhost_worker.wasm.binary import read_leb128

_MOST_GLOBALS = 1024  # Each is read through a call of its own.
# Instantiating works through these two sections, and cannot be preempted.
_MOST_INITIALIZER_BYTES = 2 << 20
_NUMBER_TYPES = b"\x7f\x7e\x7d\x7c"
_GLOBAL_EXPORT = b"\x03"
_BR_TABLE = 0x0E

# Every instruction that the engine allows, except `br_table`, whose length varies, and those that
# change a table or drop a segment.
_N = rb"[\x80-\xff]*[\x00-\x7f]"
_INSTRUCTIONS = [
    rb"[\x02-\x04\x0c\x0d\x10\x20-\x25\x3f-\x42\xd0\xd2]" + _N,
    rb"[\x00\x01\x05\x0f\x1a\x1b\x45-\xc4\xd1]",
    rb"[\x11\x28-\x3e]" + _N * 2,
    rb"\x43.{4}|\x44.{8}|\x1c\x01.",
    rb"\xfc(?:[\x00-\x07]|[\x0b\x10]" + _N + rb"|[\x08\x0a]" + _N * 2 + rb")",
]
_ANY = b"|".join(_INSTRUCTIONS)
_HARMLESS = re.compile(rb"(?:\x0b|%b){1,4096}" % _ANY, re.DOTALL)
_LOCALS = re.compile(_N + rb"[\x6f\x70\x7c-\x7f]")
_GLOBAL = re.compile(rb"(.)([\x00\x01])(?:%b)*\x0b" % _ANY, re.DOTALL)


def expose(module: bytes) -> tuple[bytes, list[str] | None]:
    """Export a valid module's mutable globals, and give their names.

    Without names, the module has state that cannot be read out, and must never be parked.
    """
    found = list(binary.sections(module))
    parts = dict(found)
    size = sum(len(parts.get(kind, b"")) for kind in (binary.GLOBAL, binary.ELEMENT))
    if size > _MOST_INITIALIZER_BYTES:
        raise Unfit(
            f"its globals and table elements take {size:,} bytes, and the most is "
            f"{_MOST_INITIALIZER_BYTES:,}; keep such data in memory"
        )
    indices = _mutable_globals(parts.get(binary.GLOBAL, b"\0"))
    if indices is None or not _leaves_tables_alone(parts.get(binary.CODE, b"\0")):
        return module, None
    names = [f"modhost:global:{index}" for index in indices]
    exports = [
        binary.sized(name.encode()) + _GLOBAL_EXPORT + binary.leb128(index)
        for name, index in zip(names, indices, strict=True)
    ]
    edited = (
        (kind, binary.with_items(content, exports) if kind == binary.EXPORT else content)
        for kind, content in found
    )
    return binary.with_sections(module, edited), names


def _mutable_globals(section: bytes) -> list[int] | None:
    count, position = read_leb128(section, 0)
    indices: list[int] = []
    for index in range(count):
        if (match := _GLOBAL.match(section, position)) is None:
            return None
        position = match.end()
        if match[2] == b"\x01":
            if match[1] not in _NUMBER_TYPES or len(indices) == _MOST_GLOBALS:
                return None
            indices.append(index)
    return indices


def _leaves_tables_alone(code: bytes) -> bool:
    functions, position = read_leb128(code, 0)
    for _ in range(functions):
        size, position = read_leb128(code, position)
        end = position + size
        groups_of_locals, position = read_leb128(code, position)
        for _ in range(groups_of_locals):
            if (match := _LOCALS.match(code, position)) is None:
                return False
            position = match.end()
        while position < end:
            if match := _HARMLESS.match(code, position, end):
                position = match.end()
            elif code[position] == _BR_TABLE:
                labels, position = read_leb128(code, position + 1)
                for _ in range(labels + 1):
                    _, position = read_leb128(code, position)
            else:
                return False
    return True
