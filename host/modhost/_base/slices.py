"""Does long work without holding up the event loop."""

from collections.abc import Callable, Iterable, Iterator
from time import monotonic_ns, sleep
from typing import Any, TypeVar

import anyio.lowlevel

from modhost_abi.values import Value
from modhost_abi.wire import large

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")

_SLICE_NS = 2_000_000
_THREAD_SLICE_NS = 500_000
AT_ONCE_BYTES = 128 << 10  # Decoding this much takes a few milliseconds at worst.


async def decoded(value: Value) -> Value:
    """The value, once its `data` costs nothing to read."""
    if len(value) > AT_ONCE_BYTES and not value.decoded:
        await in_turns(large.decoding(value))
    return value


async def copied(value: Value) -> Any:
    """`value.copy()`."""
    return await in_turns(large.copying(value)) if len(value) > AT_ONCE_BYTES else value.copy()


async def in_turns(steps: large.Sliced[_Result]) -> _Result:
    """Run a generator to its end, and let the loop run now and then."""
    end = monotonic_ns() + _SLICE_NS
    while True:
        try:
            next(steps)
        except StopIteration as ending:
            result: _Result = ending.value
            return result
        if monotonic_ns() > end:
            await anyio.lowlevel.checkpoint()
            end = monotonic_ns() + _SLICE_NS


async def in_slices(items: Iterable[_Item], action: Callable[[_Item], object]) -> None:
    """Act on each item, and let the loop run now and then. A short list never waits."""

    def steps() -> large.Sliced[None]:
        for item in items:
            action(item)
            yield

    await in_turns(steps())


def sharing_the_gil(items: Iterable[_Result]) -> Iterator[_Result]:
    """For a long loop in a thread. Otherwise the event loop would wait 5 ms for the interpreter
    after each of its system calls."""
    end = monotonic_ns() + _THREAD_SLICE_NS
    for item in items:
        yield item
        if monotonic_ns() > end:
            sleep(1e-6)
            end = monotonic_ns() + _THREAD_SLICE_NS
