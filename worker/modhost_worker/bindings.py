"""Preemptible calls, raw imports and guest memory: all that needs wasmtime-py's private parts.

The functions used here are wasmtime's public C API, which wasmtime-py binds but does not expose.
Calls are made without `argtypes`, on arguments converted once, as conversion is most of the cost.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_bool, c_char, c_char_p, c_size_t, c_uint8, c_uint64, c_void_p
from functools import partial
from typing import Any

import wasmtime
from wasmtime import component

from modhost_worker.sandbox import Trapped


class BindingsError(Exception):
    """The installed wasmtime does not work the way this module expects."""


def _changed(error: Exception) -> BindingsError:
    return BindingsError(
        f"the installed wasmtime does not work as modhost expects ({error}); "
        "upgrade modhost, or install wasmtime 51"
    )


def _bind(library: ctypes.CDLL, name: str, result: Any = None, *parameters: Any) -> Any:
    function = library[f"wasmtime_{name}"]
    function.restype = result
    if parameters:
        function.argtypes = parameters
    return function


try:
    _ffi: Any = wasmtime._ffi
    _held = ctypes.PyDLL(str(_ffi.filename))  # Keeps the GIL, which is cheaper for a short call.
    _set_deadline = _bind(_held, "context_set_epoch_deadline")
    _yield_on_deadline = _bind(_held, "context_epoch_deadline_async_yield_and_update")
    _call = _bind(_held, "func_call_async", c_void_p)
    _call_component = _bind(_held, "component_func_call_async", c_void_p)
    _instantiate = _bind(_held, "linker_instantiate_async", c_void_p)
    _instantiate_component = _bind(_held, "component_linker_instantiate_async", c_void_p)
    _delete_future = _bind(_held, "call_future_delete", None, c_void_p)
    _delete_value = _bind(_held, "component_val_delete")
    _memory_base = _bind(_held, "memory_data", c_void_p)
    _memory_size = _bind(_held, "memory_data_size", c_size_t)
    _caller_context = _bind(_held, "caller_context", c_void_p, c_void_p)
    _caller_export = _bind(_held, "caller_export_get", c_bool)
    _new_trap = _bind(_held, "trap_new", c_void_p, c_char_p, c_size_t)
    _new_error = _bind(_held, "error_new", c_void_p, c_char_p)
    _define = _bind(_held, "linker_define_func_unchecked", c_void_p)
    # Guest code runs here. The ticker thread needs the GIL to end the slice.
    _poll = _bind(_ffi.dll, "call_future_poll", c_bool, c_void_p)
    _VALUE_WORDS = ctypes.sizeof(_ffi.wasmtime_val_t) // 8
    _RAW_WORDS = ctypes.sizeof(_ffi.wasmtime_val_raw_t) // 8
    _COMPONENT_VALUE_BYTES = ctypes.sizeof(_ffi.wasmtime_component_val_t)
except AttributeError as error:
    raise _changed(error) from error

_size = c_size_t.from_param
_KINDS = {"i32": 0, "i64": 1}
_MASKS = {"i32": 2**32 - 1, "i64": 2**64 - 1}
_AddressSpace = c_char * (1 << 32)
_RawCallback = ctypes.CFUNCTYPE(c_size_t, c_void_p, c_void_p, ctypes.POINTER(c_uint64), c_size_t)


class _String(ctypes.Structure):
    """A component value that holds a string. `data` keeps the bytes assigned to it alive."""

    _fields_ = (("kind", c_uint8), ("size", c_size_t), ("data", c_char_p))


def _pointer(pointer: Any) -> Any:
    return c_void_p.from_param(ctypes.cast(pointer, c_void_p).value)


def _words(buffer: Any) -> memoryview:
    return memoryview(buffer).cast("B").cast("Q")


def _error_at(address: int) -> wasmtime.WasmtimeError:
    pointer = ctypes.cast(address, ctypes.POINTER(_ffi.wasmtime_error_t))
    return wasmtime.WasmtimeError._from_ptr(pointer)


def root_cause(error: Exception) -> str:
    """The one line of a wasmtime error that says what went wrong."""
    causes = str(error).rpartition("Caused by:\n")[2].strip().partition("\n\n")[0]
    last = causes.rpartition("\n")[2].strip()
    number, _, rest = last.partition(": ")
    return (rest if number.isdigit() else last)[:300]


def configure_async(config: wasmtime.Config, stack_bytes: int) -> None:
    """Size the stack that a call runs on, and switch off the component model's own concurrency."""
    _ffi.wasmtime_config_async_stack_size_set(config.ptr(), stack_bytes)
    _ffi.wasmtime_config_wasm_component_model_async_set(config.ptr(), False)
    _ffi.wasmtime_config_concurrency_support_set(config.ptr(), False)


def yield_on_tick(store: wasmtime.Store) -> None:
    _yield_on_deadline(store._context(), c_uint64(1))


class _Preemptible:
    """Work in a Store that stops at each tick. Close it before its Store, and while it is
    preempted start nothing else there."""

    def __init__(self, store: wasmtime.Store) -> None:
        self._context = _pointer(store._context())
        # Without this, a tick that passed while the guest was idle would end its slice at once.
        self._renew_deadline = partial(_set_deadline, self._context, c_uint64.from_param(1))
        self._future: int | None = None
        faults = (c_uint64 * 2)()
        self._faults = _words(faults)
        self._trap_out, self._error_out = byref(faults), byref(faults, 8)

    def close(self) -> None:
        """Abandon the work if it is preempted. The Store must not be entered after that."""
        if self._future is not None:
            _delete_future(self._future)
            self._future = None

    def _trapped(self) -> Trapped:
        trap, error = self._faults
        self._faults[0] = self._faults[1] = 0
        pointer = ctypes.cast(trap, ctypes.POINTER(_ffi.wasm_trap_t))
        with wasmtime.Trap._from_ptr(pointer) if trap else _error_at(error) as fault:
            return Trapped(root_cause(fault))


class Instantiation(_Preemptible):
    """Instantiates a module or a component. `begin` and `resume` give None while preempted."""

    def __init__(self, store: wasmtime.Store, linker: Any, code: Any) -> None:
        super().__init__(store)
        self._owners = linker, code
        head = linker.ptr(), self._context, code.ptr()
        self._wrap: Callable[[Any], Any]
        if isinstance(code, wasmtime.Module):
            self._raw, self._wrap = _ffi.wasmtime_instance_t(), wasmtime.Instance._from_raw
            start = partial(_instantiate, *head, byref(self._raw), self._trap_out)
        else:
            self._raw = _ffi.wasmtime_component_instance_t()
            self._wrap = component.Instance._from_raw
            start = partial(_instantiate_component, *head, byref(self._raw))
        self._start = partial(start, self._error_out)

    def begin(self) -> Any:
        self._renew_deadline()
        self._future = self._start()
        return self.resume()

    def resume(self) -> Any:
        if not _poll(self._future):
            return None
        self.close()
        if any(self._faults):
            raise self._trapped()
        return self._wrap(self._raw)


def instantiate(store: wasmtime.Store, linker: Any, code: Any) -> Any:
    """Instantiate our own module or component, to the end, and return the `Instance`."""
    work = Instantiation(store, linker, code)
    instance = work.begin()
    while instance is None:
        instance = work.resume()
    return instance


class CoreCall(_Preemptible):
    """Calls a core function over i32 and i64 with at most one result. `begin` and `resume` give
    that result, unsigned (0 if there is none), or None while preempted."""

    def __init__(self, store: wasmtime.Store, function: wasmtime.Func) -> None:
        super().__init__(store)
        signature = function.type(store)
        parameters, results = signature.params, signature.results
        values = (c_uint64 * (_VALUE_WORDS * (len(parameters) + 1)))()
        self._values = _words(
            values
        )  # The result, then the arguments; each is a kind and a number.
        for index, kind in enumerate(parameters, 1):
            self._values[index * _VALUE_WORDS] = _KINDS[str(kind)]
        self._mask = _MASKS[str(results[0])] if results else 0
        self._start = partial(
            _call,
            self._context,
            byref(function._func),
            *(byref(values, _VALUE_WORDS * 8), _size(len(parameters))),
            *(byref(values), _size(len(results))),
            *(self._trap_out, self._error_out),
        )

    def begin(self, *arguments: int) -> int | None:
        """Arguments are unsigned. Those left out keep their last value."""
        slot = 1
        for argument in arguments:
            slot += _VALUE_WORDS
            self._values[slot] = argument
        self._renew_deadline()
        self._future = self._start()
        return self.resume()

    def resume(self) -> int | None:
        if not _poll(self._future):
            return None
        _delete_future(self._future)
        self._future = None
        if self._faults[0] or self._faults[1]:
            raise self._trapped()
        return self._values[1] & self._mask

    def run(self, *arguments: int) -> int:
        """Call to the end. Only for code that is known to return."""
        result = self.begin(*arguments)
        while result is None:
            result = self.resume()
        return result


class StringCall(_Preemptible):
    """Calls a component's `func(string) -> string`. Both are UTF-8 bytes; None means preempted."""

    def __init__(self, store: wasmtime.Store, function: component.Func, max_bytes: int) -> None:
        super().__init__(store)
        self._max_bytes = max_bytes
        self._argument = _String.from_buffer(bytearray(_COMPONENT_VALUE_BYTES))
        self._argument.kind = _ffi.WASMTIME_COMPONENT_STRING.value
        result = (c_char * _COMPONENT_VALUE_BYTES)()
        self._result = _words(result)
        self._text = ctypes.POINTER(c_char).from_buffer(result, _String.data.offset)
        self._free_result = partial(_delete_value, byref(result))
        self._start = partial(
            _call_component,
            byref(function._func),
            self._context,
            *(byref(self._argument), _size(1)),
            *(byref(result), _size(1)),
            self._error_out,
        )

    def begin(self, text: bytes) -> bytes | None:
        """`text` must be valid UTF-8: wasmtime aborts the process on anything else."""
        argument = self._argument
        argument.size = len(text)
        argument.data = text
        self._renew_deadline()
        self._future = self._start()
        return self.resume()

    def resume(self) -> bytes | None:
        if not _poll(self._future):
            return None
        _delete_future(self._future)
        self._future = None
        self._argument.data = b""  # An idle guest must not pin its last message.
        if self._faults[1]:
            raise self._trapped()
        size = self._result[1]
        text: Any = self._text[:size] if size <= self._max_bytes else None
        self._free_result()
        self._result[0] = 0  # Now a boolean, which owns nothing that could be freed twice.
        if text is None:
            raise oversized(size, self._max_bytes)
        return text  # type: ignore[no-any-return]


def oversized(size: int, max_bytes: int) -> Trapped:
    return Trapped(
        f"its reply is {size:,} bytes, and Limits.message_bytes allows {max_bytes:,} in one step"
    )


class GuestMemory:
    """Bounds-checked access to a linear memory, valid until its Store closes.

    The engine never moves a memory and none can shrink, so wasmtime is asked for the size
    again only when an access lies past the last one seen.
    """

    def __init__(self, context: Any, raw: Any) -> None:
        self.size: Callable[[], int] = partial(_memory_size, context, byref(raw))
        self._known_size = 0
        base = _memory_base(context, byref(raw))
        self._bytes = memoryview(_AddressSpace.from_address(base)).cast("B")

    @classmethod
    def of(cls, store: wasmtime.Store, memory: wasmtime.Memory) -> "GuestMemory":
        return cls(_pointer(store._context()), memory._memory)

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
    item = _ffi.wasmtime_extern_t()
    found = _caller_export(c_void_p(caller), b"memory", _size(6), byref(item))
    if not found or item.kind != _ffi.WASMTIME_EXTERN_MEMORY.value:
        raise Trapped("it does not export its memory")
    return GuestMemory(c_void_p(_caller_context(caller)), item.of.memory)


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
        slots = [(index * _RAW_WORDS, _MASKS[kind]) for index, kind in enumerate(parameters)]

        def callback(_: int, caller: int, values: Any, _count: int) -> Any:
            try:
                result = function(caller, *[values[slot] & mask for slot, mask in slots])
                if results:
                    values[0] = result
            except BaseException as error:
                message = _describe(error)
                return _new_trap(message, len(message))
            return 0

        def types(kinds: Sequence[str]) -> list[wasmtime.ValType]:
            return [getattr(wasmtime.ValType, kind)() for kind in kinds]

        self._callbacks.append(raw := _RawCallback(callback))
        names = [item for text in (module, name) for item in (text.encode(), _size(len(text)))]
        with wasmtime.FuncType(types(parameters), types(results)) as function_type:
            if error := _define(self.ptr(), *names, function_type.ptr(), raw, None, None):
                raise _error_at(error)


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
                if error := _ffi.wasmtime_component_linker_instance_add_func(
                    instance.ptr(), name.encode(), len(name), raw, None, no_finalizer
                ):
                    raise wasmtime.WasmtimeError._from_ptr(error)


def _component_callback(function: Callable[..., Any]) -> Any:
    def callback(*call: Any) -> Any:
        arguments, count, results = call[3:6]
        try:
            _lower(function(*[arguments[index].of.u64 for index in range(count)]), results[0])
        except BaseException as error:
            return _new_error(_describe(error))
        return 0

    return _ffi.wasmtime_component_func_callback_t(callback)


def _lower(result: int | bytes | tuple[int, int], out: Any) -> None:
    if isinstance(result, int):
        out.kind, out.of.u64 = _ffi.WASMTIME_COMPONENT_U64, result
    elif isinstance(result, bytes):
        items = bytearray(len(result) * _COMPONENT_VALUE_BYTES)  # One whole value for each byte.
        items[::_COMPONENT_VALUE_BYTES] = bytes(_ffi.WASMTIME_COMPONENT_U8) * len(result)
        items[8::_COMPONENT_VALUE_BYTES] = result
        _ffi.wasmtime_component_vallist_new_uninit(byref(out.of.list), len(result))
        ctypes.memmove(out.of.list.data, bytes(items), len(items))
        out.kind = _ffi.WASMTIME_COMPONENT_LIST
    else:
        _ffi.wasmtime_component_valrecord_new_uninit(byref(out.of.record), 2)
        kinds = {
            b"seconds": _ffi.WASMTIME_COMPONENT_U64,
            b"nanoseconds": _ffi.WASMTIME_COMPONENT_U32,
        }
        for index, (name, kind) in enumerate(kinds.items()):
            field = out.of.record.data[index]
            field.name = _ffi.bytes_to_capi(name)
            field.val.kind, field.val.of.u64 = kind, result[index]
        out.kind = _ffi.WASMTIME_COMPONENT_RECORD


_TEST_COMPONENT = """(component
  (import "host" (instance $host (export "tick" (func (result u64)))))
  (core func $tick (canon lower (func $host "tick")))
  (core module $guest
    (import "" "tick" (func $tick (result i64)))
    (memory (export "memory") 1)
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 8))
    (func (export "echo") (param i32 i32) (result i32)
      (i32.store (i32.const 0) (local.get 0))
      (i32.store (i32.const 4) (i32.sub (local.get 1) (i32.wrap_i64 (call $tick))))
      (loop (result i32) (i32.const 0))))
  (core instance $i (instantiate $guest (with "" (instance (export "tick" (func $tick))))))
  (func (export "echo") (param "text" string) (result string)
    (canon lift (core func $i "echo")
      (memory (core memory $i "memory")) (realloc (core func $i "realloc")))))"""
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
            echo = StringCall(store, instance.get_func(store, "echo"), 8)
            if echo.begin(b"hello") is not None:
                raise ValueError("a tick did not preempt a call")
            while (reply := echo.resume()) is None:
                pass
            if reply != b"hell":
                raise ValueError("a component call gave the wrong result")
    except Exception as error:
        raise _changed(error) from error
