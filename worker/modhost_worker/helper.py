"""The process where tenant code is parsed and compiled, so that it can be killed at any time.

It reads a `Source` from stdin and writes a `Prepared` to stdout until stdin ends. Each is
msgpack behind a 4-byte big-endian length. Its arguments are `Limits` as JSON, and "one-wall" if it
may work without seccomp.
"""

import gc
import os
import resource
import select
import sys
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO

import msgspec
import wasmtime

from modhost_abi.limits import Limits
from modhost_abi.wire.scan import LENGTH_BYTES, Prepared, Problem, Scan, Source
from modhost_worker import system
from modhost_worker.languages import LANGUAGES, Language, Prepare
from modhost_worker.wasm.cache import CacheError
from modhost_worker.wasm.engine import new_engine

_BASE_MEMORY_BYTES = 1 << 30
_MEMORY_PER_WASM_BYTE = 32
_LEAST_MEMORY_BYTES = 256 << 20  # In a small container, it gets half of what a worker does.
_NICENESS = 5  # Compiling takes every core, and the workers' latency matters more.


def main(argv: Sequence[str]) -> None:
    limits = msgspec.json.decode(argv[0], type=Limits)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold a tenant's code.
    engine = new_engine()  # Its threads start at the first compile, which is inside the walls.
    preparers = {
        name: _preparer(language, engine, limits)
        for name, language in LANGUAGES.items()
        if language.preparer is not None
    }
    system.restart_if_threaded()
    os.nice(_NICENESS)
    needed = _BASE_MEMORY_BYTES + _MEMORY_PER_WASM_BYTE * limits.wasm_bytes
    system.cap_memory(min(needed, max(limits.worker_memory_bytes // 2, _LEAST_MEMORY_BYTES)))
    if (seccomp := system.confine()["seccomp"]) != "applied" and "one-wall" not in argv:
        preparers = dict.fromkeys(preparers, partial(_cannot_start, seccomp))
    gc.enable()
    threading.Thread(target=_exit_on_hang_up, daemon=True).start()
    for source in _sources(sys.stdin.buffer):
        reply = msgspec.msgpack.encode(preparers[source.language](source).within(limits))
        sys.stdout.buffer.writelines((len(reply).to_bytes(LENGTH_BYTES), reply))
        sys.stdout.buffer.flush()


def _preparer(language: Language, engine: wasmtime.Engine, limits: Limits) -> Prepare:
    try:
        return language.new_preparer(engine, limits)
    except CacheError as error:
        return partial(_cannot_start, str(error))


def _cannot_start(why: str, source: Source) -> Prepared:
    """Exiting instead would pass for a crash on the mod's code."""
    return Prepared(Scan(problems=[Problem(source.entry, 0, f"the compiler cannot start: {why}")]))


def _sources(stream: BinaryIO) -> Iterator[Source]:
    while len(header := stream.read(LENGTH_BYTES)) == LENGTH_BYTES:
        size = int.from_bytes(header)
        if len(frame := stream.read(size)) < size:
            return
        yield msgspec.msgpack.decode(frame, type=Source)


def _exit_on_hang_up() -> None:
    """Exit, even in the middle of a compile, once nobody can read the answer."""
    watcher = select.poll()
    watcher.register(sys.stdout, select.POLLHUP)
    watcher.poll()
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1:])
