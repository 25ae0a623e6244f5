"""Keeps an interpreter's compiled code and the memory that it starts with in one file.

wasmtime reads its code from the start of the file and ignores what follows: the memory, and last
the offset of that. They must be of one build, and one file cannot be half replaced.
"""

import os
from pathlib import Path

from modhost_worker.wasm.binary import WASM_PAGE_BYTES
from modhost_worker.wasm.regions import Image, Layer

_OFFSET_BYTES = 8


def write_with_image(path: Path, code: bytes, memory: bytes) -> None:
    offset = len(code) + -len(code) % WASM_PAGE_BYTES
    with path.open("wb") as file:
        file.writelines((code.ljust(offset, b"\0"), memory, offset.to_bytes(_OFFSET_BYTES)))


def open_image(path: Path) -> Image:
    """The file stays open, since each new memory maps it."""
    file = os.open(path, os.O_RDONLY)
    end = os.fstat(file).st_size - _OFFSET_BYTES
    offset = int.from_bytes(os.pread(file, _OFFSET_BYTES, end))
    return Image(end - offset, [Layer(0, end - offset, file, offset)])
