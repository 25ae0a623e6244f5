"""What every dispatch checks first."""

import os
import threading
from collections.abc import Awaitable, Callable

import anyio.lowlevel


class Entrance:
    """Whether a host takes dispatches, and from where. All its sessions share one."""

    __slots__ = ("check_cancelled", "draining", "pid", "thread", "unmatched")

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.thread = threading.get_ident()
        self.draining = False
        self.unmatched = 0
        # anyio's own function would look up the backend each time.
        backend = anyio.lowlevel.current_token().backend_class
        self.check_cancelled: Callable[[], Awaitable[None]] = backend.checkpoint_if_cancelled
