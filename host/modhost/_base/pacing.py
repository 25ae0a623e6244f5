"""Moves a recursive walk of a value off the event loop, once it turns out to be long."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from time import monotonic_ns, sleep
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")

InThread = Callable[..., Awaitable[Any]]

_ON_LOOP_NS = 2_000_000
_THREAD_SLICE_NS = 250_000
_ITEMS_PER_LOOK = 64


class _TooLong(BaseException):
    """No handler inside the walk may take it for an error of its own."""


class _Pace:
    def __init__(self, on_loop: bool) -> None:
        self.items_left = _ITEMS_PER_LOOK
        self.on_loop = on_loop
        self._end = monotonic_ns() + (_ON_LOOP_NS if on_loop else _THREAD_SLICE_NS)

    def look(self) -> None:
        self.items_left = _ITEMS_PER_LOOK
        if monotonic_ns() > self._end:
            if self.on_loop:
                raise _TooLong
            sleep(1e-6)  # Or the loop would wait 5 ms for the GIL after each of its system calls.
            self._end = monotonic_ns() + _THREAD_SLICE_NS

    def over(self, items: Iterable[_Item]) -> Iterator[_Item]:
        for place, item in enumerate(items):
            if not place % _ITEMS_PER_LOOK:
                self.look()
            yield item


_pace: ContextVar[_Pace | None] = ContextVar("modhost_pace", default=None)


async def walk(in_thread: InThread, work: Callable[..., _Result], *arguments: object) -> _Result:
    """`work` goes through its loops with `paced`. If it takes long it starts again in a thread, so
    it must have no effect but its result."""
    try:
        return _at_pace(True, work, *arguments)
    except _TooLong:
        pass
    result: _Result = await in_thread(_at_pace, False, work, *arguments)
    return result


def paced(items: Collection[_Item]) -> Iterable[_Item]:
    if (pace := _pace.get()) is None:
        return items
    pace.items_left -= len(items) + 1
    return items if pace.items_left > 0 else pace.over(items)


def leave_the_loop() -> None:
    """Before one step of a walk that may be slow, and that does not hold the GIL."""
    if (pace := _pace.get()) and pace.on_loop:
        raise _TooLong


def _at_pace(on_loop: bool, work: Callable[..., _Result], *arguments: object) -> _Result:
    token = _pace.set(_Pace(on_loop))
    try:
        return work(*arguments)
    finally:
        _pace.reset(token)
