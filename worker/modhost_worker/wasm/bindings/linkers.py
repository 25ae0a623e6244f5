"""Imports that guests call, without the cost or the global state of wasmtime-py's own."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

import wasmtime
from wasmtime import component

from modhost_worker.wasm.bindings import capi

_RawCallback = ctypes.CFUNCTYPE(c_size_t, c_void_p, c_void_p, ctypes.POINTER(c_uint64), c_size_t)


def _describe(error: BaseException) -> bytes:
    return " ".join((str(error) or repr(error)).split()).encode(errors="replace")


class CoreLinker(wasmtime.Linker):
    """A linker with raw imports. It must outlive every Store that uses them.

    wasmtime-py's own imports park an exception in a global, where another Store may find it.
    Here whatever an import raises becomes a trap of its caller, with the same text.
    """

    def __init__(self, engine: wasmtime.Engine) -> None:
        super().__init__(engine)
        self._callbacks: list[object] = []

    def define_raw(
        self, module: str, name: str, signature: str, function: Callable[..., int | None]
    ) -> None:
        """`signature` is like "i32 i64 -> i32". The call is `function(caller, *unsigned)`."""
        parameters, results = (part.split() for part in signature.split("->"))
        slots = [
            (index * capi.RAW_WORDS, capi.MASKS[kind]) for index, kind in enumerate(parameters)
        ]

        def callback(_: int, caller: int, values: Any, _count: int) -> Any:
            try:
                result = function(caller, *[values[slot] & mask for slot, mask in slots])
                if results:
                    values[0] = result
            except BaseException as error:
                message = _describe(error)
                return capi.new_trap(message, len(message))
            return 0

        def types(kinds: Sequence[str]) -> list[wasmtime.ValType]:
            return [getattr(wasmtime.ValType, kind)() for kind in kinds]

        self._callbacks.append(raw := _RawCallback(callback))
        names = [item for text in (module, name) for item in (text.encode(), capi.size(len(text)))]
        with wasmtime.FuncType(types(parameters), types(results)) as function_type:
            if error := capi.define(self.ptr(), *names, function_type.ptr(), raw, None, None):
                raise capi.error_at(error)


class ComponentLinker(component.Linker):
    """The same for components, as far as WASI's clocks, random and empty lists need."""

    def __init__(self, engine: wasmtime.Engine) -> None:
        super().__init__(engine)
        self._callbacks: list[object] = []

    def define_raw(self, interface: str, functions: Mapping[str, Callable[..., Any]]) -> None:
        """Each takes u64s and returns an int (u64), bytes (list<u8>; empty, any list) or a pair
        (WASI's `datetime`)."""
        with self.root() as root, root.add_instance(interface) as instance:
            for name, function in functions.items():
                self._callbacks.append(raw := _component_callback(function))
                no_finalizer = ctypes.CFUNCTYPE(None, c_void_p)()
                if error := capi.ffi.wasmtime_component_linker_instance_add_func(
                    instance.ptr(), name.encode(), len(name), raw, None, no_finalizer
                ):
                    raise wasmtime.WasmtimeError._from_ptr(error)


def _component_callback(function: Callable[..., Any]) -> Any:
    def callback(*call: Any) -> Any:
        arguments, count, results = call[3:6]
        try:
            _lower(function(*[arguments[index].of.u64 for index in range(count)]), results[0])
        except BaseException as error:
            return capi.new_error(_describe(error))
        return 0

    return capi.ffi.wasmtime_component_func_callback_t(callback)


def _lower(result: int | bytes | tuple[int, int], out: Any) -> None:
    if isinstance(result, int):
        out.kind, out.of.u64 = capi.ffi.WASMTIME_COMPONENT_U64, result
    elif isinstance(result, bytes):
        items = bytearray(len(result) * capi.COMPONENT_VALUE_BYTES)  # A whole value for each byte.
        items[:: capi.COMPONENT_VALUE_BYTES] = bytes(capi.ffi.WASMTIME_COMPONENT_U8) * len(result)
        items[8 :: capi.COMPONENT_VALUE_BYTES] = result
        capi.ffi.wasmtime_component_vallist_new_uninit(byref(out.of.list), len(result))
        ctypes.memmove(out.of.list.data, bytes(items), len(items))
        out.kind = capi.ffi.WASMTIME_COMPONENT_LIST
    else:
        capi.ffi.wasmtime_component_valrecord_new_uninit(byref(out.of.record), 2)
        kinds = {
            b"seconds": capi.ffi.WASMTIME_COMPONENT_U64,
            b"nanoseconds": capi.ffi.WASMTIME_COMPONENT_U32,
        }
        for index, (name, kind) in enumerate(kinds.items()):
            field = out.of.record.data[index]
            field.name = capi.ffi.bytes_to_capi(name)
            field.val.kind, field.val.of.u64 = kind, result[index]
        out.kind = capi.ffi.WASMTIME_COMPONENT_RECORD
