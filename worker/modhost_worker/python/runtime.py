"""Instances of the CPython component, and the little of WASI that they get."""

import marshal
import os
from time import monotonic_ns

import wasmtime
from wasmtime.component import Component

from modhost_abi.limits import Limits
from modhost_abi.wire import guest
from modhost_abi.wire.guest import Step
from modhost_worker.python.build import compiled_component
from modhost_worker.wasm import wall_clock
from modhost_worker.wasm.bindings import ComponentCall, ComponentLinker, instantiate, oversized
from modhost_worker.wasm.engine import max_reply_bytes, new_store
from modhost_worker.wasm.images import open_image
from modhost_worker.wasm.regions import Image, Regions
from modhost_worker.wasm.sandbox import Interpreter, Sandbox, Trapped

_WASI = "0.2.9"
_MOST_RANDOM_BYTES = 256  # The most that libc asks for. A larger request would stall the worker.
_TICK_NS = 1_000
# As laid out in mailbox.wat. The first is in words.
_MAILBOX, _INBOX, _INBOX_END = slice(4, 8), 32, 32 << 10
_SLOW_COPY_BYTES = 1 << 20  # Copying this much in is a slice of its own.
# Version 4 of `marshal` looks for repeated objects. That pays for a result, but not for an event.
_FOR_START, _FOR_OTHERS = 2, 4


class _Clock:
    """A guest's monotonic clock, which stands still while a step is preempted."""

    __slots__ = ("draws", "lag_ns")

    def __init__(self) -> None:
        self.lag_ns = 0
        self.draws = 0  # Readings of either clock, and requests for random bytes.

    def read(self) -> int:
        self.draws += 1
        return monotonic_ns() - self.lag_ns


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
        limits = limits or self._limits
        store = new_store(self._engine, limits, image_bytes=self.image.size)
        try:
            with Regions(image or self.image, size) as regions:
                instance = instantiate(store, self._linker, self._component)
        except BaseException:
            store.close()
            raise
        call = ComponentCall(store, instance.get_func(store, "step"))
        return _PythonSandbox(self, store, regions, call, limits)


class _PythonSandbox:
    dialect = guest.JSON

    def __init__(
        self,
        runtime: PythonRuntime,
        store: wasmtime.Store,
        regions: Regions,
        call: ComponentCall,
        limits: Limits,
    ) -> None:
        self.regions = regions
        self._runtime = runtime
        self._store = store
        self._call = call
        self._limits = limits
        self._max_reply_bytes = max_reply_bytes(limits)
        self._memory = regions.memory.bytes
        self._mailbox = regions.memory.bytes.cast("I")[_MAILBOX]
        self._clock = _Clock()
        self._paused_ns = 0
        self._undelivered = b""  # A large step, while room is found for it.

    @property
    def draws(self) -> int:
        return self._clock.draws

    def save(self) -> None:
        """Its clock never passes the worker's, so a new one cannot be behind it."""

    def restore(self, saved: None, opened_ns: int) -> None:
        pass

    def begin(self, step: Step) -> bytes | None:
        data, mailbox = marshal.dumps(step, _FOR_OTHERS if step[0] else _FOR_START), self._mailbox
        mailbox[1] = size = len(data)
        if size <= _INBOX_END - _INBOX:
            mailbox[0] = _INBOX
            self._memory[_INBOX : _INBOX + size] = data
        else:
            mailbox[0], self._undelivered = 0, data
        self._runtime.running = self._clock
        return self._reply() if self._call.run() else self._pause()

    def resume(self) -> bytes | None:
        clock = self._runtime.running = self._clock
        clock.lag_ns += monotonic_ns() - self._paused_ns
        if not self._call.run():
            return self._pause()
        clock.lag_ns = 0
        return self._reply()

    def close(self) -> None:
        self._mailbox.release()
        self._call.close()
        self._store.close()

    def _pause(self) -> bytes | None:
        self._paused_ns = monotonic_ns()
        return None

    def _reply(self) -> bytes | None:
        mailbox = self._mailbox
        address = mailbox[2]
        if self._undelivered and address:
            data, self._undelivered = self._undelivered, b""
            if (end := address + len(data)) > self.regions.memory.size:
                raise Trapped("it gave a pointer outside its memory")
            self._memory[address:end] = data
            mailbox[0], mailbox[1] = address, len(data)
            return (
                self._reply()
                if len(data) < _SLOW_COPY_BYTES and self._call.run()
                else self._pause()
            )
        if not address:
            most = self._limits.memory_bytes
            raise Trapped(f"it has no room for a step in Limits.memory_bytes ({most:,})")
        if (size := mailbox[3]) == 1:
            return guest.PASSED
        if size > self._max_reply_bytes:
            raise oversized(size, self._max_reply_bytes)
        if address + size > self.regions.memory.size:
            raise Trapped("it gave a pointer outside its memory")
        return self._memory[address : address + size].tobytes()
