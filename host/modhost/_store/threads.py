"""The threads that do the store's blocking work: in order for a tenant, in turns between them."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar, cast

import anyio

from modhost._base.tasks import loop_caller
from modhost._store.databases import Database
from modhost._store.tables import Tables

_Result = TypeVar("_Result")


class Job(Generic[_Result]):
    """Work that goes ahead whether or not it is awaited, and even if its waiter is cancelled."""

    def __init__(self, work: Callable[[Tables], _Result], on_done: Callable[[], None]) -> None:
        self.work = work
        self.created = time.monotonic()
        self.result: _Result | None = None
        self.error: Exception | None = None
        self._on_done = on_done
        self._done = anyio.Event()

    def finish(self) -> None:
        self._on_done()
        self._done.set()

    def __await__(self) -> Generator[Any, None, _Result]:
        yield from self._done.wait().__await__()
        if self.error:
            raise self.error
        return cast("_Result", self.result)


class _Connector:
    """One connection, made when needed and made again when lost."""

    def __init__(self, database: Database, on_fault: Callable[[Exception], Exception]) -> None:
        self._database = database
        self._on_fault = on_fault
        self._tables: Tables | None = None
        self._outage: tuple[float, Exception] | None = None

    def serve(self, job: Job[Any]) -> None:
        try:
            job.result = self._attempt(job)
        except (self._database.error, OSError) as error:
            job.error = self._on_fault(error)
        except Exception as error:
            job.error = error

    def close(self) -> None:
        tables, self._tables = self._tables, None
        if tables:
            tables.close()

    def _attempt(self, job: Job[Any]) -> Any:
        # A backlog fails together. Otherwise each job in it would wait out its own timeout.
        if self._outage and job.created < self._outage[0]:
            raise self._outage[1].with_traceback(None)
        try:
            if self._tables:
                try:
                    return job.work(self._tables)
                except self._database.error:
                    if not self._database.threads:
                        raise  # This connection is the database.
                    self.close()
            self._tables = Tables(self._database, self._database.connect())
            return job.work(self._tables)
        except self._database.error as error:
            if not self._tables:
                self._outage = (time.monotonic(), error)
            raise


class StoreThreads:
    """Made, used and closed on the event loop. `on_fault` words the database's errors."""

    def __init__(self, database: Database, on_fault: Callable[[Exception], Exception]) -> None:
        self._inline = None if database.threads else _Connector(database, on_fault)
        self._lock = threading.Lock()
        self._backlogs: dict[str, deque[Job[Any]]] = {}
        # A tenant with a backlog is either in here once, or being served.
        self._turns: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._unfinished = 0
        self._drained: anyio.Event | None = None
        self._call_soon = loop_caller()
        self._threads: list[tuple[threading.Thread, anyio.Event]] = []
        for _ in range(database.threads):
            ended = anyio.Event()
            arguments = (_Connector(database, on_fault), ended)
            thread = threading.Thread(None, self._serve, "modhost-store", arguments, daemon=True)
            thread.start()
            self._threads.append((thread, ended))

    def submit(self, tenant: str, job: Job[_Result]) -> Job[_Result]:
        if self._inline:
            self._inline.serve(job)
            job.finish()
            return job
        self._unfinished += 1
        with self._lock:
            if tenant not in self._backlogs:
                self._backlogs[tenant] = deque()
                self._turns.put(tenant)
            self._backlogs[tenant].append(job)
        return job

    async def aclose(self) -> None:
        """Finish every job that was submitted, then end the threads."""
        with anyio.CancelScope(shield=True):
            try:
                if self._unfinished:
                    self._drained = anyio.Event()
                    await self._drained.wait()
            finally:
                for _ in self._threads:
                    self._turns.put(None)
            for thread, ended in self._threads:
                await ended.wait()
                thread.join()
        if self._inline:
            self._inline.close()

    def _serve(self, connector: _Connector, ended: anyio.Event) -> None:
        try:
            while (tenant := self._turns.get()) is not None:
                self._take_turn(connector, tenant)
        finally:
            connector.close()
            self._call_soon(ended.set)

    def _take_turn(self, connector: _Connector, tenant: str) -> None:
        with self._lock:
            job = self._backlogs[tenant].popleft()
        connector.serve(job)
        self._call_soon(self._finish, job)
        with self._lock:
            if self._backlogs[tenant]:
                self._turns.put(tenant)
            else:
                del self._backlogs[tenant]

    def _finish(self, job: Job[Any]) -> None:
        job.finish()
        self._unfinished -= 1
        if self._drained and not self._unfinished:
            self._drained.set()
