"""The functions of wasmtime's public C API that wasmtime-py binds but does not expose.

Calls are made without `argtypes`, on arguments converted once, as conversion is most of the cost.
"""

import ctypes
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from typing import Any

import wasmtime


class BindingsError(Exception):
    """The installed wasmtime does not work the way this package expects."""


def _bind(library: ctypes.CDLL, name: str, result: Any = None, *parameters: Any) -> Any:
    function = library[f"wasmtime_{name}"]
    function.restype = result
    if parameters:
        function.argtypes = parameters
    return function


ffi: Any = wasmtime._ffi
wrap_extern: Any = wasmtime._extern.wrap_extern
_held = ctypes.PyDLL(str(ffi.filename))  # Keeps the GIL, which is cheaper for a short call.
set_deadline = _bind(_held, "context_set_epoch_deadline")
yield_on_deadline = _bind(_held, "context_epoch_deadline_async_yield_and_update")
call = _bind(_held, "func_call_async", c_void_p)
call_component = _bind(_held, "component_func_call_async", c_void_p)
instantiate = _bind(_held, "linker_instantiate_async", c_void_p)
instantiate_component = _bind(_held, "component_linker_instantiate_async", c_void_p)
delete_future = _bind(_held, "call_future_delete", None, c_void_p)
memory_base = _bind(_held, "memory_data", c_void_p)
memory_size = _bind(_held, "memory_data_size", c_size_t)
caller_context = _bind(_held, "caller_context", c_void_p, c_void_p)
caller_export = _bind(_held, "caller_export_get", c_bool)
new_trap = _bind(_held, "trap_new", c_void_p, c_char_p, c_size_t)
new_error = _bind(_held, "error_new", c_void_p, c_char_p)
define = _bind(_held, "linker_define_func_unchecked", c_void_p)
# Guest code runs here. The ticker thread needs the GIL to end the slice.
poll = _bind(ffi.dll, "call_future_poll", c_bool, c_void_p)
VALUE_WORDS = ctypes.sizeof(ffi.wasmtime_val_t) // 8
RAW_WORDS = ctypes.sizeof(ffi.wasmtime_val_raw_t) // 8
COMPONENT_VALUE_BYTES = ctypes.sizeof(ffi.wasmtime_component_val_t)

size = c_size_t.from_param
MASKS = {"i32": 2**32 - 1, "i64": 2**64 - 1}


def as_pointer(pointer: Any) -> Any:
    return c_void_p.from_param(ctypes.cast(pointer, c_void_p).value)


def as_words(buffer: Any) -> memoryview:
    return memoryview(buffer).cast("B").cast("Q")


def error_at(address: int) -> wasmtime.WasmtimeError:
    pointer = ctypes.cast(address, ctypes.POINTER(ffi.wasmtime_error_t))
    return wasmtime.WasmtimeError._from_ptr(pointer)


def root_cause(error: Exception) -> str:
    """The one line of a wasmtime error that says what went wrong."""
    causes = str(error).rpartition("Caused by:\n")[2].strip().partition("\n\n")[0]
    last = causes.rpartition("\n")[2].strip()
    number, _, rest = last.partition(": ")
    return (rest if number.isdigit() else last)[:300]
