"""What every dispatch checks first."""

import math
import os
import threading
from collections.abc import Awaitable, Callable
from time import monotonic

import anyio.lowlevel


class Entrance:
    """Whether a host takes dispatches, and from where. All its sessions share one."""

    __slots__ = ("check_cancelled", "draining", "fresh_until", "pid", "thread", "unmatched")

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.thread = threading.get_ident()
        self.draining = False
        # On the monotonic clock. Past it, another host may have installed a guard unheard.
        self.fresh_until = math.inf
        self.unmatched = 0
        # anyio's own function would look up the backend each time.
        backend = anyio.lowlevel.current_token().backend_class
        self.check_cancelled: Callable[[], Awaitable[None]] = backend.checkpoint_if_cancelled

    async def wait_for_news(self) -> None:
        """Only a loop that has stood still is ever overdue, and its next look has begun by now."""
        while monotonic() > self.fresh_until:
            await anyio.sleep(0.002)
