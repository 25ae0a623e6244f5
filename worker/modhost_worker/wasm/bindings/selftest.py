"""Checks at each start that the installed wasmtime works as this package assumes."""

import wasmtime
from wasmtime import component

from modhost_worker.wasm.bindings import capi
from modhost_worker.wasm.bindings.calls import ComponentCall, CoreCall, instantiate, yield_on_tick
from modhost_worker.wasm.bindings.linkers import ComponentLinker, CoreLinker
from modhost_worker.wasm.bindings.memory import GuestMemory, caller_memory

_TEST_COMPONENT = """(component
  (import "host" (instance $host (export "tick" (func (result u64)))))
  (core func $tick (canon lower (func $host "tick")))
  (core module $guest
    (import "" "tick" (func $tick (result i64)))
    (func (export "wait")
      (if (i64.ne (call $tick) (i64.const 1)) (then unreachable))
      (loop)))
  (core instance $i (instantiate $guest (with "" (instance (export "tick" (func $tick))))))
  (func (export "wait") (canon lift (core func $i "wait"))))"""
_TEST_MODULE = """(module
  (import "host" "add" (func $add (param i32 i64) (result i64)))
  (memory (export "memory") 1)
  (func (export "add") (param i32 i64) (result i64) (call $add (local.get 0) (local.get 1))))"""


def self_test(engine: wasmtime.Engine) -> None:
    """Raise `BindingsError` unless calls, imports, memory and preemption work as assumed."""

    def tick() -> int:
        engine.increment_epoch()
        return 1

    def add(caller: int, address: int, number: int) -> int:
        return caller_memory(caller).read(address, 1)[0] + number

    try:
        with wasmtime.Store(engine) as store:
            yield_on_tick(store)
            core, outer = CoreLinker(engine), ComponentLinker(engine)
            core.define_raw("host", "add", "i32 i64 -> i64", add)
            outer.define_raw("host", {"tick": tick})
            exports = instantiate(store, core, wasmtime.Module(engine, _TEST_MODULE)).exports(store)
            GuestMemory.of(store, exports["memory"]).write(9, b"\x02")
            if CoreCall(store, exports["add"]).run(9, 1 << 40) != 2 + (1 << 40):
                raise ValueError("a core call gave the wrong result")
            instance = instantiate(store, outer, component.Component(engine, _TEST_COMPONENT))
            wait = ComponentCall(store, instance.get_func(store, "wait"))
            if wait.run():
                raise ValueError("a tick did not preempt a call")
            while not wait.run():
                pass
    except Exception as error:
        raise capi.BindingsError(f"its self-test failed: {error}") from error
