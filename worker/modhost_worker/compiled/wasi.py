"""WASI preview 1 with nothing behind it, so that any language's standard library links and starts.

A mod gets clocks, random bytes, an empty stdin, and a stdout and stderr that go to its log. It has
no files, arguments or variables. No call waits, and each does a small, bounded amount of work.
"""

import struct
import time
from collections.abc import Callable
from functools import partial

import wasmtime

from modhost_worker.compiled.output import STDERR, STDOUT, STEP_BYTES, Output
from modhost_worker.wasm import wall_clock
from modhost_worker.wasm.bindings import CoreLinker, caller_memory
from modhost_worker.wasm.imports import WASI_P1, random_bytes
from modhost_worker.wasm.sandbox import Trapped

_OK, _EBADF, _EINVAL, _ENOTSUP = 0, 8, 28, 58
_STDIN = 0
_REALTIME, _MONOTONIC = 0, 1
_RESOLUTION_NS = 1_000
_MOST_SKIPPED_NS = 1 << 62  # Guests keep the time in a signed 64-bit integer.
_CHARACTER_DEVICE = 2  # libc takes it for a terminal, and so flushes stdout at each line.
_READ_AND_WRITE_RIGHTS = 1 << 1 | 1 << 6
_CLOCK_EVENT, _ABSOLUTE_TIME = 0, 1
_MOST_ITEMS = 16  # Buffers taken from one write, and subscriptions in one poll.
_CALLS_PER_SLICE = 128
_CALLS_PAST_SLICE = 512

_U32, _U64, _BUFFER = struct.Struct("<I"), struct.Struct("<Q"), struct.Struct("<II")
_SUBSCRIPTION = struct.Struct("<QB7xI4xQ8xH6x")  # user data, kind, clock or fd, timeout, flags
_EVENT = struct.Struct("<QHB21x")  # user data, error, kind
_FDSTAT = struct.pack("<B7xQ8x", _CHARACTER_DEVICE, _READ_AND_WRITE_RIGHTS)
_FILESTAT = struct.pack("<16xB47x", _CHARACTER_DEVICE)


class WasiState:
    """All that WASI remembers of one sandbox."""

    __slots__ = ("calls", "draws", "output", "skipped_ns")

    def __init__(self) -> None:
        self.calls = 0  # In this slice.
        self.draws = 0  # Readings of a clock, and requests for random bytes.
        self.output: Output | None = None  # Of this step.
        self.skipped_ns = 0  # How far its sleeps have moved its monotonic clock ahead.

    def now(self, clock: int) -> int:
        self.draws += 1
        return wall_clock.time_ns() if clock == _REALTIME else time.monotonic_ns() + self.skipped_ns


class Wasi:
    """The imports, which serve whichever process entered last: one guest runs at a time."""

    def __init__(self, engine: wasmtime.Engine) -> None:
        self.linker = CoreLinker(engine)
        self._end_slice = engine.increment_epoch
        self._process = WasiState()
        for name, (signature, function) in _FUNCTIONS.items():
            self.linker.define_raw(WASI_P1, name, signature, partial(self._call, function))

    def enter(self, process: WasiState) -> None:
        """Call this before each slice."""
        self._process = process
        process.calls = 0

    def _call(self, function: Callable[..., int], caller: int, *arguments: int) -> int:
        # A guest is preempted only where a loop or one of its own functions starts. One that goes
        # on calling after its slice was ended here has passed neither, and could hold the worker.
        process = self._process
        process.calls += 1
        if process.calls > _CALLS_PER_SLICE + _CALLS_PAST_SLICE:
            raise Trapped(f"it made over {_CALLS_PAST_SLICE} WASI calls in a row; use a loop")
        if not process.calls % _CALLS_PER_SLICE:
            self._end_slice()
        return function(process, caller, *arguments)


def _clock_time_get(process: WasiState, caller: int, clock: int, _precision: int, out: int) -> int:
    if clock not in (_REALTIME, _MONOTONIC):
        return _EINVAL
    caller_memory(caller).write(out, _U64.pack(process.now(clock)))
    return _OK


def _clock_res_get(process: WasiState, caller: int, clock: int, out: int) -> int:
    if clock not in (_REALTIME, _MONOTONIC):
        return _EINVAL
    caller_memory(caller).write(out, _U64.pack(_RESOLUTION_NS))
    return _OK


def _random_get(process: WasiState, caller: int, out: int, count: int) -> int:
    process.draws += 1
    caller_memory(caller).write(out, random_bytes(count))
    return _OK


def _no_strings(process: WasiState, caller: int, count_out: int, size_out: int) -> int:
    memory = caller_memory(caller)
    memory.write(count_out, _U32.pack(0))
    memory.write(size_out, _U32.pack(0))
    return _OK


def _describe_stream(description: bytes, process: WasiState, caller: int, fd: int, out: int) -> int:
    if fd > STDERR:
        return _EBADF
    caller_memory(caller).write(out, description)
    return _OK


def _fd_close(process: WasiState, caller: int, fd: int) -> int:
    return _EBADF if fd > STDERR else _OK


def _fd_read(process: WasiState, caller: int, fd: int, _buffers: int, _count: int, out: int) -> int:
    if fd != _STDIN:
        return _EBADF
    caller_memory(caller).write(out, _U32.pack(0))
    return _OK


def _fd_write(process: WasiState, caller: int, fd: int, buffers: int, count: int, out: int) -> int:
    if fd not in (STDOUT, STDERR):
        return _EBADF
    memory = caller_memory(caller)
    start, size = b"", 0
    listed = memory.read(buffers, min(count, _MOST_ITEMS) * _BUFFER.size)
    for address, length in _BUFFER.iter_unpack(listed):
        memory.check(address, length, "a buffer of output")
        start += memory.read(address, min(length, STEP_BYTES - len(start)))
        size += length
    if size >> 31:
        return _EINVAL
    process.output = process.output or Output()
    process.output.write(fd, start, size)
    memory.write(out, _U32.pack(size))
    return _OK


def _poll_oneoff(
    process: WasiState, caller: int, subscriptions: int, events_out: int, count: int, count_out: int
) -> int:
    """Nothing can reach a guest in the middle of a step, so a sleep only moves its clock on."""
    if not 0 < count <= _MOST_ITEMS:
        return _EINVAL
    memory = caller_memory(caller)
    waits: list[tuple[int, bytes]] = []
    listed = memory.read(subscriptions, count * _SUBSCRIPTION.size)
    for user_data, kind, subject, timeout, flags in _SUBSCRIPTION.iter_unpack(listed):
        if kind != _CLOCK_EVENT:
            wait, error = 0, _EBADF if subject > STDERR else _OK
        elif subject not in (_REALTIME, _MONOTONIC):
            wait, error = 0, _EINVAL
        else:
            since = process.now(subject) if flags & _ABSOLUTE_TIME else 0
            wait, error = max(0, timeout - since), _OK
        waits.append((wait, _EVENT.pack(user_data, error, kind)))
    shortest = min(wait for wait, _ in waits)
    process.skipped_ns = min(process.skipped_ns + shortest, _MOST_SKIPPED_NS)
    events = [event for wait, event in waits if wait == shortest]
    memory.write(events_out, b"".join(events))
    memory.write(count_out, _U32.pack(len(events)))
    return _OK


def _proc_exit(process: WasiState, caller: int, status: int) -> int:
    raise Trapped(f"it exited with status {status}")


def _answer(errno: int) -> Callable[..., int]:
    return lambda *_: errno


def _taking(parameters: str) -> str:
    """The signature of a function that returns an error number. `i` is i32 and `L` is i64."""
    return " ".join([*("i32" if kind == "i" else "i64" for kind in parameters), "-> i32"])


# Each of these takes the descriptor of a file, a folder or a socket, and a mod has none.
_ON_DESCRIPTORS = """fd_advise:iLLi fd_allocate:iLL fd_datasync:i fd_fdstat_set_flags:ii
    fd_fdstat_set_rights:iLL fd_filestat_set_size:iL fd_filestat_set_times:iLLi fd_pread:iiiLi
    fd_prestat_dir_name:iii fd_prestat_get:ii fd_pwrite:iiiLi fd_readdir:iiiLi fd_renumber:ii
    fd_seek:iLii fd_sync:i fd_tell:ii path_create_directory:iii path_filestat_get:iiiii
    path_filestat_set_times:iiiiLLi path_link:iiiiiii path_open:iiiiiLLii path_readlink:iiiiii
    path_remove_directory:iii path_rename:iiiiii path_symlink:iiiii path_unlink_file:iii
    sock_accept:iii sock_recv:iiiiii sock_send:iiiii sock_shutdown:ii"""

_FUNCTIONS: dict[str, tuple[str, Callable[..., int]]] = {
    "args_get": (_taking("ii"), _answer(_OK)),
    "args_sizes_get": (_taking("ii"), _no_strings),
    "clock_res_get": (_taking("ii"), _clock_res_get),
    "clock_time_get": (_taking("iLi"), _clock_time_get),
    "environ_get": (_taking("ii"), _answer(_OK)),
    "environ_sizes_get": (_taking("ii"), _no_strings),
    "fd_close": (_taking("i"), _fd_close),
    "fd_fdstat_get": (_taking("ii"), partial(_describe_stream, _FDSTAT)),
    "fd_filestat_get": (_taking("ii"), partial(_describe_stream, _FILESTAT)),
    "fd_read": (_taking("iiii"), _fd_read),
    "fd_write": (_taking("iiii"), _fd_write),
    "poll_oneoff": (_taking("iiii"), _poll_oneoff),
    "proc_exit": ("i32 ->", _proc_exit),
    "proc_raise": (_taking("i"), _answer(_ENOTSUP)),
    "random_get": (_taking("ii"), _random_get),
    "sched_yield": (_taking(""), _answer(_OK)),
    **{
        name: (_taking(parameters), _answer(_EBADF))
        for name, parameters in (entry.split(":") for entry in _ON_DESCRIPTORS.split())
    },
}
SIGNATURES = {name: signature for name, (signature, _) in _FUNCTIONS.items()}
