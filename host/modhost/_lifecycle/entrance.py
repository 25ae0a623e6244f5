"""What every dispatch checks first."""

import math
import os
import threading
from collections.abc import Awaitable, Callable
from itertools import cycle
from time import monotonic
from weakref import WeakSet

import anyio.lowlevel

_DISPATCHES_PER_TURN = 256


class Entrance:
    """Whether a host takes dispatches, and from where. All its sessions share one."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.thread: int | None = threading.get_ident()  # None in a forked child.
        self.draining = False
        # On the monotonic clock. Past it, another host may have installed a guard unheard.
        self.fresh_until = math.inf
        # Unmatched dispatches never wait, and must not keep the loop to themselves.
        self.loop_is_due = cycle([False] * (_DISPATCHES_PER_TURN - 1) + [True])
        # anyio's own function would look up the backend each time.
        backend = anyio.lowlevel.current_token().backend_class
        self.check_cancelled: Callable[[], Awaitable[None]] = backend.checkpoint_if_cancelled
        _ENTRANCES.add(self)

    async def wait_for_news(self) -> None:
        """Only a loop that has stood still is ever overdue, and its next look has begun by now."""
        while monotonic() > self.fresh_until:
            await anyio.sleep(0.002)


def _disown() -> None:
    """To ask for the process's id would cost each dispatch a system call."""
    for entrance in _ENTRANCES:
        entrance.thread = None


_ENTRANCES: WeakSet[Entrance] = WeakSet()
os.register_at_fork(after_in_child=_disown)
