"""Checks syntax, strips types and compiles JSX, with oxc in a sandbox of its own."""

import hashlib
import importlib.util
from bisect import bisect_left
from pathlib import Path

import wasmtime

from modhost_abi.limits import Limits
from modhost_worker.wasm.bindings import (
    CoreCall,
    CoreLinker,
    GuestMemory,
    caller_memory,
    instantiate,
)
from modhost_worker.wasm.cache import cached
from modhost_worker.wasm.engine import new_store
from modhost_worker.wasm.imports import WASI_P1, define_core_imports
from modhost_worker.wasm.sandbox import Trapped

_SHA256 = "c4710d5258585122a70f0b3ee3bc19d085742e6f94f48aa0b8057630ebaca745"

_TS, _TSX = 0x101, 0x102
_JS = 0x200  # The only mode that parses plain JavaScript. Its output turns `const` into `var`.
_OK, _UNCHANGED = 0, 1
_NAME = b"m"
_JSX_PRAGMA = "/** @jsxRuntime classic @jsx h @jsxFrag Fragment */"  # A file's own comes later.
_FOUND_JSX = "Unexpected JSX expression"
_STOP = "\n\x01{\x01"  # Invalid both in code and in the text of an element.

_BASE_MEMORY_BYTES = 16 << 20
_MEMORY_PER_SOURCE_BYTE = 400
_MAX_MEMORY_BYTES = 2 << 30


class CompileError(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class _Rejected(Exception):
    """The compiler's first complaint about the source."""


class Transform:
    def __init__(self, engine: wasmtime.Engine, limits: Limits) -> None:
        def build(path: Path) -> None:
            path.write_bytes(wasmtime.Module(engine, _read_wasm()).serialize())

        compiled = cached("typescript", [_SHA256.encode()], build)
        self._engine = engine
        self._module = wasmtime.Module.deserialize_file(engine, str(compiled))
        self._linker = _linker(engine)
        needed = _BASE_MEMORY_BYTES + _MEMORY_PER_SOURCE_BYTE * limits.file_bytes
        self._limits = Limits(memory_bytes=min(needed, _MAX_MEMORY_BYTES))

    def to_javascript(self, path: str, text: str) -> str:
        if path.endswith((".tsx", ".jsx")):
            return self._compile(_JSX_PRAGMA + text, _TSX)
        if path.endswith((".ts", ".mts", ".cts")):
            return self._compile(text, _TS)
        try:
            self._run(text, _JS)
        except _Rejected as rejection:
            if str(rejection) == _FOUND_JSX:
                return self._compile(_JSX_PRAGMA + text, _TSX)
            raise self._locate(text, _JS, str(rejection)) from None
        except Trapped:
            pass  # Only a check was lost: the engine parses the file for itself.
        return text

    def _compile(self, text: str, mode: int) -> str:
        try:
            return self._run(text, mode)
        except _Rejected as rejection:
            error = self._locate(text, mode, str(rejection))
            if mode == _TS and self._is_valid(text, _TSX):
                error = CompileError("JSX needs a file whose name ends in .tsx", error.line)
            raise error from None
        except Trapped:
            raise CompileError(
                "the compiler ran out of stack or memory; flatten the most deeply nested code"
            ) from None

    def _is_valid(self, text: str, mode: int) -> bool:
        try:
            self._run(text, mode)
        except (_Rejected, Trapped):
            return False
        return True

    def _locate(self, text: str, mode: int, complaint: str) -> CompileError:
        """The compiler names no line, so find the shortest start of the text that it fails on."""
        lines = text.split("\n")

        def fails(count: int) -> bool:
            try:
                self._run("\n".join(lines[:count]) + _STOP, mode)
            except (_Rejected, Trapped) as error:
                return str(error) == complaint
            return False

        line = bisect_left(range(len(lines)), True, lo=1, key=fails)
        shown = "".join(c if c.isprintable() else "?" for c in complaint[:200])
        last = text.rstrip().count("\n") + 1
        return CompileError(f"syntax error: {shown}", min(line, last))

    def _run(self, text: str, mode: int) -> str:
        source = text.encode()
        with new_store(self._engine, self._limits) as store:
            exports = instantiate(store, self._linker, self._module).exports(store)
            memory = GuestMemory.of(store, exports["memory"])

            def call(name: str, *arguments: int) -> int:
                return CoreCall(store, exports[f"qjst_{name}"]).run(*arguments)

            def read(what: str) -> str:
                return memory.read(call(f"{what}_ptr"), call(f"{what}_len")).decode(
                    errors="replace"
                )

            at = call("alloc", len(_NAME) + len(source))
            memory.write(at, _NAME + source)
            status = call("transform", at, len(_NAME), at + len(_NAME), len(source), mode)
            if status in (_OK, _UNCHANGED):
                return read("result") if status == _OK else text
            raise _Rejected(_first_complaint(read("error")))


def _first_complaint(error: str) -> str:
    complaints = (error.partition(f"{_NAME.decode()}: ")[2] or error).split("; ")
    return next((text for text in complaints if "`\x01`" not in text), complaints[0])


def _read_wasm() -> bytes:
    # Importing the package would start an engine of its own.
    spec = importlib.util.find_spec("quickjs_rs")
    path = Path(spec.origin).with_name("_transform.wasm") if spec and spec.origin else None
    if path is None or hashlib.sha256(wasm := path.read_bytes()).hexdigest() != _SHA256:
        raise RuntimeError("quickjs-rs is not the build that modhost expects; reinstall modhost")
    return wasm


def _linker(engine: wasmtime.Engine) -> CoreLinker:
    def no_environment(caller: int, *addresses: int) -> int:
        for address in addresses:
            caller_memory(caller).write(address, bytes(4))
        return 0

    def stop(*_: int) -> int:
        raise Trapped("the compiler gave up")

    linker = CoreLinker(engine)
    define_core_imports(linker)
    linker.define_raw(WASI_P1, "environ_sizes_get", "i32 i32 -> i32", no_environment)
    linker.define_raw(WASI_P1, "environ_get", "i32 i32 -> i32", lambda *_: 0)
    linker.define_raw(WASI_P1, "fd_write", "i32 i32 i32 i32 -> i32", stop)  # Only a panic writes.
    linker.define_raw(WASI_P1, "proc_exit", "i32 ->", stop)
    return linker
