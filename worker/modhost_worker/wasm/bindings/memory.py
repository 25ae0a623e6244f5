"""Reads and writes a guest's linear memory in place."""

from collections.abc import Callable
from ctypes import byref, c_char, c_void_p
from functools import partial
from typing import Any

import wasmtime

from modhost_worker.wasm.bindings import capi
from modhost_worker.wasm.sandbox import Trapped

_AddressSpace = c_char * (1 << 32)


class GuestMemory:
    """Bounds-checked access to a linear memory, valid until its Store closes.

    The engine never moves a memory and none can shrink, so wasmtime is asked for the size
    again only when an access lies past the last one seen.
    """

    def __init__(self, context: Any, raw: Any) -> None:
        self.size: Callable[[], int] = partial(capi.memory_size, context, byref(raw))
        self._known_size = 0
        base = capi.memory_base(context, byref(raw))
        self._bytes = memoryview(_AddressSpace.from_address(base)).cast("B")

    @classmethod
    def of(cls, store: wasmtime.Store, memory: wasmtime.Memory) -> "GuestMemory":
        return cls(capi.as_pointer(store._context()), memory._memory)

    def read(self, address: int, length: int) -> bytes:
        end = address + length
        if not 0 <= address <= end <= self._known_size:
            self.check(address, length)
        return self._bytes[address:end].tobytes()

    def write(self, address: int, data: bytes) -> None:
        end = address + len(data)
        if address < 0 or end > self._known_size:
            self.check(address, len(data))
        self._bytes[address:end] = data

    def check(self, address: int, length: int, what: str = "a pointer") -> None:
        self._known_size = size = self.size()
        if not 0 <= address <= address + length <= size:
            raise Trapped(
                f"it gave {what} outside its memory: {length:,} bytes at {address:#x}, "
                f"where memory ends at {size:#x}"
            )


def caller_memory(caller: int) -> GuestMemory:
    """The exported `memory` of the instance that called an import, for the length of that call."""
    item = capi.ffi.wasmtime_extern_t()
    found = capi.caller_export(c_void_p(caller), b"memory", capi.size(6), byref(item))
    if not found or item.kind != capi.ffi.WASMTIME_EXTERN_MEMORY.value:
        raise Trapped("it does not export its memory")
    return GuestMemory(c_void_p(capi.caller_context(caller)), item.of.memory)
