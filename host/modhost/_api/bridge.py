"""Lets other threads use a host. A caller blocks, and meanwhile runs its own callbacks.

anyio's `BlockingPortal` serves where there are no callbacks, as in `modhost run`. It cannot hand
work back to the waiting thread, which a core needs for its thread-locals and connections.
"""

import contextvars
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import anyio

from modhost._base.errors import FORKED, ModhostError
from modhost._base.tasks import Tasks

_Result = TypeVar("_Result")
_STOPPED = "The host is not running"

current_blocked: "contextvars.ContextVar[Blocked]" = contextvars.ContextVar("modhost_blocked")


class Bridge:
    """Made on the host's loop."""

    def __init__(self, tasks: Tasks) -> None:
        self.tasks = tasks
        self.closed = False
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._waits: set[_Wait] = set()
        self._lock = threading.Lock()
        self._arrivals: list[_Wait] = []
        self._bell = anyio.Event()
        tasks.spawn(self._admit)

    @property
    def forked(self) -> bool:
        return self._pid != os.getpid()

    def call(self, work: Callable[..., Awaitable[_Result]], *arguments: object) -> _Result:
        return Blocked(self).wait(work, *arguments)

    def read(self, function: Callable[[], _Result]) -> _Result:
        """Call a plain function where nothing else can be changing the host."""

        async def work() -> _Result:
            return function()

        idle = self.closed or self._thread == threading.get_ident()
        return function() if idle and not self.forked else self.call(work)

    def close(self) -> None:
        """Wake whoever still waits."""
        with self._lock:
            self.closed = True
            waits = list(self._waits)
        for wait in waits:
            wait.finish(None, ModhostError(_STOPPED))

    def begin(self, wait: "_Wait") -> None:
        if self.forked:  # Before the lock, which a thread that is gone may have held.
            raise ModhostError(FORKED)
        with self._lock:
            if self.closed:
                raise ModhostError(_STOPPED)
            self._waits.add(wait)
        if self._thread == threading.get_ident():
            raise ModhostError("A blocking call would stop the host's own loop; use the async one")
        self.tasks.from_thread(self._arrive, wait)

    def end(self, wait: "_Wait") -> None:
        if not self.forked:
            with self._lock:
                self._waits.discard(wait)
            if wait.outcome is None:
                self.tasks.from_thread(wait.cancel)

    def _arrive(self, wait: "_Wait") -> None:
        self._arrivals.append(wait)
        self._bell.set()

    async def _admit(self) -> None:
        """anyio starts a task only from another task."""
        while True:
            await self._bell.wait()
            arrivals, self._arrivals, self._bell = self._arrivals, [], anyio.Event()
            while arrivals and not self.closed:
                wait = arrivals.pop(0)
                wait.context.run(self.tasks.group.start_soon, wait.serve)


class Blocked:
    """A thread that waits for one call into the host, and runs that call's callbacks meanwhile."""

    def __init__(self, bridge: Bridge) -> None:
        # Looked up now, since gevent may have replaced the class since this module was imported.
        self.inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._bridge = bridge

    def wait(self, work: Callable[..., Awaitable[_Result]], *arguments: object) -> _Result:
        """Run `work` on the host's loop. An interrupt here cancels it."""
        wait = _Wait(self, partial(work, *arguments))
        try:
            self._bridge.begin(wait)
            while wait.outcome is None:
                if job := self.inbox.get():
                    job()
        finally:
            self._bridge.end(wait)
        result: _Result
        result, error = wait.outcome
        if error is not None:
            raise error
        return result

    async def lend(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """From the loop, run `function` in the waiting thread, in that thread's own context."""
        done, wanted = anyio.Event(), True
        results: list[_Result] = []
        errors: list[Exception] = []

        def job() -> None:
            try:
                if wanted:
                    results.append(function(*arguments))
            except Exception as error:
                errors.append(error)
            self._bridge.tasks.from_thread(done.set)

        self.inbox.put(job)
        try:
            await done.wait()
        finally:
            wanted = False
        if errors:
            raise errors[0]
        return results[0]


class _Wait:
    def __init__(self, blocked: Blocked, work: Callable[[], Awaitable[Any]]) -> None:
        self.outcome: tuple[Any, BaseException | None] | None = None
        self.context = contextvars.copy_context()
        self._blocked = blocked
        self._work = work
        self._scope: anyio.CancelScope | None = None
        self._cancelled = False

    async def serve(self) -> None:
        if self._cancelled:
            return
        current_blocked.set(self._blocked)
        with anyio.CancelScope() as self._scope:
            try:
                self.finish(await self._work(), None)
            except Exception as error:
                self.finish(None, error)

    def finish(self, result: object, error: BaseException | None) -> None:
        self.outcome = self.outcome or (result, error)
        self._blocked.inbox.put(None)

    def cancel(self) -> None:
        self._cancelled = True
        if self._scope is not None:
            self._scope.cancel()
