"""What is counted across all of a tenant's sessions."""

from collections import Counter
from typing import TYPE_CHECKING

import anyio

from modhost._base.records import Usage
from modhost._process.worker import Worker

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
        self.failures: Counter[str] = Counter()  # Of its hooks, by cause.
        self.worker_kills = 0
        self.compiling = anyio.Lock(fast_acquire=True)
        self.threads = anyio.Semaphore(_THREADS, fast_acquire=True)

    def has_at_least(self, environments: int) -> bool:
        """Dead ones do not count, or the fresh copy of a mod would have to make room for itself."""
        copies = self.copies
        return len(copies) >= environments and sum(not c.death for c in copies) >= environments

    @property
    def usage(self) -> Usage:
        return Usage.total([self.past, *(copy.account() for copy in self.copies)])

    @property
    def suspended(self) -> bool:
        return self.worker_kills >= _KILLS_TO_SUSPEND
