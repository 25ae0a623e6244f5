"""Everything that a host runs in the background: its tasks, and threads for blocking work."""

import asyncio
import contextvars
import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from modhost._base.log import log

_Result = TypeVar("_Result")

MAX_THREADS = 512


def loop_caller() -> Callable[..., object]:
    """A way for a thread to call into the running loop. anyio's own would hold the thread until
    the loop got round to it."""
    loop: Any = anyio.lowlevel.current_token().native_token
    call_soon: Callable[..., object] = getattr(loop, "call_soon_threadsafe", None) or (
        loop.run_sync_soon
    )
    return call_soon


async def awaited(result: Any) -> Any:
    """The result of a callback that may or may not be async."""
    return await result if inspect.isawaitable(result) else result


def is_cancelled() -> bool:
    """Whether a scope around this task is."""
    return anyio.current_effective_deadline() == -math.inf


def is_stray(error: BaseException) -> bool:
    """Whether it is a CancelledError although nobody has cancelled this task, as comes of awaiting
    a cancelled future. If it left the task, it would cancel the task's whole group."""
    if not isinstance(error, asyncio.CancelledError) or is_cancelled():
        return False
    task = asyncio.current_task()
    return task is not None and not task.cancelling()


class Tasks:
    def __init__(self, group: TaskGroup) -> None:
        self.group = group
        self._context = contextvars.copy_context()
        self._call_soon = loop_caller()
        # anyio's threads would outlive the host, and a slow provider would use up the embedder's.
        self._threads = ThreadPoolExecutor(MAX_THREADS, "modhost")
        self._blocking: set[Future[Any]] = set()
        self._closed = False

    def spawn(self, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
        if not self._closed:
            self.detached(self.group.start_soon, _logging_errors, work, *arguments)

    def detached(self, action: Callable[..., object], *arguments: object) -> None:
        """Act in the host's own context: the task that happens to read a frame may be serving
        another tenant, whose context variables must not leak into what it starts."""
        self._context.copy().run(action, *arguments)

    def notify(self, callback: Callable[[Any], object] | None, *news: object) -> None:
        """Call the embedder back with each. It may be async, and its errors are only logged."""
        if callback is not None:
            self.detached(self._notify, callback, news)

    def _notify(self, callback: Callable[[Any], Any], news: Iterable[object]) -> None:
        for each in news:
            try:
                result = callback(each)
            except (Exception, asyncio.CancelledError):  # Nothing can cancel a plain call.
                log.exception("callback failed", callback=repr(callback))
            else:
                if result is not None and inspect.isawaitable(result):
                    self.spawn(lambda work: work, result)

    def from_thread(self, action: Callable[..., object], *arguments: object) -> None:
        """Have the loop call `action`, unless it has ended. This does not wait."""
        with suppress(RuntimeError):
            self._call_soon(action, *arguments)

    @property
    def threads_busy(self) -> bool:
        return bool(self._blocking)

    async def in_thread(self, work: Callable[..., _Result], *arguments: object) -> _Result:
        """If the caller is cancelled, work that has begun goes on and its result is dropped."""
        done = anyio.Event()

        def wake(future: Future[_Result]) -> None:
            self._blocking.discard(future)
            self.from_thread(done.set)

        run = contextvars.copy_context().run
        try:
            future = self._threads.submit(run, work, *arguments)
        except RuntimeError:
            if threading.main_thread().is_alive():
                raise
            return run(work, *arguments)  # Python is exiting, and its pools take no more work.
        self._blocking.add(future)
        future.add_done_callback(wake)
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()

    def cancel(self) -> None:
        self._closed = True
        self.group.cancel_scope.cancel()

    async def end_threads(self) -> None:
        """A thread cannot be stopped. One that is still blocked after a second is left to end."""
        with anyio.move_on_after(1, shield=True):
            while self._blocking:
                await anyio.sleep(0.005)
        self._threads.shutdown(wait=not self._blocking, cancel_futures=True)


async def _logging_errors(work: Callable[..., Awaitable[object]], *arguments: object) -> None:
    try:
        await work(*arguments)
    except BaseException as error:
        if not (isinstance(error, Exception) or is_stray(error)):
            raise
        log.exception("background task failed")
