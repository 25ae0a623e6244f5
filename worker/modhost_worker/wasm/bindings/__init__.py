"""Preemptible calls, raw imports and guest memory: all that needs wasmtime-py's private parts."""

from modhost_worker.wasm.bindings.calls import (
    ComponentCall,
    CoreCall,
    configure_async,
    instantiate,
    oversized,
    yield_on_tick,
)
from modhost_worker.wasm.bindings.capi import BindingsError, root_cause
from modhost_worker.wasm.bindings.creators import use_regions
from modhost_worker.wasm.bindings.linkers import ComponentLinker, CoreLinker
from modhost_worker.wasm.bindings.memory import GuestMemory, caller_memory
from modhost_worker.wasm.bindings.modules import deserialize, export, read_globals, write_globals
from modhost_worker.wasm.bindings.selftest import self_test

__all__ = [
    "BindingsError",
    "ComponentCall",
    "ComponentLinker",
    "CoreCall",
    "CoreLinker",
    "GuestMemory",
    "caller_memory",
    "configure_async",
    "deserialize",
    "export",
    "instantiate",
    "oversized",
    "read_globals",
    "root_cause",
    "self_test",
    "use_regions",
    "write_globals",
    "yield_on_tick",
]
