"""Everything in the embedding process that is particular to an operating system.

Where Linux has its own way, there is a plain POSIX one beside it. `MODHOST_SYSTEM=posix` chooses
the plain side on Linux too, which is how it is tested.
"""

import ctypes
import fcntl
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import psutil

_Answer = TypeVar("_Answer")

CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# Linux's own numbers. A Python built for old systems, such as conda's, has neither these nor
# `os.memfd_create`, even where the system that it runs on does.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4


def is_linux() -> bool:
    return sys.platform == "linux" and os.environ.get("MODHOST_SYSTEM") != "posix"


def open_ledger(size: int) -> int:
    """The descriptor of a new file with no path, for a worker to share with its supervisor."""
    if not is_linux():
        import tempfile

        with tempfile.TemporaryFile(prefix="modhost-ledger") as file:
            file.truncate(size)
            return os.dup(file.fileno())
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


def signal_main_thread(pid: int, number: int) -> None:
    """The plain side cannot choose the thread, though kernels prefer the first."""
    if is_linux():
        ctypes.CDLL(None).tgkill(pid, pid, number)
    else:
        os.kill(pid, number)


def private_bytes(pid: int) -> int:
    """A process's resident memory, less what files back where that is known. 0 once it has gone."""
    if is_linux():
        with suppress(OSError):
            _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_bytes().split()
            return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")
        return 0
    return _ask_psutil(pid, lambda process: process.memory_info().rss) or 0


def cpu_seconds(pid: int) -> float | None:
    return _ask_psutil(pid, lambda process: sum(process.cpu_times()[:2]))


def is_stopped(pid: int) -> bool:
    return _ask_psutil(pid, lambda process: process.status()) == "stopped"


def _ask_psutil(pid: int, question: "Callable[[psutil.Process], _Answer]") -> _Answer | None:
    """None if the process has gone, or if this one is out of descriptors."""
    with suppress(OSError):
        import psutil  # Slow to import, and a start that goes well does not need it.

        with suppress(psutil.Error):
            return question(psutil.Process(pid))
    return None


def memory_limit() -> int:
    """The most memory that this process and its children can have: the machine's, or a cgroup's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for file in _cgroup_limit_files() if is_linux() else ():
            with suppress(OSError, ValueError):  # There is no such file, or it says "max".
                limits.append(int(file.read_bytes()))
    return min(limits)


def _cgroup_limit_files() -> Iterator[Path]:
    """Every cgroup above this one limits it too. In a container, the topmost may be its own."""
    for line in CGROUP_MEMBERSHIP.read_bytes().splitlines():
        _, controllers, path = os.fsdecode(line).split(":", 2)
        if not controllers:
            root, names = CGROUP_ROOT, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, names = CGROUP_ROOT / "memory", ["memory.limit_in_bytes"]
        else:
            continue
        own = Path(path.lstrip("/"))
        yield from (root / folder / name for folder in (own, *own.parents) for name in names)
