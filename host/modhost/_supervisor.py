"""What all the sessions of one host share."""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from threading import get_ident
from typing import TYPE_CHECKING, Any

from modhost._base.records import Restart, StatusChange
from modhost._base.tasks import Tasks
from modhost._mods.prepared import PreparedCache
from modhost._mods.tenant import Tenant
from modhost._process.compiler import Compiler
from modhost._process.worker import Worker
from modhost._store import Store
from modhost_abi.events.event import Event
from modhost_abi.limits import Limits

if TYPE_CHECKING:
    from modhost._api.telemetry import Telemetry
    from modhost._capabilities.web import Web


@dataclass(kw_only=True)
class Supervisor:
    limits: Limits
    tasks: Tasks
    store: Store
    compiler: Compiler
    workers: list[Worker]
    events: dict[str, Event]  # The embedder's own.
    providers: dict[str, Callable[..., Any]]
    on_status: Callable[[StatusChange], object] | None
    restart: Restart | None
    managed_only: bool
    safe_mode: bool
    telemetry: "Telemetry | None" = None
    draining: bool = False
    pid: int = field(default_factory=os.getpid)
    thread: int = field(default_factory=get_ident)
    tenants: dict[str, Tenant] = field(default_factory=dict)
    prepared: PreparedCache = field(default_factory=PreparedCache)
    environment_numbers: "count[int]" = field(default_factory=lambda: count(1))
    ids: "count[int]" = field(default_factory=lambda: count(1))
    id_prefix: str = field(default_factory=lambda: os.urandom(8).hex())
    _keys: dict[Hashable, Worker] = field(default_factory=dict)

    @cached_property
    def web(self) -> "Web":
        from modhost._capabilities.web import Web  # httpx takes long to import.

        return Web(self.limits)

    def place(self, name: str, key: Hashable | None) -> tuple[Tenant, Worker]:
        """New tenants, and new keys, take the workers in turn. A tenant stays where it began."""
        workers, worker = self.workers, None
        if isinstance(key, int):
            worker = workers[key % len(workers)]
        elif key is not None:
            worker = self._keys.setdefault(key, workers[len(self._keys) % len(workers)])
        if name not in self.tenants:
            self.tenants[name] = Tenant(name, worker or workers[len(self.tenants) % len(workers)])
        return self.tenants[name], worker or self.tenants[name].worker

    async def aclose(self) -> None:
        for worker in self.workers:
            for household in list(worker.households):
                household.close()
            await worker.aclose()
        await self.compiler.aclose()
        if "web" in vars(self):
            await self.web.aclose()
        await self.tasks.end_threads()
