"""Holds an async context manager open in a task of its own."""

import asyncio
import contextvars
from contextlib import AbstractAsyncContextManager

import anyio
import anyio.lowlevel

from modhost._base.locks import wait_out


class Lifetime:
    """A task group must be left by the task that entered it, and ends with any scope around it.
    A host is bound by neither: a fixture may close it from another task, and shielded clean-up
    must still be able to dispatch."""

    def __init__(self, manager: AbstractAsyncContextManager[object]) -> None:
        self._manager = manager
        self._starting = anyio.CancelScope()
        self._started, self._closing, self._ended = anyio.Event(), anyio.Event(), anyio.Event()
        self._error: BaseException | None = None
        self._task: object = None  # asyncio itself keeps only a weak reference.

    async def open(self) -> None:
        if isinstance(
            loop := anyio.lowlevel.current_token().native_token, asyncio.AbstractEventLoop
        ):
            self._task = loop.create_task(self._hold())
        else:
            from trio.lowlevel import spawn_system_task

            spawn_system_task(self._hold, context=contextvars.copy_context())
        try:
            await self._started.wait()
        except BaseException:
            self._starting.cancel()
            await self.close()
            raise
        if self._error is not None:
            raise self._error

    async def close(self) -> None:
        """Return once all is cleaned up, even if the caller is cancelled meanwhile."""
        self._closing.set()
        await wait_out(self._ended)
        if self._error is not None:
            raise self._error

    async def _hold(self) -> None:
        try:
            with self._starting:
                async with self._manager:
                    self._started.set()
                    await self._closing.wait()
        except anyio.get_cancelled_exc_class():
            raise  # The loop itself is ending.
        except BaseException as error:
            self._error = error
        finally:
            self._started.set()
            self._ended.set()
