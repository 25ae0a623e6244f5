"""The address space of guests' memories and stacks, which the worker maps itself."""

import ctypes
import mmap
import os
import resource
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_size_t, c_ssize_t
from typing import NamedTuple

from modhost_worker import system

PAGE_BYTES = mmap.PAGESIZE
LARGEST_MEMORY_BYTES = 1 << 32

_NO_ACCESS, _READ_WRITE = 0, mmap.PROT_READ | mmap.PROT_WRITE
_MAP_FIXED = 0x10  # The same on Linux, macOS and the BSDs.
_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | system.MAP_NORESERVE
_OWN_MAPPINGS = 5  # A memory, a stack, and the guards that do not merge with a neighbour's.
_AddressSpace = ctypes.c_char * LARGEST_MEMORY_BYTES

# Python's own `mmap` cannot map at a given address, or protect a part of a mapping.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.mmap.restype = c_ssize_t
_libc.mmap.argtypes = c_size_t, c_size_t, c_int, c_int, c_int, c_int64
_libc.munmap.argtypes = c_size_t, c_size_t
_libc.mprotect.argtypes = _libc.madvise.argtypes = c_size_t, c_size_t, c_int

Run = tuple[int, int]  # The offsets at which some whole pages start and end.


class Layer(NamedTuple):
    """A part of a file that shows at `start` in a region, until it is written to."""

    start: int
    length: int
    file: int
    offset: int


def total_bytes(runs: list[Run]) -> int:
    return sum(end - start for start, end in runs)


def page_faults() -> int:
    """Those of this process so far."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Region:
    """Room for `capacity` bytes between two guards. The first `size` of them can be used."""

    __slots__ = (
        "_access",
        "_faults",
        "_reservation",
        "_runs",
        "address",
        "bytes",
        "capacity",
        "size",
    )

    def __init__(self, capacity: int, guard: int = 0, *, writable: bool = True) -> None:
        length = capacity + 2 * guard
        start = _libc.mmap(0, length, _NO_ACCESS, _ANONYMOUS, -1, 0)
        if start == -1 and system.address_space_limit() is not None:
            raise OSError(f"{os.strerror(ctypes.get_errno())}: {system.ADDRESS_SPACE_REMEDY}")
        _checked(start)
        self._reservation = start, length
        self._access = _READ_WRITE if writable else mmap.PROT_READ
        self.address = start + guard
        self.capacity = capacity
        self.size = 0
        self._runs: list[Run] | None = None
        self._faults = -1  # The count at which `_runs` were read.
        self.bytes = memoryview(_AddressSpace.from_address(self.address)).cast("B")
        if system.MADV_NOHUGEPAGE is not None:  # Or one write could cost 2 MB.
            _libc.madvise(start, length, system.MADV_NOHUGEPAGE)

    def grow(self, size: int) -> None:
        if size > self.size:
            _checked(_libc.mprotect(self.address + self.size, size - self.size, self._access))
            self.size = size

    def cover(self, layers: Sequence[Layer]) -> None:
        """Map each layer over those before it."""
        flags, self._faults = mmap.MAP_PRIVATE | _MAP_FIXED | system.MAP_NORESERVE, -1
        for start, length, file, offset in layers:
            _checked(_libc.mmap(self.address + start, length, self._access, flags, file, offset))

    def private_runs(self) -> list[Run] | None:
        """The pages that have been written to, or None if the system does not tell."""
        if (faults := page_faults()) != self._faults:  # No page becomes private without one.
            self._runs, self._faults = system.private_runs(self.address, self.size), faults
        return self._runs

    def discard(self, start: int, end: int) -> None:
        """Give pages back to the system. What they hold afterwards differs between systems."""
        if start < end <= self.size:
            _libc.madvise(self.address + start, end - start, mmap.MADV_DONTNEED)

    def close(self) -> None:
        self.size = 0
        self.bytes.release()
        _libc.munmap(*self._reservation)


class Image:
    """What a memory holds when it starts: layers of files, and zeros everywhere else."""

    def __init__(self, size: int, layers: Sequence[Layer] = ()) -> None:
        self.size = size
        self.layers = layers
        self._region = region = Region(LARGEST_MEMORY_BYTES, writable=False)
        region.grow(LARGEST_MEMORY_BYTES)
        region.cover(layers)
        self.bytes = region.bytes

    @property
    def mappings(self) -> int:
        """The most that its layers add to a region: each can split another in two."""
        return 2 * len(self.layers)

    def close(self) -> None:
        self._region.close()


class Regions:
    """The memory and the stack of the one Store that is first entered inside this block.

    The memory starts as `image`, and is at least `size` bytes long.
    """

    __slots__ = ("image", "memory", "private_bytes", "size", "stack")
    memory: Region
    stack: Region

    def __init__(self, image: Image, size: int = 0) -> None:
        self.image = image
        self.size = max(size, image.size)
        self.private_bytes = 0  # When they were last measured.

    @property
    def mappings(self) -> int:
        return _OWN_MAPPINGS + self.image.mappings

    def measure(self) -> None:
        """Count the pages that nobody shares. Where the system does not tell, count growth."""
        memory, stack = self.memory.private_runs(), self.stack.private_runs()
        if memory is None or stack is None:
            self.private_bytes = self.memory.size - self.image.size
        else:
            self.private_bytes = total_bytes(memory) + total_bytes(stack)

    def __enter__(self) -> "Regions":
        wanted.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        wanted.pop()


# The open blocks. wasmtime asks an engine's callbacks for memory without saying for which Store.
wanted: list[Regions] = []
