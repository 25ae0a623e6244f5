"""The Linux side of `system`."""

import codecs
import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from modhost_worker.system import landlock, libc, pagemap, seccomp

MAP_NORESERVE = 0x4000
MADV_NOHUGEPAGE: int | None = 15

_PR_SET_PDEATHSIG = 1
_MFD_CLOEXEC = 1
_USUAL_MAPPINGS = 65_530
_APPLIED = "applied"
_RESTARTED = "modhost_restarted"
# Python reads a codec from disk when it is first used, which would be too late.
_CODECS = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "unicode-escape")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def confine() -> dict[str, str]:
    """Give up files, new sockets and other processes, for good. Nothing can be imported after.

    Maps each wall to "applied", or to the reason why it is not.
    """
    for name in _CODECS:
        codecs.lookup(name)
    pagemap.descriptor()
    # Each wall would stop the other from being built: libseccomp is a file, and Landlock's
    # system calls are not on the list. So the filter is built first and loaded last.
    try:
        load_filter = seccomp.build_filter()
    except OSError as error:
        why = f"libseccomp is not usable ({error}); install it, as the package libseccomp2"
        return {"landlock": _apply_landlock(), "seccomp": why}
    walls = {"landlock": _apply_landlock(), "seccomp": _APPLIED}
    try:
        load_filter()
    except OSError as error:
        walls["seccomp"] = f"the kernel refused the filter ({error}); allow prctl and seccomp"
    return walls


def _apply_landlock() -> str:
    try:
        threads = _count_threads()
        covers_all_threads = landlock.restrict()
    except OSError as error:
        return f"the kernel does not offer it: {error}"
    if threads > 1 and not covers_all_threads:
        return f"this kernel cannot extend it to {threads - 1} threads that were already running"
    return _APPLIED


def restart_if_threaded(standard_input: int = 0) -> None:
    """Run this process's command again, once, if it has more than one thread.

    Building a runtime starts wasmtime's compile threads, which never end, and before its ABI 8
    Landlock confines only the thread that asks. The second run finds the runtime in the cache,
    and has `standard_input` as its descriptor 0.
    """
    if _RESTARTED in sys._xoptions or _count_threads() == 1:
        return
    first_environment = Path("/proc/self/environ").read_bytes().split(b"\0")[:-1]
    environment = dict(entry.partition(b"=")[::2] for entry in first_environment)
    os.dup2(standard_input, 0)
    os.execve(sys.executable, [sys.executable, "-X", _RESTARTED, *sys.orig_argv[1:]], environment)


def _count_threads() -> int:
    return len(os.listdir("/proc/self/task"))


def exit_with_parent() -> None:
    """Have this process killed when the thread that started it ends, even if it hangs."""
    with suppress(OSError):  # A process that does not hang still sees the end of its input.
        libc.call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)


def cap_memory(size: int) -> None:
    """Make allocations fail past `size`. Address space that is only reserved does not count.

    If memory runs out all the same, the kernel kills this process before a worker or the embedder.
    """
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    inherited = [cap for cap in resource.getrlimit(resource.RLIMIT_DATA) if cap > 0]
    size = min([size, *inherited])
    resource.setrlimit(resource.RLIMIT_DATA, (size, size))


def memory_file(name: str) -> int:
    """The descriptor of a new, empty file that has no path. It works after `confine`."""
    return libc.call("memfd_create", name.encode(), _MFD_CLOEXEC)


def private_runs(address: int, size: int) -> list[tuple[int, int]] | None:
    """The stretches of pages that this process has written to, or None if it cannot tell."""
    return pagemap.private_runs(address, size)


def most_mappings() -> int:
    """How many mappings a process may have. Ask before `confine`."""
    try:
        return int(Path("/proc/sys/vm/max_map_count").read_text())
    except OSError:
        return _USUAL_MAPPINGS


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Mapping them anew took a third of a large event's time. These
    are the most that it would choose by itself."""
    if hasattr(libc.library, "mallopt"):
        libc.library.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.library.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def trim_heap() -> None:
    """Give freed memory back to the system. glibc keeps it until asked; musl does not."""
    if hasattr(libc.library, "malloc_trim"):
        libc.library.malloc_trim(0)


def has_acl(path: Path) -> bool:
    """If so, the group's bits stand for every user and group that the list names."""
    return "system.posix_acl_access" in os.listxattr(path)
