"""Takes away every file, TCP port and outside process with Landlock.

It is called directly, since the `landlock` package covers neither the network nor threads.
"""

import ctypes
import os

from modhost_worker.system import libc

# These numbers are the same on every architecture.
_CREATE_RULESET, _RESTRICT_SELF = 444, 446
_ASK_VERSION = 1
_PR_SET_NO_NEW_PRIVS = 38
# How many rights each version knows, from the lowest bit up.
_FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}
_NEWEST_FILE_RIGHTS = 16
_TCP_VERSION, _SCOPES_VERSION, _ALL_THREADS_VERSION = 4, 6, 8
_BIND_AND_CONNECT = _SOCKETS_AND_SIGNALS = 0b11
_ALL_THREADS = 1 << 3


def abi_version() -> int:
    return libc.call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)


def restrict() -> bool:
    """Confine this thread and those that it starts. Return whether older threads are, too."""
    version = abi_version()
    flags = _ALL_THREADS if version >= _ALL_THREADS_VERSION else 0
    # A ruleset that handles every right and has no rule allows nothing.
    rights = (ctypes.c_uint64 * 3)(
        (1 << _FILE_RIGHTS.get(version, _NEWEST_FILE_RIGHTS)) - 1,
        _BIND_AND_CONNECT if version >= _TCP_VERSION else 0,
        _SOCKETS_AND_SIGNALS if version >= _SCOPES_VERSION else 0,
    )
    address, size = ctypes.addressof(rights), ctypes.sizeof(rights)
    ruleset = libc.call("syscall", _CREATE_RULESET, address, size, 0)
    try:
        libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        libc.call("syscall", _RESTRICT_SELF, ruleset, flags)
    finally:
        os.close(ruleset)
    return bool(flags)
