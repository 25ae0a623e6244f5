"""Calls into a guest that give control back at each tick."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_uint64
from functools import partial
from typing import Any

import wasmtime
from wasmtime import component

from modhost_worker.wasm.bindings import capi
from modhost_worker.wasm.sandbox import Trapped

_KINDS = {"i32": 0, "i64": 1}


def configure_async(config: wasmtime.Config, stack_bytes: int) -> None:
    """Size the stack that a call runs on, and switch off the component model's own concurrency."""
    capi.ffi.wasmtime_config_async_stack_size_set(config.ptr(), stack_bytes)
    capi.ffi.wasmtime_config_wasm_component_model_async_set(config.ptr(), False)
    capi.ffi.wasmtime_config_concurrency_support_set(config.ptr(), False)


def yield_on_tick(store: wasmtime.Store) -> None:
    capi.yield_on_deadline(store._context(), c_uint64(1))


class _Preemptible:
    """Work in a Store that stops at each tick. Close it before its Store, and while it is
    preempted start nothing else there."""

    def __init__(self, store: wasmtime.Store) -> None:
        self._context = capi.as_pointer(store._context())
        # Without this, a tick that passed while the guest was idle would end its slice at once.
        self._renew_deadline = partial(capi.set_deadline, self._context, c_uint64.from_param(1))
        self._future: int | None = None
        faults = (c_uint64 * 2)()
        self._faults = capi.as_words(faults)
        self._trap_out, self._error_out = byref(faults), byref(faults, 8)

    def close(self) -> None:
        """Abandon the work if it is preempted. The Store must not be entered after that."""
        if self._future is not None:
            capi.delete_future(self._future)
            self._future = None

    def _trapped(self) -> Trapped:
        trap, error = self._faults
        self._faults[0] = self._faults[1] = 0
        pointer = ctypes.cast(trap, ctypes.POINTER(capi.ffi.wasm_trap_t))
        with wasmtime.Trap._from_ptr(pointer) if trap else capi.error_at(error) as fault:
            return Trapped(capi.root_cause(fault))


class _Instantiation(_Preemptible):
    def __init__(self, store: wasmtime.Store, linker: Any, code: Any) -> None:
        super().__init__(store)
        self._owners = linker, code
        head = linker.ptr(), self._context, code.ptr()
        self._wrap: Callable[[Any], Any]
        if isinstance(code, wasmtime.Module):
            self._raw, self._wrap = capi.ffi.wasmtime_instance_t(), wasmtime.Instance._from_raw
            start = partial(capi.instantiate, *head, byref(self._raw), self._trap_out)
        else:
            self._raw = capi.ffi.wasmtime_component_instance_t()
            self._wrap = component.Instance._from_raw
            start = partial(capi.instantiate_component, *head, byref(self._raw))
        self._start = partial(start, self._error_out)

    def run(self) -> Any:
        self._renew_deadline()
        self._future = self._start()
        while not capi.poll(self._future):
            pass
        self.close()
        if any(self._faults):
            raise self._trapped()
        return self._wrap(self._raw)


def instantiate(store: wasmtime.Store, linker: Any, code: Any) -> Any:
    """Instantiate our own module or component, to the end, and return the `Instance`."""
    return _Instantiation(store, linker, code).run()


class CoreCall(_Preemptible):
    """Calls a core function over i32 and i64 with at most one result. `begin` and `resume` give
    that result, unsigned (0 if there is none), or None while preempted."""

    def __init__(self, store: wasmtime.Store, function: wasmtime.Func) -> None:
        super().__init__(store)
        signature = function.type(store)
        parameters, results = signature.params, signature.results
        values = (c_uint64 * (capi.VALUE_WORDS * (len(parameters) + 1)))()
        self._values = capi.as_words(values)  # The result, then the arguments: kind and number.
        for index, kind in enumerate(parameters, 1):
            self._values[index * capi.VALUE_WORDS] = _KINDS[str(kind)]
        self._mask = capi.MASKS[str(results[0])] if results else 0
        self._start = partial(
            capi.call,
            self._context,
            byref(function._func),
            *(byref(values, capi.VALUE_WORDS * 8), capi.size(len(parameters))),
            *(byref(values), capi.size(len(results))),
            *(self._trap_out, self._error_out),
        )

    def begin(self, *arguments: int) -> int | None:
        """Arguments are unsigned. Those left out keep their last value."""
        values = self._values
        if (future := self._future) is None:
            slot = 1
            for argument in arguments:
                values[slot := slot + capi.VALUE_WORDS] = argument
            self._renew_deadline()
            future = self._start()
        if not capi.poll(future):
            self._future = future
            return None
        capi.delete_future(future)
        self._future = None
        if self._faults[0] or self._faults[1]:
            raise self._trapped()
        return values[1] & self._mask

    resume = begin

    def run(self, *arguments: int) -> int:
        """Call to the end. Only for code that is known to return."""
        result = self.begin(*arguments)
        while result is None:
            result = self.resume()
        return result


class ComponentCall(_Preemptible):
    """Calls a component's `func()`. `run` says whether it has ended; if not, call it again."""

    def __init__(self, store: wasmtime.Store, function: component.Func) -> None:
        super().__init__(store)
        nothing = None, capi.size(0)
        head = byref(function._func), self._context
        self._start = partial(capi.call_component, *head, *nothing, *nothing, self._error_out)

    def run(self) -> bool:
        if (future := self._future) is None:
            self._renew_deadline()
            future = self._future = self._start()
        if not capi.poll(future):
            return False
        capi.delete_future(future)
        self._future = None
        if self._faults[1]:
            raise self._trapped()
        return True


def oversized(size: int, max_bytes: int) -> Trapped:
    return Trapped(
        f"its reply is {size:,} bytes, and Limits.message_bytes allows {max_bytes:,} in one step"
    )
