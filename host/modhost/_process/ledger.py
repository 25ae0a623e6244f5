"""The memory that a worker shares with its supervisor."""

import ctypes
import fcntl
import os

# Linux's own numbers. A Python built for old systems, such as conda's, has neither these nor
# `os.memfd_create`, even where the system that it runs on does.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4


def open_ledger(size: int) -> int:
    """Return the descriptor of a new file in memory, whose size nobody can change."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor: int = libc.memfd_create(b"modhost-ledger", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.ftruncate(descriptor, size)
        # If the worker could shrink it, reading it would be a bus error in this process.
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
