"""A state of a guest's memory, and the sandboxes that start from it.

At rest a snapshot is a patch on its runtime's image. While it is *shared*, its pages are also in a
file that sandboxes map, and used sandboxes are reset and kept as spares, which saves making a Store
and faulting its pages in. Either way a sandbox holds the same bytes.
"""

import os
from itertools import pairwise

from modhost_abi.limits import Limits
from modhost_abi.wire.large import Sliced
from modhost_worker import system
from modhost_worker.wasm.patches import Patcher, runs_of, size_of
from modhost_worker.wasm.regions import Image, Layer, Run, total_bytes
from modhost_worker.wasm.sandbox import Code, Patch, Sandbox

_MOST_LAYERS = 24
_NEAR_BYTES = 128 << 10  # Copying a gap up to this long is cheaper than two more mappings.
_COPY_BYTES = 1 << 20  # In one slice.
_FREE_BYTES = 8 << 20
_MOST_SPARES = 8
_MOST_RESET_BYTES = 4 << 20
_KEPT_STACK_BYTES = 64 << 10


class Snapshot:
    """It belongs to one tenant and one program, and so do its spares."""

    def __init__(self, patcher: Patcher, code: Code) -> None:
        """Until `capture`, it is the state in which `code` starts."""
        self.code = code
        self.patch = code.patch
        self.pages_bytes = total_bytes(runs_of(code.patch))  # What the patch changes.
        self.size = 0
        self.shared: Image | None = None
        self.spares: list[Sandbox] = []
        self._patcher = patcher
        self._file = -1
        self.file_bytes = 0

    @property
    def bytes(self) -> int:
        spares = sum(each.regions.private_bytes + self.code.sandbox_bytes for each in self.spares)
        return size_of(self.patch) + self.file_bytes + spares

    @property
    def mappings(self) -> int:
        if self.shared is None:
            return 0
        return self.shared.mappings + sum(each.regions.mappings for each in self.spares)

    def capture(self, sandbox: Sandbox) -> Sliced[None]:
        """Become the state of a sandbox, which then counts as having started from it."""
        memory = sandbox.regions.memory
        self.size = memory.size
        self.patch = yield from self._changes(sandbox, self.code.image)
        self.pages_bytes = total_bytes(runs_of(self.patch))

    def changed_by(self, changes: Patch, size: int) -> "Snapshot":
        """The state of a guest that started from this one, and was parked with these changes."""
        later = Snapshot(self._patcher, self.code)
        later.patch, later.size = self.patch + changes, size
        later.pages_bytes = total_bytes(runs_of(later.patch))
        return later

    def sandbox(self, size: int = 0, limits: Limits | None = None) -> Sandbox:
        """A sandbox that is in this state after `fill`. Its memory may be given a larger size."""
        size = size or self.size
        if self.spares and size == self.size:
            return self.spares.pop()
        return self.code.sandbox(self.shared or self.code.image, size, limits)

    def fill(self, sandbox: Sandbox) -> Sliced[None]:
        if sandbox.regions.image is not self.shared:
            yield from self._patcher.apply(self.patch, sandbox.regions.memory.bytes)

    def park(self, sandbox: Sandbox) -> Sliced[Patch]:
        """How a sandbox differs from this state. It must not run again until it is reset."""
        yield from self.fill(sandbox)  # Applied twice, a patch cancels out.
        return (yield from self._changes(sandbox, sandbox.regions.image))

    def release(self, sandbox: Sandbox, *, reusable: bool) -> Sliced[None]:
        """Keep a sandbox as a spare, or free it."""
        memory, shared = sandbox.regions.memory, self.shared
        if (
            reusable
            and self.code.state_is_memory
            and sandbox.regions.image is shared
            and memory.size == self.size  # A memory cannot shrink.
            and len(self.spares) < _MOST_SPARES
            and (runs := memory.private_runs()) is not None
            and (private := total_bytes(runs)) <= _MOST_RESET_BYTES
        ):
            # The pages stay private, so the next guest to write to them causes no fault.
            target, source = memory.bytes, shared.bytes
            for start, end in runs:
                target[start:end] = source[start:end]
            stack = sandbox.regions.stack
            stack.discard(0, stack.size - _KEPT_STACK_BYTES)
            sandbox.regions.private_bytes = private
            self.spares.append(sandbox)
            return
        for start in range(_FREE_BYTES + self.code.image.size, memory.size, _FREE_BYTES):
            memory.discard(start - _FREE_BYTES, start)
            yield
        sandbox.close()

    def share(self, sandbox: Sandbox) -> Sliced[None]:
        """Move the pages to a file, from a sandbox that is still in this state and has them."""
        memory, layers = sandbox.regions.memory, []
        yield from self._close_file()  # Of an attempt that was given up.
        try:
            self._file = system.memory_file("modhost-template")
            for start, end in _merged(runs_of(self.patch)):
                layers.append(Layer(start, end - start, self._file, self.file_bytes))
                while start < end:
                    part = memory.bytes[start : min(end, start + _COPY_BYTES)]
                    written = os.pwrite(self._file, part, self.file_bytes)
                    start, self.file_bytes = start + written, self.file_bytes + written
                    yield
            shared = Image(self.size, [*self.code.image.layers, *layers])
        except OSError:  # Out of descriptors or of room. The patch serves as well.
            yield from self._close_file()
            return
        for layer in layers:
            for start in range(layer.start, layer.start + layer.length - _FREE_BYTES, _FREE_BYTES):
                memory.discard(start, start + _FREE_BYTES)
                yield
        memory.cover(shared.layers)
        self.shared = sandbox.regions.image = shared
        sandbox.regions.private_bytes = 0

    def drop_spares(self) -> Sliced[None]:
        while self.spares:
            self.spares.pop().close()
            yield

    def unshare(self) -> Sliced[None]:
        """No sandbox that started from it may be left, apart from the spares."""
        shared, self.shared = self.shared, None
        yield from self.drop_spares()
        if shared is not None:
            shared.close()
        yield from self._close_file()

    def _close_file(self) -> Sliced[None]:
        for size in reversed(range(_FREE_BYTES, self.file_bytes, _FREE_BYTES)):
            os.ftruncate(self._file, size)
            yield
        if self._file >= 0:
            os.close(self._file)
        self._file, self.file_bytes = -1, 0

    def _changes(self, sandbox: Sandbox, image: Image) -> Sliced[Patch]:
        memory = sandbox.regions.memory
        runs = memory.private_runs()
        runs = [(0, memory.size)] if runs is None else runs
        return self._patcher.compare(memory.bytes, image.bytes, runs)


def _merged(runs: list[Run]) -> list[Run]:
    """At most `_MOST_LAYERS` runs that cover these, leaving the widest gaps open."""
    if not runs:
        return []
    gaps = [(end, start) for (_, end), (start, _) in pairwise(runs) if start - end > _NEAR_BYTES]
    gaps = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[: _MOST_LAYERS - 1])
    edges = [runs[0][0], *(edge for gap in gaps for edge in gap), runs[-1][1]]
    return list(zip(edges[::2], edges[1::2], strict=True))
