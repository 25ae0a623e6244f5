"""Shares the worker's one thread between tenants, by the CPU that each has used lately."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from time import monotonic_ns
from typing import Protocol

from modhost_abi.chain.dispatch import Payer
from modhost_abi.chain.meter import CPU, Bucket
from modhost_abi.limits import Limits
from modhost_abi.wire import frames
from modhost_worker.loop.stopwatch import Stopwatch

SLICE_NS = 1_000_000
_HEAD_START_NS = 2 * SLICE_NS  # The most that a tenant gains by having been quiet.
_FRESH_NS_PER_SLOW_SLICE = 4 * SLICE_NS
_FRAMES_PER_CREDIT = 64
_BYTES_PER_FRAME = 16 << 10  # A larger one counts as several.
_FRAMES_PER_REQUEST = 6  # The supervisor may have to start a task for it.
_CREDITS = 3


class Work(Protocol):
    number: int  # The environment to blame if the worker ends or hangs during it.

    def work(self) -> None:
        """Do at most one slice, and queue itself again if there is more."""


class Job:
    """Long work outside any guest, as a generator that yields wherever it may be paused."""

    __slots__ = ("_payer", "_steps", "_tenant", "number")

    def __init__(self, tenant: "TenantQueue", payer: Payer, steps: Iterator[None]) -> None:
        self._tenant = tenant
        self._payer = payer
        self.number = payer.number
        self._steps = steps

    def work(self) -> None:
        began = monotonic_ns()
        if not self._tenant.advance(self._steps, began):
            self._tenant.queue(self, slow=True)
        self._payer.account[CPU] += self._tenant.stopwatch.cpu_since(began)


class TenantQueue:
    def __init__(
        self,
        name: str,
        limits: Limits,
        scheduler: "Scheduler",
        send: Callable[[frames.Frame, str], int],
    ) -> None:
        self.name = name
        self.limits = limits
        self.call_rate = Bucket(limits.calls_per_second)
        self.stopwatch = scheduler.stopwatch
        self.templates = 0
        self.fresh: deque[Work] = deque()
        self.slow: deque[Work] = deque()  # Steps that have already had a whole slice.
        self.urgent: deque[Work] = deque()  # Must be finished before anything else of its own.
        self.used_ns = 0
        self.fresh_ns = 0  # Since its last slow slice.
        self.in_line = False
        self.pings: list[frames.Ping] = []  # To echo when it has nothing left to run.
        self.credits = _CREDITS
        self._frames = 0
        self._scheduler = scheduler
        self._send = send

    def follow(self, limits: Limits) -> None:
        """The limits of its newest environment count for the tenant as a whole."""
        if limits.calls_per_second != self.limits.calls_per_second:
            self.call_rate = Bucket(limits.calls_per_second)
        self.limits = limits

    def queue(self, work: Work, slow: bool = False) -> None:
        (self.slow if slow else self.fresh).append(work)
        if not self.in_line:
            self._scheduler.line_up(self)

    def queue_urgent(self, work: Work) -> None:
        self.urgent.append(work)
        if not self.in_line:
            self._scheduler.line_up(self)

    @property
    def has_work(self) -> bool:
        return bool(self.fresh or self.slow or self.urgent)

    def advance(self, steps: Iterator[None], began: int) -> bool:
        """Run a generator until the slice that began then is over. True if it has ended."""
        end = began + SLICE_NS
        return not any(self.urgent or monotonic_ns() > end for _ in steps)

    def send(self, frame: frames.Frame) -> None:
        weight = _FRAMES_PER_REQUEST if type(frame) is frames.Request else 1
        self._frames += weight + self._send(frame, self.name) // _BYTES_PER_FRAME
        if self._frames >= _FRAMES_PER_CREDIT:
            self._frames = 0
            self.credits -= 1
            self._send(frames.Credit(self.name), self.name)

    def credit(self, *, forever: bool = False) -> None:
        self.credits += 1 << 62 if forever else 1
        if not self.in_line:
            self._scheduler.line_up(self)


class Scheduler:
    def __init__(self, ledger: memoryview) -> None:
        self._ledger = ledger
        self.line: list[tuple[int, int, TenantQueue]] = []
        self.stopwatch = Stopwatch()
        self._order = count()
        self._floor_ns = 0

    def line_up(self, tenant: TenantQueue) -> None:
        if tenant.credits > 0 and (tenant.fresh or tenant.slow or tenant.urgent):
            tenant.in_line = True
            if tenant.used_ns < self._floor_ns - _HEAD_START_NS:
                tenant.used_ns = self._floor_ns - _HEAD_START_NS
            heapq.heappush(self.line, (tenant.used_ns, next(self._order), tenant))

    def turn(self, now: int, flush: Callable[[], None]) -> TenantQueue:
        """Give about one slice to the tenant that has used least. Returns that tenant.
        Its frames are flushed before the books are done, since the supervisor waits for them."""
        used, _, tenant = heapq.heappop(self.line)
        while self.line and used < tenant.used_ns:  # Its frames have cost more since it lined up.
            used, _, tenant = heapq.heappushpop(
                self.line, (tenant.used_ns, next(self._order), tenant)
            )
        began = now - self.stopwatch.off_cpu
        fresh, ledger = tenant.fresh, self._ledger
        slow = tenant.urgent
        if not slow and (not fresh or tenant.fresh_ns > _FRESH_NS_PER_SLOW_SLICE):
            slow = tenant.slow
        is_slow = bool(slow)
        work = (slow or fresh).popleft()
        while True:
            ledger[frames.RUNNING] = work.number
            work.work()
            if is_slow or not fresh or tenant.urgent or tenant.credits <= 0:
                break
            if monotonic_ns() > now + SLICE_NS:
                break
            work = fresh.popleft()
        ledger[frames.RUNNING] = 0
        flush()
        spent = max(0, self.stopwatch.read() - began)
        tenant.fresh_ns = 0 if is_slow else tenant.fresh_ns + spent
        tenant.used_ns += spent
        self._floor_ns = max(self._floor_ns, used)
        tenant.in_line = False
        self.line_up(tenant)
        return tenant
