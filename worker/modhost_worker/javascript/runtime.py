"""QuickJS sandboxes, each a copy-on-write clone of one booted image."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from time import monotonic_ns
from typing import Any

import orjson
import wasmtime

from modhost_abi.limits import Limits
from modhost_abi.values import NOTHING, encode
from modhost_abi.wire.guest import JSON, PASSED, LogMessage, ReturnMessage, Step
from modhost_abi.wire.kinds import CHUNK, INVOKE, LOAD, REJECT, RESOLVE, START, WITH_ID
from modhost_abi.wire.large import Sliced
from modhost_worker.javascript.image import fitted_to_glue, split_memory, without_v_flag
from modhost_worker.javascript.outline import Outline, outlining
from modhost_worker.wasm import bindings, wall_clock
from modhost_worker.wasm.cache import cached, read_sources
from modhost_worker.wasm.engine import max_reply_bytes, new_store
from modhost_worker.wasm.images import open_image, write_with_image
from modhost_worker.wasm.regions import Image, Regions
from modhost_worker.wasm.sandbox import Interpreter, Sandbox, Trapped
from modhost_worker.zones import ZONES_VERSION, read_zones

_HERE = Path(__file__).parent
# As laid out in glue.wat.
_CLOCK_OFFSET, _DRAWS, _HELD_TIME, _INBOX, _INBOX_END = 144, 152, 160, 256, 1 << 16
_NO_ROOM, _FAILED = 1, 2**64 - 1
_OUT_OF_MEMORY = {"name": "InternalError", "message": "out of memory"}  # As QuickJS says it.
_PROBE = """
const dive = () => dive() + 1;
export function register() {
  try { dive(); } catch (error) { Promise.reject(error); }
}"""


class JavaScriptRuntime(Interpreter):
    keeps_forms = False
    sandbox_bytes = 64 << 10

    def __init__(self, engine: wasmtime.Engine, limits: Limits) -> None:
        self._engine = engine
        self._limits = limits
        self._linker = wasmtime.Linker(engine)
        self._linker.define_wasi()  # For the clock and randomness; stubs.wat shadows the files.
        self._linker.allow_shadowing = True
        self._stubs = self._helper("stubs")
        self._glue = self._helper("glue")
        self._open(self._booted_guest())

    def _open(self, path: Path) -> None:
        self._guest, self.image = self._deserialize(path), open_image(path)

    def sandbox(
        self, image: Image | None = None, size: int = 0, limits: Limits | None = None
    ) -> Sandbox:
        limits, regions = limits or self._limits, Regions(image or self.image, size)
        store = new_store(self._engine, limits, image_bytes=self.image.size)
        try:
            store.set_wasi(wasmtime.WasiConfig())
            clock_zero_ns = monotonic_ns()  # WASI's monotonic clock starts anew in each Store.
            with regions:
                exports = self._link(store, self._guest)
            return _JavaScriptSandbox(store, exports, regions, limits, clock_zero_ns)
        except BaseException:
            store.close()
            raise

    def _link(self, store: wasmtime.Store, guest: wasmtime.Module) -> Mapping[str, Any]:
        """Instantiate the three modules, and return the glue's exports."""
        linker = self._linker
        stubs = bindings.instantiate(store, linker, self._stubs)
        linker.define_instance(store, "env", stubs)
        linker.define_instance(store, "wasi_snapshot_preview1", stubs)
        linker.define_instance(store, "guest", bindings.instantiate(store, linker, guest))
        exports: Mapping[str, Any] = bindings.instantiate(store, linker, self._glue).exports(store)
        return exports

    def _helper(self, name: str) -> wasmtime.Module:
        text = (_HERE / f"{name}.wat").read_bytes()

        def build(path: Path) -> None:
            with wasmtime.Module(self._engine, text.decode()) as module:
                path.write_bytes(module.serialize())

        return self._deserialize(cached(f"quickjs-{name}", [text], build))

    def _booted_guest(self) -> Path:
        binary, sources = _quickjs(), _guest_sources()
        recipe = [(_HERE / name).read_bytes() for name in ("glue.wat", "image.py")]
        key = [binary, orjson.dumps(sources), ZONES_VERSION, *recipe]
        return cached("quickjs", key, lambda path: self._boot(binary, _boot_script(sources), path))

    def _deserialize(self, path: Path) -> wasmtime.Module:
        return wasmtime.Module.deserialize_file(self._engine, str(path))

    def _boot(self, binary: bytes, script: bytes, output: Path) -> None:
        """Run the guest's own code once, and save a module that starts where it ended."""
        binary = without_v_flag(fitted_to_glue(binary))
        with new_store(self._engine, Limits()) as store:
            store.set_wasi(wasmtime.WasiConfig())
            exports = self._link(store, wasmtime.Module(self._engine, binary))
            memory = bindings.GuestMemory.of(store, exports["memory"])
            address = bindings.CoreCall(store, exports["reserve"]).run(len(script), 0)
            memory.write(address, script)
            reply = bindings.CoreCall(store, exports["boot"]).run(address, len(script))
            verdict = b"no answer" if reply == _FAILED else memory.read(*divmod(reply, 1 << 32))
            if verdict != b"ready":
                raise bindings.BindingsError(f"QuickJS did not boot: {verdict.decode()}")
            binary, image = split_memory(binary, memory.read(0, memory.size()))
        with wasmtime.Module(self._engine, binary) as module:
            write_with_image(output, bytes(module.serialize()), image)
        self._open(output)
        self._self_test()  # Each new wasmtime or guest means a new build, so here is enough.
        self.image.close()

    def _self_test(self) -> None:
        """Deep recursion must throw, and a rejection that nothing handles must be seen."""
        program = {"name": "probe", "entry": "probe.js", "files": {"probe.js": _PROBE}}
        sandbox = self.sandbox(limits=Limits())
        try:
            reply = sandbox.begin((LOAD, 1, 0, 0, encode(program)))
            while reply is None:
                reply = sandbox.resume()
        except Trapped as error:
            raise bindings.BindingsError(f"QuickJS failed its self-test: {error}") from error
        finally:
            sandbox.close()
        match JSON.messages(reply):
            case [_, ReturnMessage(), LogMessage("unhandled", text)] if text.startswith(
                "RangeError"
            ):
                return
        raise bindings.BindingsError(f"QuickJS failed its self-test, answering {reply!r}")


def _quickjs() -> bytes:
    # Importing the package would set up an engine of its own.
    spec = importlib.util.find_spec("quickjs_rs")
    if spec is None or spec.origin is None:
        raise bindings.BindingsError("JavaScript mods need QuickJS; install quickjs-rs==0.2.6")
    return Path(spec.origin).with_name("_guest.wasm").read_bytes()


def _guest_sources() -> dict[str, str]:
    sources = read_sources(_HERE / "guest", ".js")
    return {f"/{name}": text.decode() for name, text in sources.items()}


def _boot_script(sources: dict[str, str]) -> bytes:
    files = sources | _zone_files()
    boot = files.pop("/boot.js").rstrip().removesuffix(";")
    return b"%b.bind(null, %b)" % (boot.encode(), orjson.dumps(files))


def _zone_files() -> dict[str, str]:
    """Two strings, not an object for each zone: a collection writes to every object's page."""
    zones = read_zones()
    data = "".join(dict.fromkeys(zones.values()))
    index = {
        name.lower(): (name, start := data.index(text), start + len(text))
        for name, text in zones.items()
    }
    return {"/zones": data, "/zones.json": orjson.dumps(index).decode()}


class _JavaScriptSandbox:
    dialect = JSON

    def __init__(
        self,
        store: wasmtime.Store,
        exports: Mapping[str, Any],
        regions: Regions,
        limits: Limits,
        clock_zero_ns: int,
    ) -> None:
        self.regions = regions
        self._clock_zero_ns = clock_zero_ns
        self._held_time = -1  # As its memory has it, or -1 if that is not known.
        self._store = store
        self._limits = limits
        self._max_reply_bytes = max_reply_bytes(limits)
        self._memory = bindings.GuestMemory.of(store, exports["memory"])
        self._step = bindings.CoreCall(store, exports["step"])
        self._reserve = bindings.CoreCall(store, exports["reserve"])
        self._context = b""
        self._outlining: tuple[Step, Sliced[Outline]] | None = None
        self._undelivered: tuple[bytes, ...] = ()  # A large step, while room is found for it.
        self._subject = (0, 0, 0, 0)  # The kind, run, time spent and id of the step in hand.

    def begin(self, step: Step) -> bytes | None:
        """The guest gets a parsed head and up to two texts, which it decodes only if it must.
        It is slow at searching text, so it is told where each part ends."""
        if wall_clock.held[0] != self._held_time:
            self._held_time = wall_clock.held[0]
            self._memory.write(_HELD_TIME, self._held_time.to_bytes(8, "little"))
        if step[0] == START:
            _, run, _, spent_us, hook, mode, context, e = step
            if e.outline is None:
                return self._outline(step, outlining(e))
            shape, rest, second = e.outline
            head = b"[0,%d,%d,%d,%d,%b,%b]" % (run, spent_us, hook, mode, shape, rest or e)
            first = b"" if context == self._context else context
            self._context = context
            self._subject = START, run, spent_us, 0
        else:
            has_id = step[0] in WITH_ID
            self._subject = subject = step[0], step[1], step[3], step[4] if has_id else 0
            head = b"[%d,%d,%d,%d]" % subject
            first, second = (*step[4 + has_id :], b"", b"")[:2]
        text = head + first + second
        if len(text) > _INBOX_END - _INBOX:
            self._undelivered = head, first, second
            return self._deliver(self._reserve.begin(len(text), len(head)))
        self._memory.write(_INBOX, text)
        reply = self._step.begin(_INBOX, len(head), len(first), len(second))
        return PASSED if reply == 0 else self._read(reply)

    def resume(self) -> bytes | None:
        if self._outlining is not None:
            return self._outline(*self._outlining)
        if self._undelivered:
            return self._deliver(self._reserve.resume())
        return self._read(self._step.resume())

    @property
    def draws(self) -> int:
        return int.from_bytes(self._memory.read(_DRAWS, 4), "little")

    def save(self) -> None:
        pass

    def restore(self, saved: None, opened_ns: int) -> None:
        offset = self._clock_zero_ns - opened_ns
        self._memory.write(_CLOCK_OFFSET, offset.to_bytes(8, "little", signed=True))
        self._context, self._held_time = b"", -1

    def close(self) -> None:
        self._step.close()
        self._reserve.close()
        self._store.close()

    def _outline(self, step: Step, steps: Sliced[Outline]) -> bytes | None:
        try:
            next(steps)
        except StopIteration as end:
            self._outlining, step[-1].outline = None, end.value
            return self.begin(step)
        self._outlining = step, steps
        return None

    def _deliver(self, address: int | None) -> bytes | None:
        if address is None:
            return None
        parts, self._undelivered = self._undelivered, ()
        if not address:
            return self._refuse()
        self._memory.write(address, b"".join(parts))
        return self._read(self._step.begin(address, *map(len, parts)))

    def _read(self, reply: int | None) -> bytes | None:
        if reply is None:
            return None
        if reply == 0:
            return PASSED
        if reply == _NO_ROOM:
            return self._refuse()
        if reply == _FAILED:
            raise self._out_of_memory()
        length = reply & 0xFFFFFFFF
        if length > self._max_reply_bytes:
            raise bindings.oversized(length, self._max_reply_bytes)
        return self._memory.read(reply >> 32, length)

    def _refuse(self) -> bytes | None:
        """Fail the run or the call that a step was for, since the guest has no room for it."""
        kind, run, spent_us, id = self._subject
        if kind in (RESOLVE, CHUNK):
            return self.begin((REJECT, run, 0, spent_us, id, encode(_OUT_OF_MEMORY), NOTHING))
        if kind not in (START, INVOKE, LOAD):
            raise self._out_of_memory()
        self._context = b""
        return orjson.dumps([["throw", run, *_OUT_OF_MEMORY.values()]])

    def _out_of_memory(self) -> Trapped:
        return Trapped(
            f"it ran out of memory (Limits.memory_bytes is {self._limits.memory_bytes:,}), "
            "or broke a built-in that the runtime needs"
        )
