"""All that a guest may learn without asking through `$`: the time, and random bytes."""

import os
import time

from modhost_worker.wasm.bindings import CoreLinker, caller_memory
from modhost_worker.wasm.sandbox import Trapped

WASI_P1 = "wasi_snapshot_preview1"
MAX_RANDOM_BYTES = 4096  # An import cannot be preempted, so each call must be short.
_REALTIME, _MONOTONIC = 0, 1
_EINVAL = 28


def random_bytes(count: int) -> bytes:
    if count > MAX_RANDOM_BYTES:
        raise Trapped(
            f"it asked for {count:,} random bytes at once; the most is {MAX_RANDOM_BYTES}"
        )
    return os.urandom(count)


def _random_get(caller: int, address: int, count: int) -> int:
    caller_memory(caller).write(address, random_bytes(count))
    return 0


def _clock_time_get(caller: int, clock: int, _precision: int, address: int) -> int:
    if clock not in (_REALTIME, _MONOTONIC):
        return _EINVAL
    now = time.time_ns() if clock == _REALTIME else time.monotonic_ns()
    caller_memory(caller).write(address, now.to_bytes(8, "little"))
    return 0


CORE_IMPORTS = (
    ("clock_time_get", "i32 i64 i32 -> i32", _clock_time_get),
    ("random_get", "i32 i32 -> i32", _random_get),
)


def define_core_imports(linker: CoreLinker) -> None:
    """Define WASI preview 1's `clock_time_get` and `random_get`."""
    for name, signature, function in CORE_IMPORTS:
        linker.define_raw(WASI_P1, name, signature, function)
