"""The difference between two memories: the pages that differ, XORed and compressed.

Applying a patch to either memory gives the other, and patches can be applied in any order.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import wasmtime
import zstandard

from modhost_abi.limits import Limits
from modhost_abi.wire.large import Sliced
from modhost_worker.wasm import bindings
from modhost_worker.wasm.engine import new_store
from modhost_worker.wasm.regions import PAGE_BYTES, Image, Regions, Run
from modhost_worker.wasm.sandbox import Patch

_PIECE_BYTES = 512 << 10  # One buffer of xor.wat, and about a millisecond of work at worst.
_SECOND, _FLAGS = _PIECE_BYTES, 2 * _PIECE_BYTES
_PIECE_OVERHEAD_BYTES = 128


def size_of(patch: Patch) -> int:
    return sum(_PIECE_OVERHEAD_BYTES + len(pages) + len(content) for pages, content in patch)


def runs_of(patch: Patch) -> list[Run]:
    """In order, and without overlaps, which two patches that were joined may have."""
    runs: list[Run] = []
    for start, end in sorted(run for pages, _ in patch for run in _unpack(pages)):
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(end, runs[-1][1])
        else:
            runs.append((start, end))
    return runs


def from_zeros(memory: bytes | bytearray) -> Patch:
    """The patch that makes `memory` out of an empty one."""
    zeros, compress, patch = bytes(PAGE_BYTES), zstandard.ZstdCompressor(level=1).compress, []
    for start in range(0, len(memory), _PIECE_BYTES):
        part = bytes(memory[start : start + _PIECE_BYTES])
        flags = bytes(not part.startswith(zeros, at) for at in range(0, len(part), PAGE_BYTES))
        if piece := _piece([(start, start + len(part))], flags, memoryview(part), compress):
            patch.append(piece)
    return tuple(patch)


class Patcher:
    """Works a piece in each slice, and keeps nothing between two, so jobs may interleave."""

    def __init__(self, engine: wasmtime.Engine) -> None:
        self.zeros = Image(0)
        self._store = store = new_store(engine, Limits())
        module = wasmtime.Module(engine, Path(__file__).with_name("xor.wat").read_text())
        with Regions(self.zeros) as regions:
            exports = bindings.instantiate(store, wasmtime.Linker(engine), module).exports(store)
        self._xor = bindings.CoreCall(store, exports["xor"]).run
        self._buffer = regions.memory.bytes
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def compare(self, one: memoryview, other: memoryview, runs: Iterable[Run]) -> Sliced[Patch]:
        """The two must be alike outside `runs`."""
        buffer, patch = self._buffer, []
        for number, group in enumerate(_grouped(runs)):
            if number:
                yield
            self._gather(other, group, _SECOND)
            self._xor(length := self._gather(one, group, 0), PAGE_BYTES)
            flags = buffer[_FLAGS : _FLAGS + length // PAGE_BYTES].tobytes()
            if piece := _piece(group, flags, buffer, self._compress):
                patch.append(piece)
        return tuple(patch)

    def apply(self, patch: Patch, memory: memoryview) -> Sliced[None]:
        buffer = self._buffer
        for number, (pages, content) in enumerate(patch):
            if number:
                yield
            runs, at = _unpack(pages), 0
            length = self._gather(memory, runs, 0)
            buffer[_SECOND : _SECOND + length] = self._decompress(content)
            self._xor(length, PAGE_BYTES)
            for start, end in runs:
                memory[start:end] = buffer[at : (at := at + end - start)]

    def _gather(self, memory: memoryview, runs: list[Run], at: int) -> int:
        buffer = self._buffer
        for start, end in runs:
            after = at + end - start
            buffer[at:after] = memory[start:end]
            at = after
        return at


def _unpack(pages: bytes) -> list[Run]:
    numbers = iter(memoryview(pages).cast("I"))
    return [(first * PAGE_BYTES, next(numbers) * PAGE_BYTES) for first in numbers]


def _grouped(runs: Iterable[Run]) -> Iterator[list[Run]]:
    group: list[Run] = []
    room = _PIECE_BYTES
    for start, end in runs:
        while end - start >= room:
            yield [*group, (start, start + room)]
            start, group, room = start + room, [], _PIECE_BYTES
        if start < end:
            group.append((start, end))
            room -= end - start
    if group:
        yield group


def _piece(
    runs: list[Run], flags: bytes, gathered: memoryview, compress: Callable[[bytes], bytes]
) -> tuple[bytes, bytes] | None:
    pages, parts = array("I"), []
    for first, last, index in _flagged(runs, flags):
        pages.extend((first, last))
        parts.append(gathered[index * PAGE_BYTES : (index + last - first) * PAGE_BYTES])
    if not parts:
        return None
    # The compressor's own result keeps all the room that it might have needed.
    return pages.tobytes(), memoryview(compress(b"".join(parts))).tobytes()


def _flagged(runs: list[Run], flags: bytes) -> Iterator[tuple[int, int, int]]:
    """For each run of flagged pages: its first page, the one after it, and its first flag."""
    index = 0
    for start, end in runs:
        shift, stop = start // PAGE_BYTES - index, index + (end - start) // PAGE_BYTES
        while (index := flags.find(1, index, stop)) >= 0:
            after = flags.find(0, index, stop)
            after = stop if after < 0 else after
            yield index + shift, after + shift, index
            index = after
        index = stop
