"""Instances of the CPython component, and the little of WASI that they get."""

import os
import time

import wasmtime
from wasmtime.component import Component

from modhost_abi.limits import Limits
from modhost_abi.wire import guest
from modhost_abi.wire.guest import Step, as_text
from modhost_worker.python.build import compiled_component
from modhost_worker.wasm import wall_clock
from modhost_worker.wasm.bindings import ComponentLinker, StringCall, instantiate
from modhost_worker.wasm.engine import max_reply_bytes, new_store
from modhost_worker.wasm.images import open_image
from modhost_worker.wasm.regions import Image, Regions
from modhost_worker.wasm.sandbox import Interpreter, Sandbox

_WASI = "0.2.9"
_MOST_RANDOM_BYTES = 256  # The most that libc asks for. A larger request would stall the worker.
_TICK_NS = 1_000


class _Clock:
    """A guest's monotonic clock: the stamp of its step, plus the time that the step has run."""

    __slots__ = ("draws", "latest_ns", "slice_began_ns", "stamp_us")

    def __init__(self) -> None:
        self.stamp_us = self.slice_began_ns = self.latest_ns = 0
        self.draws = 0  # Readings of either clock, and requests for random bytes.

    def read(self) -> int:
        self.draws += 1
        now_ns = self.stamp_us * 1000 + time.perf_counter_ns() - self.slice_began_ns
        self.latest_ns = max(self.latest_ns, now_ns)
        return self.latest_ns


class PythonRuntime(Interpreter):
    sandbox_bytes = 400 << 10

    def __init__(self, engine: wasmtime.Engine, limits: Limits) -> None:
        self._engine = engine
        self._limits = limits
        self._component = Component.deserialize_file(engine, str(path := compiled_component()))
        self.image = open_image(path)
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
                "now": self._wall_clock,
                "resolution": lambda: (0, _TICK_NS),
            },
            "cli/environment": {"get-environment": bytes, "get-arguments": bytes},
            # CPython looks for the source file of a SyntaxError.
            "filesystem/preopens": {"get-directories": bytes},
            "random/random": {"get-random-bytes": self._random_bytes},
        }.items():
            linker.define_raw(f"wasi:{interface}@{_WASI}", functions)  # type: ignore[arg-type]
        linker.define_unknown_imports_as_traps(self._component)
        return linker

    def _wall_clock(self) -> tuple[int, int]:
        self.running.draws += 1
        return divmod(wall_clock.time_ns() // _TICK_NS * _TICK_NS, 10**9)

    def _random_bytes(self, count: int) -> bytes:
        if count > _MOST_RANDOM_BYTES:
            raise ValueError(f"it asked for more than {_MOST_RANDOM_BYTES} random bytes at once")
        self.running.draws += 1
        return os.urandom(count)

    def sandbox(
        self, image: Image | None = None, size: int = 0, limits: Limits | None = None
    ) -> Sandbox:
        store = new_store(self._engine, limits or self._limits, image_bytes=self.image.size)
        try:
            with Regions(image or self.image, size) as regions:
                instance = instantiate(store, self._linker, self._component)
        except BaseException:
            store.close()
            raise
        call = StringCall(store, instance.get_func(store, "step"), max_reply_bytes(self._limits))
        return _PythonSandbox(self, store, regions, call)


class _PythonSandbox:
    dialect = guest.JSON

    def __init__(
        self, runtime: PythonRuntime, store: wasmtime.Store, regions: Regions, call: StringCall
    ) -> None:
        self.regions = regions
        self._runtime = runtime
        self._store = store
        self._call = call
        self._clock = _Clock()
        self._paused_ns = 0

    @property
    def draws(self) -> int:
        return self._clock.draws

    def save(self) -> None:
        """Its clock never passes the worker's, so a new one cannot be behind it."""

    def restore(self, saved: None, opened_ns: int) -> None:
        pass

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
