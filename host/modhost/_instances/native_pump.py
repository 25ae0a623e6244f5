"""Runs one of the embedder's trusted mods in this process, behind the guest protocol."""

import inspect
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import anyio
from anyio.abc import TaskGroup

from modhost_abi.python_sdk import Pump
from modhost_abi.python_sdk.channel import call
from modhost_abi.python_sdk.port import Plan
from modhost_abi.wire.guest import Step


class NativePump:
    """The `Port` of a native mod, and the two methods that its host calls."""

    def __init__(
        self, register: Callable[..., object], send: Callable[[bytes], None], tasks: TaskGroup
    ) -> None:
        self._register = register
        self._send = send
        self._tasks = tasks
        self._scopes: set[anyio.CancelScope] = set()
        self._files: set[str] = set()
        self._clock_offset_us = 0.0
        self._closed = False
        self._claim_file_of(register)
        self._pump = Pump(self, register)

    def receive(self, step: Step) -> None:
        if not self._closed:
            self._clock_offset_us = step[2] - time.monotonic() * 1e6
            self._pump.receive(step)

    def close(self) -> None:
        """Cancel the mod's tasks. Nothing more is sent."""
        self._closed = True
        for scope in self._scopes:
            scope.cancel()

    def emit(self, message: str) -> None:
        if not self._closed:
            self._send(f"[{message}]".encode())

    def spawn(self, work: Coroutine[Any, Any, None]) -> anyio.CancelScope:
        scope = anyio.CancelScope()
        self._scopes.add(scope)
        self._tasks.start_soon(self._run, scope, work)
        return scope

    async def _run(self, scope: anyio.CancelScope, work: Coroutine[Any, Any, None]) -> None:
        try:
            with scope:
                if not self._closed:
                    await work
        finally:
            work.close()
            self._scopes.discard(scope)

    def call_soon(self, callback: Callable[[], None]) -> None:
        if not self._closed:
            self.spawn(call(callback))

    def library_task(self) -> object:
        return True  # Every task here is one of asyncio's or trio's.

    def waiter(self) -> anyio.Event:
        return anyio.Event()

    def now_us(self) -> float:
        return time.monotonic() * 1e6 + self._clock_offset_us

    def resolve(self, program: Mapping[str, Any]) -> Callable[..., object]:
        return self._register

    def files_run(self) -> list[str]:
        return []

    def plan(self, hook: Callable[..., object]) -> Plan:
        self._claim_file_of(hook)
        return Plan()

    def _claim_file_of(self, function: Callable[..., object]) -> None:
        if code := getattr(inspect.unwrap(function), "__code__", None):
            self._files.add(code.co_filename)

    def locate(self, filename: str) -> str | None:
        # Other mods may hear of the error, and have no business with the embedder's folders.
        return filename.rpartition("/")[2] if filename in self._files else None
