import time

import pytest
import wasmtime

from modhost_abi.limits import Limits
from modhost_worker.wasm import bindings, imports
from modhost_worker.wasm.bindings import CoreCall, CoreLinker, GuestMemory
from modhost_worker.wasm.engine import new_engine, new_store
from modhost_worker.wasm.sandbox import Trapped

MODULE = """(module
  (import "host" "tick" (func $tick))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "count") (param i32) (result i32) (local i32)
    (loop (local.set 1 (i32.add (local.get 1) (i32.const 1)))
          (call $tick)
          (br_if 0 (i32.lt_u (local.get 1) (local.get 0))))
    (local.get 1))
  (func (export "grow") (param i32) (result i32) (memory.grow (local.get 0)))
  (func (export "random") (param i32 i32) (result i32) (call $random (local.get 0) (local.get 1)))
  (func (export "now") (result i64)
    (drop (call $clock (i32.const 1) (i64.const 0) (i32.const 0))) (i64.load (i32.const 0)))
  (func $deep (export "deep") (call $deep)))"""


@pytest.fixture(scope="module")
def engine():
    return new_engine()


@pytest.fixture
def store(engine):
    with new_store(engine, Limits(memory_bytes=4 << 16)) as store:
        yield store


@pytest.fixture
def linker(engine):
    linker = CoreLinker(engine)
    imports.define_core_imports(linker)
    return linker


def exports(store, linker, tick=None):
    linker.define_raw("host", "tick", "->", tick or (lambda _: store.engine.increment_epoch()))
    return bindings.instantiate(store, linker, wasmtime.Module(store.engine, MODULE)).exports(store)


def test_the_installed_wasmtime_passes_the_self_test(engine):
    bindings.self_test(engine)


def test_the_self_test_notices_that_calls_cannot_be_preempted():
    with pytest.raises(bindings.BindingsError, match="did not preempt"):
        bindings.self_test(wasmtime.Engine())


def test_each_tick_ends_a_slice(store, linker):
    count = CoreCall(store, exports(store, linker)["count"])
    assert [count.begin(3), count.resume(), count.resume()] == [None, None, 3]


def test_ticks_while_idle_do_not_cost_the_first_slice(engine, store, linker):
    count = CoreCall(store, exports(store, linker, lambda _: None)["count"])
    for _ in range(3):
        engine.increment_epoch()
        assert count.begin(10) == 10


def test_a_preempted_call_can_be_abandoned(store, linker):
    ticks = []

    def tick(_):
        ticks.append(store.engine.increment_epoch())

    count = CoreCall(store, exports(store, linker, tick)["count"])
    assert count.begin(100) is None
    count.close()
    count.close()
    assert len(ticks) == 1


@pytest.mark.parametrize("error", [ValueError("two\nlines"), KeyboardInterrupt("two lines")])
def test_what_an_import_raises_is_a_trap(store, linker, error):
    def tick(_):
        raise error

    with pytest.raises(Trapped, match=r"^two lines$"):
        CoreCall(store, exports(store, linker, tick)["count"]).run(1)


def test_endless_recursion_is_a_trap(store, linker):
    with pytest.raises(Trapped, match=r"^wasm trap: call stack exhausted$"):
        CoreCall(store, exports(store, linker)["deep"]).run()


def test_memory_is_capped_and_bounds_follow_its_growth(store, linker):
    found = exports(store, linker)
    memory, grow = GuestMemory.of(store, found["memory"]), CoreCall(store, found["grow"])
    for address, size in [(65_535, 2), (-1, 1), (4, -1), (2**32 - 1, 2**32 - 1)]:
        with pytest.raises(Trapped, match="outside its memory"):
            memory.read(address, size)
    assert grow.run(3) == 1
    assert grow.run(1) == 2**32 - 1
    memory.write(65_535, b"ab")
    assert memory.read(65_535, 2) == b"ab"


def test_guests_get_the_monotonic_clock_and_bounded_randomness(store, linker):
    found = exports(store, linker)
    assert time.monotonic_ns() <= CoreCall(store, found["now"]).run() <= time.monotonic_ns()
    random = CoreCall(store, found["random"])
    random.run(100, 32)
    assert GuestMemory.of(store, found["memory"]).read(100, 32) != bytes(32)
    with pytest.raises(Trapped, match="random bytes at once"):
        random.run(0, 5000)
