"""The store as the event loop sees it."""

import os
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from modhost._base.errors import CallError, StartError
from modhost._store import entries
from modhost._store.database import Database, Sql
from modhost._store.schema import migrate
from modhost._store.space import Access, Clock, HasLimits, Space, now_ms
from modhost._store.threads import StoreTask, StoreThreads
from modhost._store.urls import database_at
from modhost_abi.limits import Limits
from modhost_abi.values import MAX_INTEGER

_Result = TypeVar("_Result")


@asynccontextmanager
async def open_store(url: str | os.PathLike[str] | None, limits: Limits) -> AsyncIterator["Store"]:
    """Open the store, or raise `StartError`. Leaving waits for the writes already asked for."""
    store = Store(database_at(url), limits)
    try:
        await store._open()
        yield store
    finally:
        await store._close()


class Store:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self.limits = limits
        self._access = Access(StoreThreads(database))

    @property
    def is_lasting(self) -> bool:
        """Otherwise it is in memory, and no other host can share it."""
        return bool(self._database.threads)

    def space(
        self,
        tenant: str,
        mod: str,
        plan: HasLimits | None = None,
        clock: Clock = now_ms,
        *,
        shadow: bool = False,
        revision: int | None = None,
    ) -> Space:
        """One mod's store. Its keys expire by `clock`. A `shadow`'s calls wait in a queue of their
        own, where they take no room from the tenant's. `revision` is an installed version's."""
        queue = _shadow_queue(tenant) if shadow else tenant
        id, revision = entries.space_id(tenant, mod), MAX_INTEGER if revision is None else revision
        return Space(self._access, id, plan or self, clock, queue, revision)

    def run(self, tenant: str, work: Callable[[Sql], _Result]) -> StoreTask[_Result]:
        """Do blocking work in the tenant's turn. It is run again if its connection was lost before
        any commit, so it must write only in a transaction."""
        return self._access.threads.submit(StoreTask(tenant, work, 0))

    async def look(self, queue: str, work: Callable[[Sql], _Result]) -> _Result:
        """`run`, for a quick read. On SQLite it waits for no write, and for no lock."""
        if reader := self._access.reader:
            with suppress(self._database.error):  # Another process is recovering the log.
                return work(reader)
        return await self.run(queue, work)

    async def export(self, tenant: str, clock: Clock = now_ms) -> dict[str, dict[str, Any]]:
        """All that a tenant's mods have stored, decoded, by mod and key."""
        now = clock()
        return await self.run(tenant, lambda sql: entries.export(sql, tenant, now))

    async def erase(self, tenant: str, mods: Collection[str] | None = None) -> None:
        """Some mods' data, or all of a tenant's."""
        await self._erase(tenant, lambda sql: entries.erase(sql, tenant, mods))

    async def erase_removed(self, tenant: str, mods: Collection[str], revision: int) -> None:
        """Also whatever their versions from before `revision` have yet to write."""
        spaces = [entries.space_id(tenant, mod) for mod in mods]
        await self._erase(tenant, lambda sql: entries.erase_for_good(sql, spaces, revision))

    async def _erase(self, tenant: str, delete: Callable[[Sql], None]) -> None:
        def erase(sql: Sql) -> None:
            with sql.transaction():
                delete(sql)
            if not self._database.scrub(sql.connection):
                raise CallError(
                    "the data is deleted, but a long read by another program keeps copies of it "
                    "in the write-ahead log; erase again when that has ended",
                    "unavailable",
                )

        if (queue := _shadow_queue(tenant)) in self._access.writing:
            await self.run(queue, lambda sql: None)  # Or those writes would outlast the erasure.
        await self._access.write(StoreTask(tenant, erase, 0))

    async def sweep(self) -> None:
        """Delete the entries that have expired. Until then they are only hidden."""
        while await self.run("", lambda s: entries.sweep(s, now_ms())):
            pass

    async def _open(self) -> None:
        try:
            await self.run("", migrate)
            connection = self._database.reader()
        except (CallError, self._database.error) as error:
            raise StartError(f"The store cannot be opened: {error.__cause__ or error}") from None
        inline = self._access.threads.inline_sql
        self._access.reader = Sql(self._database, connection) if connection else inline

    async def _close(self) -> None:
        # The last connection to close writes the log back, which a thread should do.
        reader, self._access.reader = self._access.reader, None
        if reader:
            reader.connection.close()
        await self._access.threads.aclose()


def _shadow_queue(tenant: str) -> str:
    return f"\0shadow {tenant}"
