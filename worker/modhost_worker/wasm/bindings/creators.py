"""Has wasmtime take every linear memory and stack from `regions`."""

import ctypes
from collections.abc import Callable
from typing import Any

import wasmtime

from modhost_worker.wasm.bindings import capi
from modhost_worker.wasm.regions import Region, wanted

_STACK_GUARD_BYTES = 1 << 16
_Finalizer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

_regions: dict[int, Region] = {}  # By address, until wasmtime has done with each.


def _new_memory(_: int, request: Any, out: Any) -> None:
    asked = request[0]
    region = Region(asked.reserved_size_in_bytes, asked.guard_size_in_bytes)
    try:
        region.grow(max(asked.minimum, wanted[-1].size if wanted else 0))
        if wanted:
            region.cover(wanted[-1].image.layers)
            wanted[-1].memory = region
    except OSError:
        region.close()
        raise
    _regions[region.address] = region
    out[0] = capi.ffi.wasmtime_linear_memory_t(region.address, _GET_MEMORY, _GROW, _FREE)


def _get_memory(address: int, size_out: Any, capacity_out: Any) -> int:
    region = _regions[address]
    size_out[0], capacity_out[0] = region.size, region.capacity
    return address


def _grow(address: int, size: int) -> None:
    _regions[address].grow(size)


def _new_stack(_: int, size: int, zeroed: bool, out: Any) -> None:
    region = Region(size, _STACK_GUARD_BYTES)
    try:
        region.grow(size)
    except OSError:
        region.close()
        raise
    if wanted:
        wanted[-1].stack = region
    _regions[region.address] = region
    out[0] = capi.ffi.wasmtime_stack_memory_t(region.address, _GET_STACK, _FREE)


def _get_stack(address: int, size_out: Any) -> int:
    size_out[0] = size = _regions[address].size
    return address + size


def _free(address: int, take: Callable[[int], Region] = _regions.pop) -> None:
    take(address).close()


def _fallible(function: Callable[..., None]) -> Callable[..., int]:
    """ctypes would print an exception, and let wasmtime go on with whatever was in its place."""

    def call(*arguments: Any) -> int:
        try:
            function(*arguments)
        except BaseException as error:
            failure: int = capi.new_error(f"no memory could be mapped: {error}".encode())
            return failure
        return 0

    return call


def _for_ever(callback: Any) -> Any:
    """A Store that is left open is freed as Python exits, after this module's names are gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return callback


_GET_MEMORY = _for_ever(capi.ffi.wasmtime_memory_get_callback_t(_get_memory))
_GROW = _for_ever(capi.ffi.wasmtime_memory_grow_callback_t(_fallible(_grow)))
_GET_STACK = _for_ever(capi.ffi.wasmtime_stack_memory_get_callback_t(_get_stack))
_FREE = _for_ever(_Finalizer(_free))
_NEW_MEMORY = capi.ffi.wasmtime_new_memory_callback_t(_fallible(_new_memory))
_NEW_STACK = capi.ffi.wasmtime_new_stack_memory_callback_t(_fallible(_new_stack))


def use_regions(config: wasmtime.Config) -> None:
    ffi = capi.ffi
    memories = ffi.wasmtime_memory_creator_t(None, _NEW_MEMORY, _Finalizer())
    stacks = ffi.wasmtime_stack_creator_t(None, _NEW_STACK, _Finalizer())
    ffi.wasmtime_config_host_memory_creator_set(config.ptr(), ctypes.byref(memories))
    ffi.wasmtime_config_host_stack_creator_set(config.ptr(), ctypes.byref(stacks))
    config.memory_init_cow = False  # It would map over memory that is not wasmtime's.
