"""Runs compiled mods: one call of `modhost_step` for each step."""

import contextlib
import resource
from collections.abc import Generator
from typing import Any

import msgspec
import wasmtime
from msgspec import Raw, msgpack

from modhost_abi.limits import Limits
from modhost_abi.values import Value
from modhost_abi.wire.guest import MSGPACK, HooksMessage, HookSpec, Step, ThrowMessage
from modhost_abi.wire.kinds import LOAD
from modhost_worker.compiled.wasi import Process, Wasi
from modhost_worker.wasm import bindings
from modhost_worker.wasm.bindings import CoreCall, GuestMemory, Instantiation
from modhost_worker.wasm.engine import max_reply_bytes, new_store
from modhost_worker.wasm.sandbox import Sandbox, Trapped

STEP, RESERVE, INITIALIZE = "modhost_step", "modhost_reserve", "_initialize"
_SMALLEST_INPUT_BYTES = 4096
_NO_MESSAGES = msgpack.encode([])

_Slices = Generator[None, None, Any]  # Yields each time that the guest is preempted.


class Artifact(msgspec.Struct, array_like=True):
    """What `Prepared.binary` holds. `code` is native, so it may come only from `prepare`."""

    hooks: list[HookSpec] | None  # None if the mod sends its own table in its reply to LOAD.
    code: bytes


def _packed(value: Value) -> Raw:
    if value.packed is None:
        value.packed = msgpack.encode(value.data if value else None)
    return Raw(value.packed)


_pack_step = msgpack.Encoder(enc_hook=_packed).encode


class CompiledRuntime:
    def __init__(self, engine: wasmtime.Engine, limits: Limits) -> None:
        self._engine = engine
        self._limits = limits
        self._wasi = Wasi(engine)
        # wasmtime keeps each module's initial memory in a memfd, and the usual limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = max(soft, limits.worker_environments + 1024)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))

    def sandbox(self, binary: bytes = b"") -> Sandbox:
        store = new_store(self._engine, self._limits)
        return _CompiledSandbox(store, self._wasi, binary, max_reply_bytes(self._limits))


class _CompiledSandbox:
    """The first step is LOAD, which also instantiates, so the mod pays for its own size."""

    dialect = MSGPACK
    _memory: GuestMemory
    _step: CoreCall
    _reserve: CoreCall

    def __init__(self, store: wasmtime.Store, wasi: Wasi, binary: bytes, max_reply: int) -> None:
        self._store = store
        self._wasi = wasi
        self._process = Process()
        self._run = 0  # The one that the current step serves.
        self._binary = binary
        self._max_reply = max_reply
        self._input = self._capacity = 0
        self._work: _Slices | None = None  # A step that takes more than one uninterrupted call.

    def begin(self, step: Step | None = None) -> bytes | None:
        process = self._process
        self._wasi.enter(process)
        try:
            reply = self._resume() if step is None else self._begin(step)
        except Trapped as trap:
            raise process.output.explain(trap) if process.output else trap from None
        if process.output is None or reply is None:
            return reply
        output, process.output = process.output, None
        return output.before(reply, self._run)

    resume = begin

    def _begin(self, step: Step) -> bytes | None:
        self._run = step[1]
        if step[0] == LOAD:
            self._work = self._load(step)
            return self._resume()
        data = _pack_step(step)
        if len(data) > self._capacity:
            self._work = self._deliver(data)
            return self._resume()
        self._memory.write(self._input, data)
        span = self._step.begin(len(data))
        return None if span is None else self._reply(span)

    def _resume(self) -> bytes | None:
        if self._work is None:
            span = self._step.resume()
            return None if span is None else self._reply(span)
        try:
            return next(self._work)
        except StopIteration as finished:
            self._work = None
            reply: bytes = finished.value
            return reply

    def close(self) -> None:
        if self._work is not None:
            self._work.close()
        if self._capacity:
            self._step.close()
        self._store.close()

    def _reply(self, span: int) -> bytes:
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
        artifact = msgpack.decode(self._binary, type=Artifact)
        self._binary = b""
        yield from self._instantiate(artifact.code)
        program = {key: step[4].data.get(key) for key in ("name", "root", "options")}
        reply = yield from self._deliver(_pack_step((*step[:4], program)))
        try:
            messages = msgpack.decode(reply, type=list[Raw])
            if artifact.hooks is None:
                _check_registered(reply)
                return reply
        except (msgspec.DecodeError, RecursionError) as error:
            raise Trapped(
                f"its reply to LOAD is not a msgpack array of messages: {error}"
            ) from None
        return msgpack.encode([HooksMessage(Raw(msgpack.encode(artifact.hooks))), *messages])

    def _instantiate(self, code: bytes) -> _Slices:
        store = self._store
        try:
            module = wasmtime.Module.deserialize(store.engine, code)
        except wasmtime.WasmtimeError as error:
            raise Trapped(f"its code cannot be loaded: {bindings.root_cause(error)}") from None
        with module:
            instance = yield from _slices(Instantiation(store, self._wasi.linker, module))
        exports = instance.exports(store)
        self._memory = GuestMemory.of(store, exports["memory"])
        self._step = CoreCall(store, exports[STEP])
        self._reserve = CoreCall(store, exports[RESERVE])
        if INITIALIZE in exports:
            yield from _slices(CoreCall(store, exports[INITIALIZE]))


def _check_registered(reply: bytes) -> None:
    """A guard that forgot its table would load, and then hear nothing."""
    if not {HooksMessage, ThrowMessage} & set(map(type, MSGPACK.messages(reply))):
        raise Trapped('its manifest declares events, but its reply to LOAD has no "hooks" message')


def _slices(call: CoreCall | Instantiation, *arguments: int) -> _Slices:
    with contextlib.closing(call):
        result = call.begin(*arguments)
        while result is None:
            yield
            result = call.resume()
        return result
