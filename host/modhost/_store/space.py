"""One mod's store, as the event loop sees it: the real one, or a view that holds its writes."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from modhost._base.errors import CallError
from modhost._store import entries
from modhost._store.database import Sql, digest
from modhost._store.operations import (
    COMPARED_BYTES,
    FALSE,
    CompareAndSet,
    Delete,
    Draft,
    Get,
    Increment,
    Operation,
    Set,
    SpaceId,
    WriteOperation,
)
from modhost._store.threads import StoreTask, StoreThreads, settled
from modhost_abi.limits import Limits
from modhost_abi.values import MAX_INTEGER, Value, encode

_Result = TypeVar("_Result")
Clock = Callable[[], int]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class HasLimits(Protocol):
    """Whatever knows a tenant's limits, which may change while its mods run."""

    @property
    def limits(self) -> Limits: ...


class Access:
    """What all spaces share: the threads, and a way to read without them."""

    def __init__(self, threads: StoreThreads) -> None:
        self.threads = threads
        self.reader: Sql | None = None
        self.writing: dict[str, int] = {}  # Unfinished writes by tenant, which a read must follow.

    def write(self, job: StoreTask[_Result], most_bytes: int | None = None) -> StoreTask[_Result]:
        def done() -> None:
            if left := self.writing.pop(job.tenant) - 1:
                self.writing[job.tenant] = left

        self.writing[job.tenant] = self.writing.get(job.tenant, 0) + 1
        job.on_done = done
        return self.threads.submit(job, most_bytes)


class Space:
    """A tenant's operations take effect in the order in which they were called. Each is under way
    once called: cancelling the wait for it does not take it back. They reject with `CallError`."""

    __slots__ = ("_access", "_clock", "_id", "_plan", "_queue", "_revision")

    def __init__(
        self, access: Access, id: SpaceId, plan: HasLimits, clock: Clock, queue: str, revision: int
    ) -> None:
        self._access = access
        self._id = id
        self._plan = plan
        self._clock = clock
        self._queue = queue  # In which its jobs wait: as a rule, its tenant's.
        self._revision = revision

    def get(self, key: str) -> Value | Awaitable[Value | None] | None:
        """The value or None, at once where that takes no waiting."""
        access, space = self._access, self._id
        if (reader := access.reader) and self._queue not in access.writing:
            try:
                rows = reader.connection.execute(entries.GET, (space[0], digest(key))).fetchall()
            except reader.database.error:
                pass  # Another process is recovering the log, and a thread can wait for that.
            else:
                for value, expires in rows:
                    if expires is None or expires > self._clock():
                        return Value(value)
                return None
        return self._submit(Get(space, key, self._clock()))

    def set(self, key: str, value: Value, ttl_ms: float | None = None) -> Awaitable[None]:
        return self._write(Set, key, value, ttl_ms)

    def increment(self, key: str, by: float = 1, ttl_ms: float | None = None) -> Awaitable[Value]:
        """Gives the sum."""
        return self._write(Increment, key, encode(by), ttl_ms)

    def compare_and_set(
        self, key: str, expected: Value, value: Value, ttl_ms: float | None = None
    ) -> Awaitable[Value]:
        """Gives whether the key held `expected`, and so was set."""
        if len(expected) > COMPARED_BYTES:
            advice = "compare a version number under another key"
            problem = f"the expected value is over {COMPARED_BYTES:,} bytes; {advice}"
            return settled(CallError(problem, "limit"))
        return self._write(CompareAndSet, key, value, ttl_ms, expected)

    def delete(self, key: str) -> Awaitable[None]:
        return self._submit(Delete(self._id, key, self._clock()))

    def keys(self) -> Awaitable[list[str]]:
        """The keys, in the order in which they were first set."""
        now = self._clock()
        job = StoreTask(self._queue, lambda sql: self._list(sql, now), 0)
        return self._access.threads.submit(job, self._plan.limits.store_queue_bytes)

    def staged(self) -> "StagedSpace":
        return StagedSpace(
            self._access, self._id, self._plan, self._clock, self._queue, self._revision
        )

    def _write(
        self, kind: type[WriteOperation], key: str, value: Value, ttl_ms: float | None, *more: Value
    ) -> StoreTask[Any]:
        if not value:
            return settled(CallError("undefined cannot be stored; delete the key", "invalid"))
        if ttl_ms is not None and not 0 < ttl_ms <= MAX_INTEGER:
            return settled(CallError("ttlMs must be a positive number of milliseconds", "invalid"))
        now = self._clock()
        expires = None if ttl_ms is None else now + math.ceil(ttl_ms)
        quota = self._plan.limits.store_bytes
        return self._submit(kind(self._id, key, now, value, expires, quota, *more))

    def _submit(self, operation: Operation) -> StoreTask[Any]:
        operation.revision = self._revision
        job: StoreTask[Any] = StoreTask(self._queue, operation, operation.size)
        submit = self._access.write if operation.writes else self._access.threads.submit
        return submit(job, self._plan.limits.store_queue_bytes)

    def _list(self, sql: Sql, now: int) -> list[str]:
        return list(entries.keys(sql, self._id, now))


class StagedSpace(Space):
    """Reads see the real data with this view's writes on top. Nobody else sees those until
    `commit`, and without it they are dropped.

    The held writes are touched only by the store's threads, which serve a tenant's jobs in order.
    """

    __slots__ = ("_committed", "_draft", "_held", "_held_bytes", "_latest")

    def __init__(
        self, access: Access, id: SpaceId, plan: HasLimits, clock: Clock, queue: str, revision: int
    ) -> None:
        super().__init__(access, id, plan, clock, queue, revision)
        self._committed = False
        self._draft: Draft | None = None  # Has an entry only for a key in `_latest`.
        self._held: list[Operation] = []
        self._held_bytes = 0
        self._latest: dict[str, int] = {}  # Where in `_held` each key was last written.

    def commit(self) -> Awaitable[None]:
        """Apply the writes to the data as it is now, all or none. From here on this view is the
        real store. It rejects if they no longer fit, or a compare-and-set no longer holds."""
        self._committed = True
        if self._draft is None and self._queue not in self._access.writing:
            return settled(None)
        return self._access.write(StoreTask(self._queue, self._replay, 0))

    def get(self, key: str) -> Value | Awaitable[Value | None] | None:
        if key in self._latest:
            return self._submit(Get(self._id, key, self._clock()))
        return super().get(key)

    def _submit(self, operation: Operation) -> StoreTask[Any]:
        if self._committed:
            return super()._submit(operation)
        job = StoreTask(self._queue, lambda sql: self._hold(sql, operation), operation.size)
        return self._access.write(job, self._plan.limits.store_queue_bytes)

    def _hold(self, sql: Sql, operation: Operation) -> object:
        key = operation.key
        if key not in self._latest:
            live = entries.read(sql, [operation])[self._id]
            if not operation.writes:
                return operation.apply(live)
            if self._draft is None:
                used = live.used - entries.expired_bytes(sql, self._id, operation.now)
                self._draft = Draft(used, live.writes)
            if entry := live.find(key, operation.now):
                self._draft.entries[key] = entry
        draft = self._draft
        assert draft is not None
        try:
            return self._apply(draft, operation) if operation.writes else operation.apply(draft)
        finally:
            if key not in self._latest:
                draft.entries.pop(key, None)

    def _apply(self, draft: Draft, operation: Operation) -> object:
        earlier = self._held[self._latest[operation.key]] if operation.key in self._latest else None
        # Setting one key again and again holds only the last value.
        if not (type(operation) is Set and type(earlier) is Set and earlier.expires is None):
            earlier = None
        size = self._held_bytes + operation.size - (earlier.size if earlier else 0)
        if size > (most := 2 * self._plan.limits.store_bytes):
            problem = f"a mod may write {most:,} bytes while it loads, twice Limits.store_bytes"
            raise CallError(problem, "quota")
        answer = operation.apply(draft)
        if answer is FALSE:  # A compare-and-set that did not hold.
            return answer
        self._held_bytes = size
        if earlier:
            self._held[self._latest[operation.key]] = replace(operation, now=earlier.now)
        else:
            self._latest[operation.key] = len(self._held)
            self._held.append(operation)
        return answer

    def _list(self, sql: Sql, now: int) -> list[str]:
        places = entries.keys(sql, self._id, now)
        for key in self._latest:
            places.pop(key, None)
            if self._draft and (entry := self._draft.find(key, now)):
                places[key] = entry.place
        return sorted(places, key=places.__getitem__)

    def _replay(self, sql: Sql) -> None:
        try:
            if self._held:
                with entries.editing(sql, self._held) as drafts:
                    if self._revision >= (draft := drafts[self._id]).erased:
                        _apply_all(draft, self._held, self._plan.limits.store_bytes)
        except CallError:
            self._forget()
            raise
        self._forget()

    def _forget(self) -> None:
        self._draft, self._held, self._latest = None, [], {}


def _apply_all(draft: Draft, operations: list[Operation], quota: int) -> None:
    # Only the total at the end is held to the quota, since some earlier writes were merged.
    before = draft.used
    for operation in operations:
        unlimited = (
            replace(operation, quota=MAX_INTEGER)
            if isinstance(operation, WriteOperation)
            else operation
        )
        if unlimited.apply(draft) is FALSE:
            raise CallError("another session changed a key that it compared and set", "conflict")
    if draft.used > max(before, quota):
        raise CallError(f"its writes no longer fit in Limits.store_bytes ({quota:,})", "quota")
