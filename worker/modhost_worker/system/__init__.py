"""Everything that is particular to an operating system.

`linux` and `posix` offer the same names, and the rest of the worker takes them from here.
`MODHOST_SYSTEM=posix` chooses the plain side on Linux too, which is how it is tested.
"""

import os
import resource
import sys

if sys.platform == "linux" and os.environ.get("MODHOST_SYSTEM") != "posix":
    from modhost_worker.system.linux import (
        MADV_NOHUGEPAGE,
        MAP_NORESERVE,
        cap_memory,
        confine,
        exit_with_parent,
        has_acl,
        keep_freed_memory,
        memory_file,
        most_mappings,
        private_runs,
        restart_if_threaded,
        trim_heap,
    )
else:
    from modhost_worker.system.posix import (
        MADV_NOHUGEPAGE,
        MAP_NORESERVE,
        cap_memory,
        confine,
        exit_with_parent,
        has_acl,
        keep_freed_memory,
        memory_file,
        most_mappings,
        private_runs,
        restart_if_threaded,
        trim_heap,
    )

__all__ = [
    "ADDRESS_SPACE_REMEDY",
    "MADV_NOHUGEPAGE",
    "MAP_NORESERVE",
    "address_space_limit",
    "cap_memory",
    "confine",
    "exit_with_parent",
    "has_acl",
    "keep_freed_memory",
    "memory_file",
    "most_mappings",
    "private_runs",
    "restart_if_threaded",
    "trim_heap",
]

ADDRESS_SPACE_REMEDY = (
    "each running mod reserves over 4 GiB of address space, almost none of which becomes memory; "
    "lift `ulimit -v` (RLIMIT_AS), and cap memory with a cgroup instead"
)
_ADDRESS_SPACE, _ = resource.getrlimit(resource.RLIMIT_AS)  # `confine` forbids asking.


def address_space_limit() -> int | None:
    """The bytes that `ulimit -v` allows, if it is set."""
    return None if _ADDRESS_SPACE == resource.RLIM_INFINITY else _ADDRESS_SPACE
