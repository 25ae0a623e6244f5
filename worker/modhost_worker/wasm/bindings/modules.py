"""What wasmtime-py does for modules and their exports too slowly, or not to the bit."""

import ctypes
from ctypes import byref
from typing import Any

import wasmtime

from modhost_worker.wasm.bindings import capi


def deserialize(engine: wasmtime.Engine, code: memoryview) -> wasmtime.Module:
    """`code` must be writable. It is not copied, and other threads run meanwhile."""
    module = ctypes.POINTER(capi.ffi.wasmtime_module_t)()
    data = (ctypes.c_uint8 * len(code)).from_buffer(code)
    if error := capi.ffi.wasmtime_module_deserialize(engine.ptr(), data, len(code), byref(module)):
        raise wasmtime.WasmtimeError._from_ptr(error)
    return wasmtime.Module._from_ptr(module)


def export(store: wasmtime.Store, instance: wasmtime.Instance, name: str) -> Any:
    """One export, or None, without wrapping all the others."""
    item = _find(store, instance, name)
    return None if item is None else capi.wrap_extern(item)


def read_globals(store: wasmtime.Store, instance: wasmtime.Instance, names: list[str]) -> bytes:
    """The values of exported globals. A float keeps every bit, also of a NaN."""
    values = (capi.ffi.wasmtime_val_t * len(names))()
    for name, value in zip(names, values, strict=True):
        found = _find(store, instance, name).of.global_
        capi.ffi.wasmtime_global_get(store._context(), byref(found), byref(value))
    return bytes(values)


def write_globals(
    store: wasmtime.Store, instance: wasmtime.Instance, names: list[str], saved: bytes
) -> None:
    values = (capi.ffi.wasmtime_val_t * len(names)).from_buffer_copy(saved)
    for name, value in zip(names, values, strict=True):
        found = _find(store, instance, name).of.global_
        if error := capi.ffi.wasmtime_global_set(store._context(), byref(found), byref(value)):
            raise wasmtime.WasmtimeError._from_ptr(error)


def _find(store: wasmtime.Store, instance: wasmtime.Instance, name: str) -> Any:
    item, text = capi.ffi.wasmtime_extern_t(), ctypes.create_string_buffer(name.encode())
    found = capi.ffi.wasmtime_instance_export_get(
        store._context(), byref(instance._instance), text, len(text) - 1, byref(item)
    )
    return item if found else None
