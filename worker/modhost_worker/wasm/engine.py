"""The one engine configuration, and the caps on each Store."""

import os

import wasmtime

from modhost_abi.limits import Limits
from modhost_worker.wasm import bindings

# QuickJS must reach its own, catchable, recursion limit before this one traps.
_WASM_STACK_BYTES = 8 << 20
_IMPORT_STACK_BYTES = 1 << 20  # Python imports run on the same stack, below the guest's frames.
_REPLY_SLACK_BYTES = 256 << 10

MAX_TABLES = 4
MAX_TABLE_ELEMENTS = 100_000
_MAX_INSTANCES = 128  # The CPython component is a few dozen core instances.

# Left on is what clang, zig and rustc emit by default: bulk memory, multi-value, reference types.
_UNNEEDED = (
    "gc_support",
    "shared_memory",
    "wasm_custom_page_sizes",
    "wasm_exceptions",
    "wasm_function_references",
    "wasm_gc",
    "wasm_memory64",
    "wasm_multi_memory",
    "wasm_relaxed_simd",
    "wasm_simd",
    "wasm_stack_switching",
    "wasm_tail_call",
    "wasm_threads",
    "wasm_wide_arithmetic",
)
# Guests have no SIMD to gain from these. Without them, a cache prepared on one x86-64 CPU with
# AVX2 serves every other, as an image built on one machine and run on another needs.
_NEWER_X86 = "apx avx_vnni avx512bitalg avx512dq avx512f avx512vbmi avx512vl avx512vnni"


def new_engine(*, parallel: bool = True) -> wasmtime.Engine:
    """`parallel` compiles on a pool of threads. The code is the same either way."""
    config = wasmtime.Config()
    for feature in _UNNEEDED:
        getattr(wasmtime.Config, feature).fset(config, False)
    if os.uname().machine == "x86_64":
        for extension in _NEWER_X86.split():
            config.cranelift_flag_set(f"has_{extension}", "false")
    config.epoch_interruption = True
    config.parallel_compilation = parallel
    config.memory_may_move = False  # `GuestMemory` keeps the address.
    config.native_unwind_info = False  # Only for native debuggers, and slow to deregister.
    bindings.use_regions(config)
    bindings.configure_async(config, _WASM_STACK_BYTES + _IMPORT_STACK_BYTES)
    config.max_wasm_stack = _WASM_STACK_BYTES
    return wasmtime.Engine(config)


def new_store(engine: wasmtime.Engine, limits: Limits, *, image_bytes: int = 0) -> wasmtime.Store:
    """A Store whose calls yield at each tick. Its memory may be `image_bytes` over the limit."""
    store = wasmtime.Store(engine)
    store.set_limits(
        memory_size=image_bytes + limits.memory_bytes,
        memories=1,
        tables=MAX_TABLES,
        table_elements=MAX_TABLE_ELEMENTS,
        instances=_MAX_INSTANCES,
    )
    bindings.yield_on_tick(store)
    return store


def max_reply_bytes(limits: Limits) -> int:
    """The most that one step may return: a value of full size, and the messages around it."""
    return limits.message_bytes + _REPLY_SLACK_BYTES
