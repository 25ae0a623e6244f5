"""The threads that do the store's blocking work: in order for a tenant, in turns between them.

Operations on keys that are waiting at the same moment are taken as one batch, with one commit.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar, cast

import anyio

from modhost._base.errors import CallError
from modhost._base.tasks import loop_caller
from modhost._store import entries
from modhost._store.database import LOCK_SECONDS, Database, Sql
from modhost._store.operations import Operation

_Result = TypeVar("_Result")
_BATCH_JOBS = 256
_BATCH_BYTES = 1 << 20
_JOB_BYTES = 400  # What a waiting job holds besides its key and value.


class StoreTask(Generic[_Result]):
    """Work that goes ahead whether or not it is awaited, and even if its waiter is cancelled."""

    __slots__ = ("_done", "created", "finished", "on_done", "outcome", "size", "tenant", "work")

    def __init__(self, tenant: str, work: Operation | Callable[[Sql], _Result], size: int) -> None:
        self.tenant = tenant
        self.work = work
        self.size = size + _JOB_BYTES
        self.created = time.monotonic()
        self.outcome: object = None  # The result, or the exception to raise.
        self.finished = False
        self.on_done: Callable[[], None] | None = None
        self._done: anyio.Event | None = None

    def finish(self) -> None:
        self.finished = True
        if self.on_done:
            self.on_done()
        if self._done:
            self._done.set()

    def __await__(self) -> Generator[Any, None, _Result]:
        if not self.finished:
            self._done = self._done or anyio.Event()
            yield from self._done.wait().__await__()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return cast("_Result", self.outcome)


def settled(outcome: object) -> StoreTask[Any]:
    job: StoreTask[Any] = StoreTask("", lambda sql: None, 0)
    job.outcome = outcome
    job.finish()
    return job


class _Connector:
    """One connection, made when needed and made again when lost."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.sql: Sql | None = None

    def serve(self, batch: list[StoreTask[Any]]) -> Exception | None:
        """Give each job its outcome. Returns the database's error, if there was one."""
        fault = None
        try:
            outcomes = self._attempt(batch)
        except (self._database.error, OSError) as error:
            fault, outcomes = error, [unavailable(self._database, error) for _ in batch]
        except Exception as error:
            outcomes = [error] * len(batch)
        for job, outcome in zip(batch, outcomes, strict=True):
            job.outcome = outcome
        return fault

    def close(self) -> None:
        sql, self.sql = self.sql, None
        if sql:
            sql.connection.close()

    def _attempt(self, batch: list[StoreTask[Any]]) -> list[object]:
        was_connected = self.sql is not None
        sql = self.sql = self.sql or Sql(self._database, self._database.connect())
        sql.committing = False
        try:
            if isinstance(work := batch[0].work, Operation):
                return entries.apply_each(sql, [cast("Operation", job.work) for job in batch])
            return [work(sql)]
        except (self._database.error, OSError) as error:
            if self._database.threads:  # Otherwise this connection is the database.
                self.close()
            # After an unanswered COMMIT, a second try could count an increment twice.
            if sql.committing or not (was_connected and self._database.is_transient(error)):
                raise
        return self._attempt(batch)


def unavailable(database: Database, error: Exception) -> CallError:
    fault = CallError("the store is unavailable", "unavailable")
    # For the embedder's logs. A mod sees only the message above.
    fault.__cause__ = RuntimeError(database.explain(error))
    return fault


class StoreThreads:
    """Made, used and closed on the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._inline = None if database.threads else _Connector(database)
        self._changed = threading.Condition()
        self._backlogs: dict[str, deque[StoreTask[Any]]] = {}
        self._turns: deque[str] = deque()  # A tenant with a backlog is here, or is being served.
        self._queued_bytes: dict[str, int] = {}
        self._closing = False
        self._call_soon = loop_caller()
        self._threads: list[tuple[threading.Thread, anyio.Event]] = []
        for _ in range(database.threads):
            ended = anyio.Event()
            thread = threading.Thread(None, self._serve, "modhost-store", (ended,), daemon=True)
            thread.start()
            self._threads.append((thread, ended))

    @property
    def inline_sql(self) -> Sql | None:
        """The connection, if the database is in memory."""
        return self._inline.sql if self._inline else None

    def submit(self, job: StoreTask[_Result], most_bytes: int | None = None) -> StoreTask[_Result]:
        """Refuses the job if its tenant's waiting work would be over `most_bytes`."""
        queued = self._queued_bytes.get(job.tenant, 0)
        if self._closing:
            job.outcome = CallError("the store is closed", "unavailable")
        elif most_bytes is not None and queued and queued + job.size > most_bytes:
            advice = "await earlier calls before making more"
            job.outcome = CallError(
                f"past Limits.store_queue_bytes ({most_bytes:,}); {advice}", "limit"
            )
        elif self._inline:
            self._inline.serve([job])
        else:
            self._queued_bytes[job.tenant] = queued + job.size
            self._enqueue(job)
            return job
        job.finish()
        return job

    async def aclose(self) -> None:
        """Finish every job that was submitted, then end the threads."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        with anyio.CancelScope(shield=True):
            for thread, ended in self._threads:
                await ended.wait()
                thread.join()
        if self._inline:
            self._inline.close()

    def _enqueue(self, job: StoreTask[Any]) -> None:
        with self._changed:
            if job.tenant not in self._backlogs:
                self._backlogs[job.tenant] = deque()
                self._turns.append(job.tenant)
                self._changed.notify()
            self._backlogs[job.tenant].append(job)

    def _serve(self, ended: anyio.Event) -> None:
        connector = _Connector(self._database)
        try:
            while self._serve_batch(connector):
                pass
        finally:
            connector.close()
            self._call_soon(ended.set)

    def _serve_batch(self, connector: _Connector) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._turns or self._closing)
            if not self._turns:
                return False
            batch = self._take_batch()
        fault = connector.serve(batch)
        with self._changed:
            tenants = list(dict.fromkeys(job.tenant for job in batch))
            if fault:
                tenants = [*self._turns, *tenants]
                self._turns.clear()
                batch += self._fail_overdue(tenants, fault)
            for tenant in tenants:
                if self._backlogs[tenant]:
                    self._turns.append(tenant)
                else:
                    del self._backlogs[tenant]
            if len(self._turns) > 1:
                self._changed.notify()
            self._call_soon(self._finish, batch)
        return True

    def _take_batch(self) -> list[StoreTask[Any]]:
        """Operations from as many tenants as fit, or else the one job of another kind."""
        batch: list[StoreTask[Any]] = []
        share, size = max(4, _BATCH_JOBS // len(self._turns)), 0
        while self._turns and len(batch) < _BATCH_JOBS and size < _BATCH_BYTES:
            backlog = self._backlogs[self._turns[0]]
            if not isinstance(backlog[0].work, Operation):
                return batch or [self._backlogs[self._turns.popleft()].popleft()]
            self._turns.popleft()
            for _ in range(min(share, len(backlog))):
                if size >= _BATCH_BYTES or not isinstance(backlog[0].work, Operation):
                    break
                size += backlog[0].size
                batch.append(backlog.popleft())
        return batch

    def _fail_overdue(self, tenants: list[str], fault: Exception) -> list[StoreTask[Any]]:
        """Jobs that sat through a fault fail with it. Otherwise each batch of them would wait
        out a timeout of its own."""
        failed = []
        overdue = time.monotonic() - LOCK_SECONDS / 2
        for tenant in tenants:
            backlog = self._backlogs[tenant]
            while backlog and backlog[0].created < overdue:
                failed.append(job := backlog.popleft())
                job.outcome = unavailable(self._database, fault)
        return failed

    def _finish(self, batch: list[StoreTask[Any]]) -> None:
        for job in batch:
            if left := self._queued_bytes.pop(job.tenant) - job.size:
                self._queued_bytes[job.tenant] = left
            job.finish()
