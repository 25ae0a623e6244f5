"""Starts a worker: load the runtimes, lock the process down, then serve."""

import faulthandler
import gc
import mmap
import os
import resource
import socket
import traceback
from typing import TYPE_CHECKING

import msgspec

from modhost_abi.limits import Limits
from modhost_abi.wire import frames, stream
from modhost_worker import system
from modhost_worker.loop.ticker import Ticker
from modhost_worker.start_errors import blaming_wasmtime, check_address_space, explain

if TYPE_CHECKING:
    import wasmtime

    from modhost_worker.loop.worker import WorkerLoop

# Each young collection is short. A full one would visit every idle environment, so it is left to
# `loop/memory.py`, which waits until there are few.
_GC_THRESHOLDS = 10_000, 3, 1 << 30


def main(argv: list[str]) -> None:
    """`argv` is the JSON of the limits and the descriptor of the ledger; the socket is stdin."""
    limits, ledger_file = Limits(**msgspec.json.decode(argv[0])), int(argv[1])
    connection = socket.socket(fileno=os.dup(0))
    # Nothing that prints, and no child that builds, may touch the socket.
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold every tenant's data.
    # wasmtime passes a fault that is no trap to the handler before its own. With none there, a
    # signal sent from outside would only uninstall wasmtime's, and the next trap would be fatal.
    faulthandler.enable(0, all_threads=False)
    ledger = memoryview(mmap.mmap(ledger_file, 0)).cast("q")
    try:
        system.exit_with_parent()
        check_address_space()
        engine, worker = _start(connection, ledger, limits)
        system.restart_if_threaded(connection.fileno())
    except Exception as error:
        refusal = frames.CannotStart(explain(error))
        connection.sendall(stream.record_of(refusal))
        return
    system.keep_freed_memory()
    os.close(ledger_file)
    os.environ.clear()
    worker.send(frames.Ready(system.confine()))
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    gc.enable()
    try:
        worker.flush()
        worker.serve(Ticker(engine.increment_epoch))
    except ConnectionError:
        pass
    except Exception:
        # A chain that stopped halfway may never settle. The ledger says whose work it was, and
        # a fault signal has the supervisor read it: one tenant must not earn everyone a strike.
        try:
            traceback.print_exc()
        finally:
            os.abort()
    os._exit(0)  # Freeing thousands of Stores one by one would only keep the supervisor waiting.


def _start(
    connection: socket.socket, ledger: memoryview, limits: Limits
) -> "tuple[wasmtime.Engine, WorkerLoop]":
    """What needs wasmtime is imported here, where a failure can be told to the supervisor."""
    with blaming_wasmtime(Exception):
        from modhost_worker.wasm import bindings
        from modhost_worker.wasm.engine import new_engine

        engine = new_engine(parallel=False)  # A pool's threads would be outside Landlock.
        bindings.self_test(engine)

    with blaming_wasmtime(AttributeError, TypeError):
        from modhost_worker.languages import LANGUAGES
        from modhost_worker.loop.worker import WorkerLoop
        from modhost_worker.wasm import wall_clock
        from modhost_worker.wasm.patches import Patcher

        wall_clock.follow(ledger)
        runtimes = {name: each.new_runtime(engine, limits) for name, each in LANGUAGES.items()}
        return engine, WorkerLoop(connection, ledger, limits, runtimes, Patcher(engine))
