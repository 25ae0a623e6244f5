"""Runs compiled mods: one call of `modhost_step` for each step."""

import contextlib
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import msgspec
import wasmtime
from msgspec import Raw, msgpack

from modhost_abi.limits import Limits
from modhost_abi.values import Value
from modhost_abi.wire.guest import MSGPACK, HooksMessage, HookSpec, Step, ThrowMessage
from modhost_abi.wire.kinds import LOAD
from modhost_abi.wire.large import Sliced
from modhost_worker.compiled.wasi import Wasi, WasiState
from modhost_worker.wasm import bindings
from modhost_worker.wasm.bindings import CoreCall, GuestMemory
from modhost_worker.wasm.engine import MAX_TABLE_ELEMENTS, MAX_TABLES, max_reply_bytes, new_store
from modhost_worker.wasm.regions import Image, Regions
from modhost_worker.wasm.sandbox import Code, Sandbox, Trapped

STEP, RESERVE, INITIALIZE = "modhost_step", "modhost_reserve", "_initialize"
_SMALLEST_INPUT_BYTES = 4096
_QUICK_CODE_BYTES = 2 << 20  # More than this is loaded and freed in a thread.
_TABLES_BYTES = MAX_TABLES * MAX_TABLE_ELEMENTS * 8
_NO_MESSAGES = msgpack.encode([])

_Slices = Generator[None, None, Any]  # Yields each time that the guest is preempted.
_Saved = tuple[bytes, int, int, WasiState]


class Artifact(msgspec.Struct, array_like=True):
    """What `Prepared.binary` holds. `code` is native, so it may come only from `prepare`."""

    hooks: list[HookSpec] | None  # None if the mod sends its own table in its reply to LOAD.
    code: memoryview
    patch: list[tuple[bytes, memoryview]]  # Its data, which `code` no longer has.
    globals: list[str] | None  # As `state.expose` gives them.


def _packed(value: Value) -> Any:
    if value.packed is None:
        value.packed = Raw(msgpack.encode(value.data if value else None))
    return value.packed


_pack_step = msgpack.Encoder(enc_hook=_packed).encode


class _CompiledSandbox:
    """The first step is LOAD, which also runs `_initialize`."""

    dialect = MSGPACK

    def __init__(
        self, code: "_CompiledCode", store: wasmtime.Store, regions: Regions, limits: Limits
    ) -> None:
        with regions:
            instance = bindings.instantiate(store, code.wasi.linker, code.module)
            # A Store gets its stack at its first call, which must be inside this block.
            bindings.instantiate(store, code.wasi.linker, code.one_call)
        export = partial(bindings.export, store, instance)
        self.regions = regions
        self._code = code
        self._store = store
        self._instance = instance
        self._memory = GuestMemory.of(store, export("memory"))
        self._step = CoreCall(store, export(STEP))
        self._reserve = CoreCall(store, export(RESERVE))
        self._wasi = code.wasi
        self._process = WasiState()
        self._run = 0  # The one that the current step serves.
        self._max_reply = code.max_reply
        self._memory_bytes = limits.memory_bytes
        self._input = self._capacity = 0
        self._work: _Slices | None = None  # A step that takes more than one uninterrupted call.

    @property
    def draws(self) -> int:
        return self._process.draws

    def save(self) -> _Saved:
        values = bindings.read_globals(self._store, self._instance, self._code.globals)
        return values, self._input, self._capacity, self._process

    def restore(self, saved: _Saved | None, opened_ns: int) -> None:
        if saved is not None:
            values, self._input, self._capacity, self._process = saved
            bindings.write_globals(self._store, self._instance, self._code.globals, values)

    def begin(self, step: Step | None = None) -> bytes | None:
        process = self._process
        self._wasi.enter(process)
        try:
            if step is None:
                reply = self._resume()
            elif step[0] == LOAD or len(data := _pack_step(step)) > self._capacity:
                self._run = step[1]
                self._work = self._load(step) if step[0] == LOAD else self._deliver(data)
                reply = self._resume()
            else:
                self._run = step[1]
                self._memory.write(self._input, data)
                reply = self._reply(self._step.begin(len(data)))
        except Trapped as trap:
            raise self._explained(trap) from None
        if process.output is None or reply is None:
            return reply
        output, process.output = process.output, None
        return output.before(reply, self._run)

    resume = begin

    def _explained(self, trap: Trapped) -> Trapped:
        # An allocator that fails often just traps, with no word of why.
        size, limit = self._memory.size(), self._memory_bytes
        if size > limit // 2:
            trap = Trapped(f"{trap}, with {size:,} bytes in use of Limits.memory_bytes ({limit:,})")
        return self._process.output.explain(trap) if self._process.output else trap

    def _resume(self) -> bytes | None:
        if self._work is None:
            return self._reply(self._step.resume())
        try:
            return next(self._work)
        except StopIteration as finished:
            self._work = None
            reply: bytes = finished.value
            return reply

    def close(self) -> None:
        if self._work is not None:
            self._work.close()
        self._step.close()
        self._store.close()

    def _reply(self, span: int | None) -> bytes | None:
        if span is None:
            return None
        size = span & 0xFFFF_FFFF
        if size > self._max_reply:
            raise bindings.oversized(size, self._max_reply)
        return self._memory.read(span >> 32, size) or _NO_MESSAGES

    def _deliver(self, data: bytes) -> _Slices:
        if len(data) > self._capacity:
            size = max(len(data) + len(data) // 4, _SMALLEST_INPUT_BYTES)
            address = yield from _slices(self._reserve, size)
            if not address:
                raise Trapped(f"it has no room for {size:,} bytes of input in Limits.memory_bytes")
            self._memory.check(address, size, "an input buffer")
            self._input, self._capacity = address, size
        self._memory.write(self._input, data)
        return self._reply((yield from _slices(self._step, len(data))))

    def _load(self, step: Step) -> _Slices:
        if (initialize := bindings.export(self._store, self._instance, INITIALIZE)) is not None:
            yield from _slices(CoreCall(self._store, initialize))
        program = {key: step[4].data.get(key) for key in ("name", "root", "options")}
        reply = yield from self._deliver(_pack_step((*step[:4], program)))
        try:
            messages = msgpack.decode(reply, type=list[Raw])
            if self._code.hooks is None:
                _check_registered(reply)
                return reply
        except (msgspec.DecodeError, RecursionError) as error:
            raise Trapped(
                f"its reply to LOAD is not a msgpack array of messages: {error}"
            ) from None
        return msgpack.encode([HooksMessage(Raw(msgpack.encode(self._code.hooks))), *messages])


class CompiledRuntime:
    dialect = MSGPACK
    keeps_forms = True

    def __init__(self, engine: wasmtime.Engine, limits: Limits) -> None:
        self.engine = engine
        self.limits = limits
        self.wasi = Wasi(engine)
        self.zeros = Image(0)
        self.one_call = wasmtime.Module(engine, "(module (func) (start 0))")

    def load(self, binary: bytearray) -> Sliced[Code]:
        artifact, patch = msgpack.decode(binary, type=Artifact), []
        for pages, content in artifact.patch:
            patch.append((pages, bytes(content)))
            yield
        outcome: list[wasmtime.Module | Exception] = []

        def deserialize() -> None:
            try:
                outcome.append(bindings.deserialize(self.engine, artifact.code))
            except Exception as error:
                outcome.append(error)

        _run_aside(deserialize, len(artifact.code))
        while not outcome:
            yield  # So its tenant is charged for the time.
        if isinstance(module := outcome[0], Exception):
            raise Trapped(f"its code cannot be loaded: {bindings.root_cause(module)}")
        code = _CompiledCode(self, module, artifact)
        code.patch = tuple(patch)
        return code


class _CompiledCode(Code):
    state_is_memory = False
    mappings = 3

    def __init__(self, runtime: CompiledRuntime, module: wasmtime.Module, artifact: Artifact):
        self.image = runtime.zeros
        self.parkable = artifact.globals is not None
        self.bytes = len(artifact.code)
        # A sandbox has a slot for each function, and may fill its tables.
        self.sandbox_bytes = (48 << 10) + self.bytes // 16 + (0 if self.parkable else _TABLES_BYTES)
        self.module = module
        self.hooks = artifact.hooks
        self.globals = artifact.globals or []
        self.wasi = runtime.wasi
        self.one_call = runtime.one_call
        self.max_reply = max_reply_bytes(runtime.limits)
        self._runtime = runtime

    def sandbox(
        self, image: Image | None = None, size: int = 0, limits: Limits | None = None
    ) -> Sandbox:
        limits = limits or self._runtime.limits
        store = new_store(self._runtime.engine, limits)
        try:
            return _CompiledSandbox(self, store, Regions(image or self.image, size), limits)
        except BaseException:
            store.close()
            raise

    def close(self) -> None:
        _run_aside(self.module.close, self.bytes)


def _check_registered(reply: bytes) -> None:
    """A guard that forgot its table would load, and then hear nothing."""
    if not {HooksMessage, ThrowMessage} & set(map(type, MSGPACK.messages(reply))):
        raise Trapped('its manifest declares events, but its reply to LOAD has no "hooks" message')


def _run_aside(work: Callable[[], None], code_bytes: int) -> None:
    if code_bytes > _QUICK_CODE_BYTES:
        threading.Thread(target=work, name="module", daemon=True).start()
    else:
        work()


def _slices(call: CoreCall, *arguments: int) -> _Slices:
    with contextlib.closing(call):
        result = call.begin(*arguments)
        while result is None:
            yield
            result = call.resume()
        return result
