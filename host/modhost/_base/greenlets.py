"""Lets the host's event loop run in a greenlet, which is what a thread is under gevent."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def own_asyncio_state() -> Iterator[None]:
    """In a greenlet, keep the event loop that runs in this block hidden from the other greenlets.

    asyncio keeps the running loop for each real thread. Without this, any other greenlet would
    find the host's loop running, and could start none of its own. A real thread would not do
    instead: gevent's child processes and sockets work only in the thread that has its hub.
    """
    greenlet = sys.modules.get("greenlet")
    if greenlet is None or greenlet.getcurrent().parent is None:
        yield
        return
    ours, hidden = greenlet.getcurrent(), _State()

    def on_switch(event: str, greenlets: tuple[object, object]) -> None:
        if ours in greenlets:
            hidden.swap()
        if earlier is not None:
            earlier(event, greenlets)

    hidden.swap()
    earlier = greenlet.settrace(on_switch)
    try:
        yield
    finally:
        hidden.swap()
        ours = None  # A tracer that was set after ours goes on calling it.
        if greenlet.gettrace() is on_switch:
            greenlet.settrace(earlier)


class _State:
    """What asyncio keeps for a thread."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[Any] | None = None
        self._hooks: tuple[Any, Any] = (None, None)

    def swap(self) -> None:
        """Put this state in force, and keep the one that was."""
        loop, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        task = asyncio.current_task(loop) if loop else None
        if loop and task:
            asyncio._leave_task(loop, task)
        asyncio._set_running_loop(self._loop)
        sys.set_asyncgen_hooks(*self._hooks)
        if self._loop and self._task:
            asyncio._enter_task(self._loop, self._task)
        self._loop, self._task, self._hooks = loop, task, hooks
