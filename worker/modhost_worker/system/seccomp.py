"""The system calls that are left to a confined process. Any other fails with EPERM.

libseccomp is loaded by its soname. Its Python bindings look for it with `find_library`, which
needs `ldconfig` or a compiler on the PATH.
"""

import ctypes
import errno
import os
from collections.abc import Callable

LIBRARY = "libseccomp.so.2"

# A name that this architecture or this libseccomp lacks is skipped. Some glibcs spell fstat as
# newfstatat, which is left out even so: it takes a path, and Landlock does not hide metadata.
_ALLOWED = {
    "open descriptors": "read readv pread64 write writev pwrite64 lseek fstat close shutdown "
    "recvfrom recvmsg sendto sendmsg getsockopt getsockname",
    "waiting": "select pselect6 poll ppoll epoll_create1 epoll_ctl epoll_wait epoll_pwait "
    "epoll_pwait2 eventfd2 pipe2 futex nanosleep clock_nanosleep sched_yield restart_syscall",
    "memory": "brk mmap munmap mremap mprotect madvise mincore membarrier "
    "memfd_create ftruncate fallocate",
    "threads": "set_robust_list rseq gettid getpid sched_getaffinity getcpu exit exit_group",
    "traps": "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack",
    "facts": "clock_gettime clock_getres gettimeofday time getrusage getrandom",
}
_CLONE_THREAD = 0x10000
# Not F_SETOWN, which would send signals: GETFD, SETFD, GETFL, SETFL, ADD_SEALS and GET_SEALS.
_FCNTL_COMMANDS = (1, 2, 3, 4, 1033, 1034)
_FIONBIO = 0x5421
_PR_SET_NAME = 15

# From seccomp.h.
ALLOW, ERRNO = 0x7FFF0000, 0x00050000
_ALL_THREADS = 4
_EQUAL, _MASKED_EQUAL = 4, 7


class Condition(ctypes.Structure):
    """A test of one argument of a system call: `struct scmp_arg_cmp`."""

    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


class Filter:
    """Rules for all threads of this process. Each method raises `OSError` if it fails."""

    def __init__(self, default_action: int) -> None:
        self._library = ctypes.CDLL(LIBRARY)
        self._library.seccomp_init.restype = ctypes.c_void_p
        self._rules = ctypes.c_void_p(self._library.seccomp_init(default_action))
        self._call("attr_set", _ALL_THREADS, 1)

    def add(self, name: str, *conditions: Condition, action: int = ALLOW) -> None:
        if (number := self._library.seccomp_syscall_resolve_name(name.encode())) >= 0:
            array = (Condition * len(conditions))(*conditions)
            self._call("rule_add_array", action, number, len(array), array)

    def load(self) -> None:
        self._call("load")

    def _call(self, name: str, *arguments: object) -> None:
        if (result := getattr(self._library, f"seccomp_{name}")(self._rules, *arguments)) < 0:
            raise OSError(-result, os.strerror(-result))


def build_filter() -> Callable[[], None]:
    """Return the function that loads the filter."""
    rules = Filter(ERRNO | errno.EPERM)
    for name in " ".join(_ALLOWED.values()).split():
        rules.add(name)
    rules.add("clone", Condition(0, _MASKED_EQUAL, _CLONE_THREAD, _CLONE_THREAD))
    # A filter cannot read the flags of clone3. On ENOSYS, and only then, glibc turns to clone.
    rules.add("clone3", action=ERRNO | errno.ENOSYS)
    for command in _FCNTL_COMMANDS:
        rules.add("fcntl", Condition(1, _EQUAL, command))
    rules.add("ioctl", Condition(1, _EQUAL, _FIONBIO))
    rules.add("prctl", Condition(0, _EQUAL, _PR_SET_NAME))
    for name in ("kill", "tgkill"):  # abort() must still end the process with its own signal.
        rules.add(name, Condition(0, _EQUAL, os.getpid()))
    return rules.load
