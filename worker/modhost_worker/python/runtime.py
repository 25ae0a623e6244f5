"""Instances of the CPython component, and the little of WASI that they get."""

import os
import time

import wasmtime
from wasmtime.component import Component

from modhost_abi.limits import Limits
from modhost_abi.wire import guest
from modhost_abi.wire.guest import Step, as_text
from modhost_worker.python.build import compiled_component
from modhost_worker.wasm.bindings import ComponentLinker, StringCall, instantiate, root_cause
from modhost_worker.wasm.engine import max_reply_bytes, new_store
from modhost_worker.wasm.sandbox import Sandbox, Trapped

_WASI = "0.2.9"
_MOST_RANDOM_BYTES = 256  # The most that libc asks for. A larger request would stall the worker.
_TICK_NS = 1_000


class _Clock:
    """A guest's monotonic clock: the stamp of its step, plus the time that the step has run."""

    __slots__ = ("latest_ns", "slice_began_ns", "stamp_us")

    def __init__(self) -> None:
        self.stamp_us = self.slice_began_ns = self.latest_ns = 0

    def read(self) -> int:
        now_ns = self.stamp_us * 1000 + time.perf_counter_ns() - self.slice_began_ns
        self.latest_ns = max(self.latest_ns, now_ns)
        return self.latest_ns


class PythonRuntime:
    """Makes sandboxes for Python mods. Only the constructor needs files."""

    def __init__(self, engine: wasmtime.Engine, limits: Limits) -> None:
        self._engine = engine
        self._limits = limits
        self._component = Component.deserialize_file(engine, str(compiled_component()))
        self.running = _Clock()  # That of the sandbox entered last; imports are shared by all.
        self._linker = self._link()

    def _link(self) -> ComponentLinker:
        linker = ComponentLinker(self._engine)
        for interface, functions in {
            "clocks/monotonic-clock": {
                "now": lambda: self.running.read(),
                "resolution": lambda: _TICK_NS,
            },
            "clocks/wall-clock": {
                "now": lambda: divmod(time.time_ns() // _TICK_NS * _TICK_NS, 10**9),
                "resolution": lambda: (0, _TICK_NS),
            },
            "cli/environment": {"get-environment": bytes, "get-arguments": bytes},
            # CPython looks for the source file of a SyntaxError.
            "filesystem/preopens": {"get-directories": bytes},
            "random/random": {"get-random-bytes": _random_bytes},
        }.items():
            linker.define_raw(f"wasi:{interface}@{_WASI}", functions)  # type: ignore[arg-type]
        linker.define_unknown_imports_as_traps(self._component)
        return linker

    def sandbox(self, binary: bytes = b"") -> Sandbox:
        """Make a fresh interpreter. A Python mod has no binary: its source comes with LOAD."""
        store = new_store(self._engine, self._limits)
        try:
            instance = instantiate(store, self._linker, self._component)
        except (Trapped, wasmtime.WasmtimeError) as error:
            store.close()
            remedy = "CPython needs a Limits.memory_bytes of at least 32 MiB"
            raise Trapped(f"it could not start ({root_cause(error)}); {remedy}") from None
        step = instance.get_func(store, "step")
        return _PythonSandbox(self, store, StringCall(store, step, max_reply_bytes(self._limits)))


def _random_bytes(count: int) -> bytes:
    if count > _MOST_RANDOM_BYTES:
        raise ValueError(f"it asked for more than {_MOST_RANDOM_BYTES} random bytes at once")
    return os.urandom(count)


class _PythonSandbox:
    dialect = guest.JSON

    def __init__(self, runtime: PythonRuntime, store: wasmtime.Store, call: StringCall) -> None:
        self._runtime = runtime
        self._store = store
        self._call = call
        self._clock = _Clock()
        self._paused_ns = 0

    def begin(self, step: Step) -> bytes | None:
        clock = self._runtime.running = self._clock
        clock.stamp_us = step[2]
        clock.slice_began_ns = time.perf_counter_ns()
        reply = self._call.begin(as_text(step))
        if reply is None:
            self._paused_ns = time.perf_counter_ns()
        return reply

    def resume(self) -> bytes | None:
        clock = self._runtime.running = self._clock
        clock.slice_began_ns += time.perf_counter_ns() - self._paused_ns
        reply = self._call.resume()
        self._paused_ns = time.perf_counter_ns()
        return reply

    def close(self) -> None:
        self._call.close()
        self._store.close()
