"""A task for a mod that makes no use of asyncio, at a fraction of the cost of asyncio's own."""

import asyncio
from collections.abc import Coroutine
from contextvars import copy_context
from typing import Any

from modhost_abi.python_sdk.pending import Pending, Stream

from .loop import Loop

_FINISHED = object()
_CALLS = frozenset({Pending, Stream})


class BareTask:
    """Starts at once. When woken, it takes its turn in the loop's queue like a `Handle`."""

    __slots__ = ("_awaited", "_cancelled", "_context", "_interrupt", "_loop", "_steps")

    def __init__(self, loop: Loop, work: Coroutine[Any, Any, None]) -> None:
        self._loop: Any = loop
        self._steps = work.__await__()
        self._context = copy_context()
        self._cancelled = self._interrupt = False  # The loop reads the first, of every handle.
        self._awaited: Any = None
        self._run()

    def set(self, _: object = None) -> None:
        self._awaited = None
        self._loop.ready.append(self)

    def cancel(self) -> None:
        self._interrupt = True
        if type(awaited := self._awaited) in _CALLS:
            awaited._abandon(self)
            self.set()
        elif awaited is not None:
            awaited.cancel()

    def _run(self) -> None:
        try:
            if self._interrupt:
                self._interrupt = False
                awaited = self._context.run(self._steps.throw, asyncio.CancelledError())
            else:
                awaited = self._context.run(next, self._steps, _FINISHED)
        except (StopIteration, asyncio.CancelledError):
            return
        except BaseException as error:
            self._loop.default_exception_handler({"exception": error})
            return
        if awaited is _FINISHED:
            return
        self._awaited = awaited
        if type(awaited) in _CALLS:
            awaited._waiters += (self,)
        elif asyncio.isfuture(awaited):
            awaited._asyncio_future_blocking = False
            awaited.add_done_callback(self.set)
        else:
            self.set()
