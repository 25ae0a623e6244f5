"""Divides the embedding process's threads, descriptors and memory between tenants."""

import resource
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from time import thread_time_ns
from typing import TypeVar

import anyio

from modhost._base.errors import CallError
from modhost._base.recent import Room
from modhost._base.tasks import MAX_THREADS, Tasks
from modhost_abi.chain.meter import Bucket
from modhost_abi.limits import Limits

_Result = TypeVar("_Result")

_TENANT_THREADS = 32
_FILES, _TENANT_FILES = 64, 4  # Threads that work on files. A read takes ten times a file's size.
_HOST_THREADS = 32  # Kept back for the host's own work.
_LOGGING_MODS = 16  # A tenant may log as much as this many mods at their full rate.
_MOST_DESCRIPTORS = 4096
_ENDINGS, _TENANT_ENDINGS = 512, 64


class Pool:
    """Places that all tenants share. A tenant gets another only while it holds fewer than are
    free, so a few busy tenants cannot take them all. Those that wait are served in turn."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._held: dict[str, int] = {}
        self._waiting: dict[str, dict[anyio.Event, int]] = {}  # Each with its tenant's cap.

    async def take(self, tenant: str, most: int) -> None:
        if tenant not in self._waiting and self._grant(tenant, most):
            return
        granted = anyio.Event()
        self._waiting.setdefault(tenant, {})[granted] = most
        try:
            await granted.wait()
        except BaseException:
            if granted.is_set():
                self.give_back(tenant)
            else:
                self._leave_line(tenant, granted)
            raise

    def give_back(self, tenant: str) -> None:
        self._free += 1
        if left := self._held.pop(tenant) - 1:
            self._held[tenant] = left
        while self._free and self._serve_one():
            pass

    @asynccontextmanager
    async def place(self, tenant: str, most: int) -> AsyncIterator[None]:
        await self.take(tenant, most)
        try:
            yield
        finally:
            self.give_back(tenant)

    def _grant(self, tenant: str, most: int) -> bool:
        held = self._held.get(tenant, 0)
        if held >= min(most, self._free):
            return False
        self._held[tenant] = held + 1
        self._free -= 1
        return True

    def _serve_one(self) -> bool:
        for tenant, line in self._waiting.items():
            granted, most = next(iter(line.items()))
            if self._grant(tenant, most):
                self._waiting[tenant] = self._waiting.pop(tenant)  # To the back.
                self._leave_line(tenant, granted)
                granted.set()
                return True
        return False

    def _leave_line(self, tenant: str, granted: anyio.Event) -> None:
        del self._waiting[tenant][granted]
        if not self._waiting[tenant]:
            del self._waiting[tenant]


class Pools:
    """One host's. Fetches and children together leave the embedder half of its descriptors."""

    def __init__(self) -> None:
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        descriptors = allowed if 0 < allowed < _MOST_DESCRIPTORS else _MOST_DESCRIPTORS
        self.threads = Pool(MAX_THREADS - _HOST_THREADS - _FILES)
        self.files = Pool(_FILES)
        self.fetches = Pool(max(1, descriptors // 4))
        self.children = Pool(max(1, descriptors // 16))  # Each has three pipes and a pidfd.
        self.endings = Pool(_ENDINGS)


class Allowance:
    """Bytes that are held for a tenant. What a child takes, it also takes of its parent."""

    __slots__ = ("_limit", "_most", "_parent", "used")

    def __init__(self, limit: str, most: int, parent: "Allowance | None" = None) -> None:
        self.used = 0
        self._limit = limit  # As an error names it.
        self._most = most
        self._parent = parent

    def child(self) -> "Allowance":
        return Allowance(self._limit, self._most, self)

    def fitted(self, weight: int) -> int:
        """What a value of that weight counts as. The heaviest that the other limits allow must find
        room, and leave some for small ones."""
        return min(weight, self._most * 3 // 4)

    def check(self, size: int) -> None:
        """`take`, but with nothing taken."""
        self.take(size)
        self.take(-size)

    def take(self, size: int) -> None:
        """Raises `CallError` if there is no room. A negative size gives bytes back."""
        if size > 0 and self.used + size > self._most:
            raise CallError(f"past {self._limit} ({self._most:,})", "limit")
        if self._parent is not None:
            self._parent.take(size)
        self.used += size

    def close(self) -> None:
        """Give everything back to the parent, for good."""
        self.take(-self.used)
        self._parent = None


class Share:
    """One tenant's part of the embedding process."""

    def __init__(self, tenant: str, limits: Limits, tasks: Tasks, pools: Pools) -> None:
        self.tenant = tenant
        self.cpu_ns = 0  # Spent for it in threads and in helper processes.
        self.pending = Allowance("Limits.tenant_pending_bytes", limits.tenant_pending_bytes)
        # What hooks have added to the events that are open.
        self.added = Allowance("Limits.tenant_pending_bytes", limits.tenant_pending_bytes)
        self.held = Allowance("Limits.tenant_state_bytes", limits.tenant_state_bytes)
        self.remembered = Room(limits.tenant_state_bytes // 4)
        self.merging = anyio.Lock(fast_acquire=True)  # A large result, with the tool's own.
        self.log_rate = Bucket(_LOGGING_MODS * limits.log_bytes_per_second)
        self._limits = limits
        self._tasks = tasks
        self._pools = pools

    def fetching(self) -> AbstractAsyncContextManager[None]:
        return self._pools.fetches.place(self.tenant, self._limits.tenant_fetches)

    def running_child(self) -> AbstractAsyncContextManager[None]:
        return self._pools.children.place(self.tenant, self._limits.tenant_processes)

    def ending(self) -> AbstractAsyncContextManager[None]:
        """Thousands of `session.end` hooks at once would share the worker until all timed out."""
        return self._pools.endings.place(self.tenant, _TENANT_ENDINGS)

    async def in_thread(self, work: Callable[..., _Result], *arguments: object) -> _Result:
        return await self._in_thread(self._pools.threads, _TENANT_THREADS, work, *arguments)

    async def on_a_file(self, work: Callable[[], _Result]) -> _Result:
        return await self._in_thread(self._pools.files, _TENANT_FILES, work)

    async def _in_thread(
        self, pool: Pool, most: int, work: Callable[..., _Result], *arguments: object
    ) -> _Result:
        """A thread counts against its tenant until it ends, even once nobody waits for it.
        Otherwise a mod could take every thread by giving up on one slow call after another."""
        claim = threading.Lock()  # Whoever takes it gives the place back.

        def run() -> _Result:
            if not claim.acquire(blocking=False):
                raise CallError("the call was aborted", "aborted")
            began = thread_time_ns()
            try:
                return work(*arguments)
            finally:
                self._tasks.from_thread(self._end_thread, pool, thread_time_ns() - began)

        await pool.take(self.tenant, most)
        try:
            return await self._tasks.in_thread(run)
        finally:
            if claim.acquire(blocking=False):
                self._end_thread(pool, 0)

    def _end_thread(self, pool: Pool, cpu_ns: int) -> None:
        self.cpu_ns += cpu_ns
        pool.give_back(self.tenant)
