"""Puts the guards after the other capabilities' `before_tool_execute` hooks.

Those hooks may change the arguments, and they run inside the handler that mods wrap, as a later
capability's `wrap_tool_execute` does. So the handler is started first, and waits at the last of the
hooks until the mods have decided.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import anyio
from pydantic_ai.exceptions import UserError

from modhost.integrations._pydantic_ai.arguments import Arguments, differ, plain
from modhost.integrations._shared import running_a_tool

current: ContextVar["Execution | None"] = ContextVar("modhost_execution", default=None)


class Execution:
    """One call's handler. `arguments` are the validated ones."""

    def __init__(
        self, handler: Callable[[Arguments], Awaitable[Any]], arguments: Arguments
    ) -> None:
        self._handler = handler
        self._validated = arguments
        self._allowed: Arguments | None = None
        self._allowed_values: Any = None
        self._arrived = asyncio.Event()
        self._decided = asyncio.Event()
        self._task: asyncio.Task[Any] | None = None
        self.arguments = arguments  # As the other capabilities left them.

    async def start(self) -> None:
        """Run the other capabilities' hooks."""
        self._task = asyncio.create_task(self._handle())
        self._task.add_done_callback(lambda _: self._arrived.set())  # A hook may end the call.
        await self._arrived.wait()

    async def arrive(self, arguments: Arguments) -> Arguments:
        """Called as the last hook. Returns what the mods allow."""
        if self._allowed is None:
            self.arguments = arguments
            self._arrived.set()
            await self._decided.wait()
        assert self._allowed is not None
        return self._allowed

    async def run(self, arguments: Arguments) -> Any:
        """Let the tool run. A mod may call for that more than once."""
        if self._decided.is_set():
            again = Execution(self._handler, self._validated)
            return await again.run(arguments)
        self._allowed, self._allowed_values = arguments, plain(arguments)
        self._decided.set()
        return await (self._task or self._handle())

    def check(self, arguments: Arguments) -> None:
        """Called with what the tool is about to get."""
        if differ(plain(arguments), self._allowed_values):
            raise UserError("The arguments were changed after the mods; list ModCapability last")

    async def aclose(self) -> None:
        if self._task is not None:
            self._task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(self._task, return_exceptions=True)

    async def _handle(self) -> Any:
        token = current.set(self)
        try:
            with running_a_tool():
                given = self._validated if self._allowed is None else self._allowed
                return await self._handler(given)
        finally:
            current.reset(token)
