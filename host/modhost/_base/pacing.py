"""Moves a recursive walk of a value off the event loop, once it turns out to be long."""

import threading
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic_ns, sleep
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")

InThread = Callable[..., Awaitable[Any]]

_ON_LOOP_NS = 2_000_000
_THREAD_SLICE_NS = 400_000
_LONG_STEPS_NS = 5_000_000_000
_ITEMS_PER_LOOK = 64
_LONGEST_WAIT_SECONDS = 0.25  # The walk whose turn it is may be stuck in the embedder's code.

# Threads take turns. Otherwise they would pass the GIL among themselves, and starve the loop.
_turn = threading.Lock()


class _TooLong(BaseException):
    """No handler inside the walk may take it for an error of its own."""


class _Pace:
    def __init__(self, on_loop: bool) -> None:
        self.on_loop = on_loop
        self.items_left = _ITEMS_PER_LOOK
        self.long_steps_ns = 0
        self._end = monotonic_ns() + _ON_LOOP_NS
        self._has_turn = False

    def take_turn(self) -> None:
        self._has_turn = _turn.acquire(timeout=_LONGEST_WAIT_SECONDS)
        self._end = monotonic_ns() + _THREAD_SLICE_NS

    def end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            _turn.release()

    def over(self, items: Iterable[_Item]) -> Iterator[_Item]:
        for place, item in enumerate(items):
            if not place % _ITEMS_PER_LOOK:
                self.look()
            yield item

    def look(self) -> None:
        self.items_left = _ITEMS_PER_LOOK
        if monotonic_ns() > self._end:
            if self.on_loop:
                raise _TooLong
            sleep(1e-6)  # Only the loop can take the GIL now,
            self.end_turn()
            sleep(1e-6)  # and now another walk its turn.
            self.take_turn()


_pace: ContextVar[_Pace | None] = ContextVar("modhost_pace", default=None)


async def walk(in_thread: InThread, work: Callable[..., _Result], *arguments: object) -> _Result:
    """`work` goes through its loops with `paced`. If it takes long it starts again in a thread, so
    it must have no effect but its result."""
    token = _pace.set(_Pace(on_loop=True))
    try:
        return work(*arguments)
    except _TooLong:
        pass
    finally:
        _pace.reset(token)
    result: _Result = await in_thread(_in_turns, work, *arguments)
    return result


def paced(items: Collection[_Item]) -> Iterable[_Item]:
    if (pace := _pace.get()) is None:
        return items
    pace.items_left -= len(items) + 1
    return items if pace.items_left > 0 else pace.over(items)


def pause() -> None:
    """After one step of a walk that may have taken long."""
    if pace := _pace.get():
        pace.look()


@contextmanager
def long_step() -> Iterator[None]:
    """Around one step of a walk that may be slow, and that does not hold the GIL. Raises
    `TimeoutError` once such steps have taken too long together."""
    if (pace := _pace.get()) is None or pace.on_loop:
        raise _TooLong
    if pace.long_steps_ns > _LONG_STEPS_NS:
        raise TimeoutError
    pace.end_turn()
    began = monotonic_ns()
    try:
        yield
    finally:
        pace.long_steps_ns += monotonic_ns() - began
        pace.take_turn()


def _in_turns(work: Callable[..., _Result], *arguments: object) -> _Result:
    token = _pace.set(pace := _Pace(on_loop=False))
    pace.take_turn()
    try:
        return work(*arguments)
    finally:
        pace.end_turn()
        _pace.reset(token)
