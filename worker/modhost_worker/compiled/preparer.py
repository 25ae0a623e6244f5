"""Checks and compiles a tenant's module. Runs in the helper process, and runs none of its code."""

from collections.abc import Iterator
from functools import partial

import msgspec
import wasmtime
from msgspec.structs import astuple

from modhost_abi.limits import Limits
from modhost_abi.wire.guest import HookSpec
from modhost_abi.wire.scan import Prepared, Problem, Scan, Source
from modhost_worker.compiled import declaration, state, wasi
from modhost_worker.compiled.declaration import Unfit
from modhost_worker.compiled.runtime import INITIALIZE, RESERVE, STEP, Artifact
from modhost_worker.wasm import binary, bindings, imports, patches
from modhost_worker.wasm.binary import WASM_PAGE_BYTES, read_leb128
from modhost_worker.wasm.engine import new_store
from modhost_worker.wasm.sandbox import Trapped

_MAGIC = b"\0asm"
_CUSTOM_SECTION = 0
_SECTION_NAME = b"modhost"
_MAX_SECTIONS = 4096
_MAX_EXTERNALS = 256  # The worker looks at each import and export, and cannot be preempted then.
_MAX_PROBLEMS = 20
_EXPORTS = {STEP: "i32 -> i64", RESERVE: "i32 -> i32", INITIALIZE: "->"}


class Preparer:
    def __init__(self, engine: wasmtime.Engine, limits: Limits) -> None:
        self.prepare = partial(prepare, engine, limits=limits)


def prepare(engine: wasmtime.Engine, source: Source, limits: Limits) -> Prepared:
    """Compile `source`, or say in the scan's problems why it cannot be a mod."""
    try:
        wasm = source.files[source.entry]
        _check_format(engine, wasm, limits)
        declared = declaration.read(_declaration_section(wasm), source.declared, limits)
        bare, data = binary.split_data(wasm)
        bare, names = state.expose(bare)
        with wasmtime.Module(engine, bare) as module:
            _check_module(engine, module, names or [], limits)
            code = memoryview(module.serialize())
        registers = not declared.hooks and source.declared.events
        hooks = None if registers else [HookSpec(*astuple(hook)) for hook in declared.hooks]
        artifact = Artifact(hooks, code, _initial_memory(wasm, data), names)
    except Unfit as error:
        reasons = error.args[:_MAX_PROBLEMS]
    except wasmtime.WasmtimeError as error:
        reasons = (f"it is not WebAssembly that this host runs: {bindings.root_cause(error)}",)
    else:
        packed = msgspec.msgpack.encode(artifact)
        return Prepared(declared.scan(source.entry, source.declared), source.entry, binary=packed)
    return Prepared(Scan(problems=[Problem(source.entry, 0, reason) for reason in reasons]))


def _check_format(engine: wasmtime.Engine, wasm: bytes, limits: Limits) -> None:
    if len(wasm) > limits.wasm_bytes:
        raise Unfit(f"it is {len(wasm):,} bytes; Limits.wasm_bytes is {limits.wasm_bytes:,}")
    if wasm.startswith(b"\x7fELF"):
        raise Unfit("it is native or precompiled code, which is never run; give the .wasm module")
    if not wasm.startswith(_MAGIC):
        raise Unfit("it is not a binary WebAssembly module; compile it for wasm32")
    if wasm[6:8] == b"\x01\0":
        raise Unfit("it is a component; build a core module, such as for wasm32-wasip1")
    wasmtime.Module.validate(engine, wasm)


def _declaration_section(wasm: bytes) -> bytes:
    """Join the `modhost` sections of a module that is known to be valid."""
    parts: list[bytes] = []
    for count, (kind, content) in enumerate(binary.sections(wasm), 1):
        if kind == binary.START:
            raise Unfit(f"it has a start function; export that as {INITIALIZE} instead")
        if count == _MAX_SECTIONS:
            raise Unfit(f"it has {_MAX_SECTIONS:,} sections or more")
        if kind == _CUSTOM_SECTION:
            length, name = read_leb128(content, 0)
            if content[name : name + length] == _SECTION_NAME:
                parts.append(content[name + length :])
    return b"\n".join(parts)


def _initial_memory(wasm: bytes, data: list[tuple[int, bytes]]) -> list[tuple[bytes, memoryview]]:
    try:
        memory = binary.flatten(binary.initial_memory_bytes(wasm), data)
    except ValueError as error:
        raise Unfit(f"it cannot be instantiated: {error}") from None
    return [(pages, memoryview(content)) for pages, content in patches.from_zeros(memory)]


def _check_module(
    engine: wasmtime.Engine, module: wasmtime.Module, added_exports: list[str], limits: Limits
) -> None:
    wanted, offered = module.imports, module.exports
    if len(wanted) + len(offered) - len(added_exports) > _MAX_EXTERNALS:
        raise Unfit(f"it has over {_MAX_EXTERNALS} imports and exports; export only the ABI's")
    # Its runtime would be started and stopped by `_start`, which is never called.
    names = {item.name for item in wanted} | {item.name for item in offered}
    if {"_start", "proc_exit"} <= names and INITIALIZE not in names:
        raise Unfit(
            "it is a WASI program with a main function; build it as a library, with "
            "-buildmode=c-shared in Go, -mexec-model=reactor in C, or as a cdylib in Rust"
        )
    if faults := [*_import_faults(wanted), *_export_faults(offered, limits)]:
        raise Unfit(*faults)
    # With no start function this runs nothing, and it finds tables that do not fit.
    with wasi.Wasi(engine).linker as linker, new_store(engine, limits) as store:
        try:
            bindings.instantiate(store, linker, module)
        except Trapped as error:
            raise Unfit(f"it cannot be instantiated: {error}") from None


def _import_faults(wanted: list[wasmtime.ImportType]) -> Iterator[str]:
    allowed = wasi.SIGNATURES
    for item in wanted:
        name = f"{item.module}.{item.name}"
        if item.module != imports.WASI_P1 or item.name not in allowed:
            yield (
                f"it imports {name!r:.100}; a mod may import only WASI preview 1 "
                f"({imports.WASI_P1}), and reaches all else through `$` calls"
            )
        elif _signature(item.type) != allowed[item.name]:
            yield f"its import {name} must be a function ({allowed[item.name]})"


def _export_faults(offered: list[wasmtime.ExportType], limits: Limits) -> Iterator[str]:
    types = {item.name: item.type for item in offered}
    for name, signature in _EXPORTS.items():
        if (name in types or name != INITIALIZE) and _signature(types.get(name)) != signature:
            yield f"it must export {name} as a function ({signature})"
    memory = types.get("memory")
    if not isinstance(memory, wasmtime.MemoryType):
        yield 'it must export its memory as "memory"'
    elif (size := memory.limits.min * WASM_PAGE_BYTES) > limits.memory_bytes:
        yield f"its memory starts at {size:,} bytes; Limits.memory_bytes is {limits.memory_bytes:,}"


def _signature(item: object) -> str | None:
    if not isinstance(item, wasmtime.FuncType):
        return None
    return " ".join(map(str, [*item.params, "->", *item.results]))
