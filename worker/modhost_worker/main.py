"""Starts a worker: load the runtimes, lock the process down, then serve."""

import ctypes
import faulthandler
import gc
import mmap
import os
import resource
import signal
import socket
import traceback

import msgspec

from modhost_abi.limits import Limits
from modhost_abi.wire import frames
from modhost_worker.compiled import CompiledRuntime
from modhost_worker.javascript.runtime import JavaScriptRuntime
from modhost_worker.loop.ticker import Ticker
from modhost_worker.loop.worker import Runtime, WorkerLoop
from modhost_worker.python import PythonRuntime
from modhost_worker.system import lockdown
from modhost_worker.wasm import bindings
from modhost_worker.wasm.engine import new_engine

# The end of the stream tells a working loop to stop. This ends a hung or stopped one as well.
_PR_SET_PDEATHSIG = 1
# At the default, collecting takes longer than decoding a large value does, and stalls everyone.
_GC_ALLOCATIONS = 200_000


def main(argv: list[str]) -> None:
    """`argv` is the JSON of the limits and the descriptor of the ledger; the socket is stdin."""
    limits = Limits(**msgspec.json.decode(argv[0]))
    connection = socket.socket(fileno=os.dup(0))
    # Nothing that prints, and no child that builds, may touch the socket.
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold every tenant's data.
    # wasmtime passes a fault that is no trap to the handler before its own. With none there, a
    # signal sent from outside would only uninstall wasmtime's, and the next trap would be fatal.
    faulthandler.enable(0, all_threads=False)
    ledger = memoryview(mmap.mmap(int(argv[1]), 0)).cast("q")
    os.close(int(argv[1]))
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        engine = new_engine()
        bindings.self_test(engine)
        runtimes: dict[str, Runtime] = {
            "python": PythonRuntime(engine, limits),
            "javascript": JavaScriptRuntime(engine, limits),
            "wasm": CompiledRuntime(engine, limits),
        }
        worker = WorkerLoop(connection, ledger, limits, runtimes)
    except Exception as error:
        connection.sendall(frames.Codec(frames.ToWorker, 0).encode(frames.CannotStart(str(error))))
        return
    os.environ.clear()
    worker.send(frames.Ready(lockdown.confine()))
    gc.freeze()
    gc.set_threshold(_GC_ALLOCATIONS)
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
