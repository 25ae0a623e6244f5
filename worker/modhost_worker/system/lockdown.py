"""The second wall: what is left to a process whose guest got out of its Store."""

import codecs
import ctypes
import errno
import os
import sys
from collections.abc import Callable

APPLIED = "applied"

# Python reads a codec from disk when it is first used, which would be too late.
_CODECS = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "unicode-escape")

# Landlock is called directly: the `landlock` package covers neither the network nor threads.
# These numbers are the same on every architecture.
_CREATE_RULESET, _RESTRICT_SELF = 444, 446
_ASK_VERSION = 1
_PR_SET_NAME, _PR_SET_NO_NEW_PRIVS = 15, 38
# How many rights each version knows, from the lowest bit up.
_FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}
_NEWEST_FILE_RIGHTS = 16
_TCP_VERSION, _SCOPES_VERSION, _ALL_THREADS_VERSION = 4, 6, 8
_BIND_AND_CONNECT = _SOCKETS_AND_SIGNALS = 0b11
_ALL_THREADS = 1 << 3

# A name that this architecture or this libseccomp lacks is skipped. Some glibcs spell fstat as
# newfstatat, which is left out even so: it takes a path, and Landlock does not hide metadata.
_ALLOWED = {
    "open descriptors": "read readv pread64 write writev lseek fstat close shutdown "
    "recvfrom recvmsg sendto sendmsg getsockopt getsockname",
    "waiting": "select pselect6 poll ppoll epoll_create1 epoll_ctl epoll_wait epoll_pwait "
    "epoll_pwait2 eventfd2 pipe2 futex nanosleep clock_nanosleep sched_yield restart_syscall",
    "memory": "brk mmap munmap mremap mprotect madvise membarrier memfd_create ftruncate",
    "threads": "set_robust_list rseq gettid getpid sched_getaffinity getcpu exit exit_group",
    "traps": "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack",
    "facts": "clock_gettime clock_getres gettimeofday time getrusage getrandom",
}
_CLONE_THREAD = 0x10000
# Not F_SETOWN, which would send signals: GETFD, SETFD, GETFL, SETFL, ADD_SEALS and GET_SEALS.
_FCNTL_COMMANDS = (1, 2, 3, 4, 1033, 1034)
_FIONBIO = 0x5421


def confine() -> dict[str, str]:
    """Give up files, new sockets and other processes, for good. Nothing can be imported after.

    Maps each wall to "applied", or to the reason why it is not.
    """
    if sys.platform != "linux":
        return dict.fromkeys(("landlock", "seccomp"), "it needs Linux")
    for name in _CODECS:
        codecs.lookup(name)
    # Each wall would stop the other from being built: libseccomp is a file, and Landlock's
    # system calls are not on the list. So the filter is built first and loaded last.
    try:
        load_filter = _build_filter()
    except (ImportError, OSError, RuntimeError) as error:
        return {"landlock": _landlock(), "seccomp": f"libseccomp is not usable: {error}"}
    walls = {"landlock": _landlock(), "seccomp": APPLIED}
    try:
        load_filter()
    except OSError as error:
        walls["seccomp"] = f"the kernel refused the filter: {error}"
    return walls


def _landlock() -> str:
    libc = ctypes.CDLL(None, use_errno=True)

    def call(function: Callable[..., int], *arguments: int) -> int:
        if (result := function(*map(ctypes.c_long, arguments))) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    try:
        version = call(libc.syscall, _CREATE_RULESET, 0, 0, _ASK_VERSION)
        flags = _ALL_THREADS if version >= _ALL_THREADS_VERSION else 0
        missed = 0 if flags else len(os.listdir("/proc/self/task")) - 1
        # A ruleset that handles every right and has no rule allows nothing.
        rights = (ctypes.c_uint64 * 3)(
            (1 << _FILE_RIGHTS.get(version, _NEWEST_FILE_RIGHTS)) - 1,
            _BIND_AND_CONNECT if version >= _TCP_VERSION else 0,
            _SOCKETS_AND_SIGNALS if version >= _SCOPES_VERSION else 0,
        )
        address, size = ctypes.addressof(rights), ctypes.sizeof(rights)
        ruleset = call(libc.syscall, _CREATE_RULESET, address, size, 0)
        try:
            call(libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            call(libc.syscall, _RESTRICT_SELF, ruleset, flags)
        finally:
            os.close(ruleset)
    except OSError as error:
        return f"the kernel does not offer it: {error}"
    if missed:
        return f"this kernel cannot extend it to the {missed} threads that were already running"
    return APPLIED


def _build_filter() -> Callable[[], None]:
    import pyseccomp as seccomp  # Raises where libseccomp is not installed.

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    rules.set_attr(seccomp.Attr.CTL_TSYNC, 1)

    def add(name: str, *conditions: object, action: int = seccomp.ALLOW) -> None:
        if (number := seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)) >= 0:
            rules.add_rule(action, number, *conditions)

    for name in " ".join(_ALLOWED.values()).split():
        add(name)
    add("clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))
    # A filter cannot read the flags of clone3. On ENOSYS, and only then, glibc turns to clone.
    add("clone3", action=seccomp.ERRNO(errno.ENOSYS))
    for command in _FCNTL_COMMANDS:
        add("fcntl", seccomp.Arg(1, seccomp.EQ, command))
    add("ioctl", seccomp.Arg(1, seccomp.EQ, _FIONBIO))
    add("prctl", seccomp.Arg(0, seccomp.EQ, _PR_SET_NAME))
    for name in ("kill", "tgkill"):  # abort() must still end the process with its own signal.
        add(name, seccomp.Arg(0, seccomp.EQ, os.getpid()))
    load: Callable[[], None] = rules.load
    return load
