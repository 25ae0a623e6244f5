"""The store as the event loop sees it."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from modhost._base.errors import CallError, StartError
from modhost._store.databases import Database, database_at
from modhost._store.tables import Tables
from modhost._store.threads import Job, StoreThreads
from modhost_abi.limits import Limits
from modhost_abi.values import Value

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
    """A tenant's operations take effect in the order in which they were called.

    Each is under way once called: cancelling the wait for it does not take it back.
    """

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._quota = limits.store_bytes
        self._threads = StoreThreads(database, self._fault)
        self._reader: Tables | None = None
        self._closed = False
        # Unfinished writes by tenant and mod. Erasing a tenant counts under the mod None.
        self._writing: dict[tuple[str, str | None], int] = {}

    def get(self, tenant: str, mod: str, key: str) -> Value | Awaitable[Value | None] | None:
        """The value or None, at once where that takes no waiting."""
        writing = self._writing
        if self._reader and not (
            writing and ((tenant, mod) in writing or (tenant, None) in writing)
        ):
            try:
                return self._reader.get(tenant, mod, key)
            except self._database.error:
                pass  # Another process is recovering the log, and a thread can wait for that.
        job = self._submit(tenant, lambda tables: tables.get(tenant, mod, key))
        return job if self._database.threads or job.error else job.result

    def set(self, tenant: str, mod: str, key: str, value: Value) -> Awaitable[None]:
        if not value:
            return _refused(CallError("undefined cannot be stored; delete the key", "invalid"))
        quota = self._quota
        return self._write(tenant, mod, lambda tables: tables.set(tenant, mod, key, value, quota))

    def delete(self, tenant: str, mod: str, key: str) -> Awaitable[None]:
        return self._write(tenant, mod, lambda tables: tables.delete(tenant, mod, key))

    def keys(self, tenant: str, mod: str) -> Awaitable[list[str]]:
        """The keys, in the order in which they were first set."""
        return self._submit(tenant, lambda tables: tables.keys(tenant, mod))

    async def export(self, tenant: str) -> dict[str, dict[str, Any]]:
        """All that a tenant's mods have stored, decoded, by mod and key."""
        return await self._submit(tenant, lambda tables: tables.export(tenant))

    async def erase(self, tenant: str, mod: str | None = None) -> None:
        """One mod's data, or all of a tenant's."""
        await self._write(tenant, mod, lambda tables: tables.erase(tenant, mod))

    def _write(self, tenant: str, mod: str | None, work: Callable[[Tables], None]) -> Job[None]:
        def done() -> None:
            if left := self._writing.pop((tenant, mod)) - 1:
                self._writing[tenant, mod] = left

        self._writing[tenant, mod] = self._writing.get((tenant, mod), 0) + 1
        return self._submit(tenant, work, done)

    def _submit(
        self,
        tenant: str,
        work: Callable[[Tables], _Result],
        on_done: Callable[[], None] = lambda: None,
    ) -> Job[_Result]:
        if self._closed:
            return _refused(CallError("the store is closed", "unavailable"))
        return self._threads.submit(tenant, Job(work, on_done))

    def _fault(self, error: Exception) -> Exception:
        fault = CallError("the store is unavailable", "unavailable")
        # For the embedder's logs. A mod sees only the message above.
        fault.__cause__ = RuntimeError(self._database.explain(error))
        return fault

    async def _open(self) -> None:
        try:
            await self._submit("", Tables.prepare)
            if connection := self._database.reader():
                self._reader = Tables(self._database, connection)
        except (CallError, self._database.error) as error:
            raise StartError(f"The store cannot be opened: {error.__cause__ or error}") from None

    async def _close(self) -> None:
        self._closed = True
        # The last connection to close writes the log back, which a thread should do.
        if self._reader:
            self._reader.close()
            self._reader = None
        await self._threads.aclose()


def _refused(error: CallError) -> Job[Any]:
    job: Job[Any] = Job(lambda tables: None, lambda: None)
    job.error = error
    job.finish()
    return job
