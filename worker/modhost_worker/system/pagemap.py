"""Asks Linux which pages of this process have been written to."""

import ctypes
import functools
import mmap
import os
import resource

_ENTRY_BYTES = 8
_PRESENT, _SWAPPED, _OF_A_FILE = 0x80, 0x40, 0x20  # In the last byte of a page's entry.
_IS_PRIVATE = bytes(
    bool(flags & _SWAPPED) or flags & (_PRESENT | _OF_A_FILE) == _PRESENT for flags in range(256)
)


@functools.cache
def descriptor() -> int | None:
    """None if the kernel lacks the file, or if a sandbox around this process only pretends to
    keep it or to count page faults."""
    try:
        pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
        with mmap.mmap(-1, 3 * mmap.PAGESIZE, mmap.MAP_PRIVATE) as probe:
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            probe[mmap.PAGESIZE] = 1
            counted = resource.getrusage(resource.RUSAGE_SELF).ru_minflt > faults
            found = _read(pagemap, ctypes.addressof(ctypes.c_char.from_buffer(probe)), len(probe))
    except OSError:
        return None
    return pagemap if counted and found == [(mmap.PAGESIZE, 2 * mmap.PAGESIZE)] else None


def private_runs(address: int, size: int) -> list[tuple[int, int]] | None:
    """The stretches of whole pages that no file backs, as offsets from `address`."""
    pagemap = descriptor()
    return None if pagemap is None else _read(pagemap, address, size)


def _read(pagemap: int, address: int, size: int) -> list[tuple[int, int]]:
    page = mmap.PAGESIZE
    entries = os.pread(pagemap, size // page * _ENTRY_BYTES, address // page * _ENTRY_BYTES)
    if len(entries) != size // page * _ENTRY_BYTES:
        raise OSError("the page map was cut short")
    find = (entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES].translate(_IS_PRIVATE) + b"\0").find
    runs, end = [], 0
    while (start := find(1, end)) >= 0:
        end = find(0, start)
        runs.append((start * page, end * page))
    return runs
