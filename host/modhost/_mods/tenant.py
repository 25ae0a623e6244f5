"""What is counted across all of a tenant's sessions."""

from typing import TYPE_CHECKING

import anyio

from modhost._workers.worker import Worker

if TYPE_CHECKING:
    from modhost._mods.copy import Copy

_KILLS_TO_SUSPEND = 3
_THREADS = 32


class Tenant:
    def __init__(self, name: str, worker: Worker) -> None:
        self.name = name
        self.worker = worker
        self.copies: set[Copy] = set()
        self.past = [0, 0, 0]  # The accounts of its copies that are gone.
        self.dispatches = 0  # In flight.
        self.worker_kills = 0
        self.compiling = anyio.Lock(fast_acquire=True)
        self.threads = anyio.Semaphore(_THREADS, fast_acquire=True)

    @property
    def suspended(self) -> bool:
        return self.worker_kills >= _KILLS_TO_SUSPEND
