"""Shares the worker's one thread between tenants, by the CPU that each has used lately."""

import heapq
from collections import deque
from collections.abc import Callable
from itertools import count
from time import monotonic_ns, thread_time_ns
from typing import Protocol

from modhost_abi.chain.meter import Bucket
from modhost_abi.limits import Limits
from modhost_abi.wire import frames
from modhost_worker.loop.stopwatch import Stopwatch

SLICE_NS = 1_000_000
_HEAD_START_NS = 2 * SLICE_NS  # The most that a tenant gains by having been quiet.
_FRESH_NS_PER_SLOW_SLICE = 4 * SLICE_NS
_FRAMES_PER_CREDIT = 64
_CREDITS = 3


class Work(Protocol):
    def work(self) -> None:
        """Do at most one slice, and queue itself again if there is more."""


class TenantQueue:
    def __init__(
        self, name: str, limits: Limits, scheduler: "Scheduler", send: Callable[..., None]
    ) -> None:
        self.name = name
        self.call_rate = Bucket(limits.calls_per_second)
        self.stopwatch = scheduler.stopwatch
        self.environments = 0
        self.fresh: deque[Work] = deque()
        self.slow: deque[Work] = deque()  # Steps that have already had a whole slice.
        self.used_ns = 0
        self.fresh_ns = 0  # Since its last slow slice.
        self.in_line = False
        self.pings: list[frames.Ping] = []  # To echo when it has nothing left to run.
        self.credits = _CREDITS
        self._frames = 0
        self._scheduler = scheduler
        self._send = send

    def queue(self, work: Work, slow: bool = False) -> None:
        (self.slow if slow else self.fresh).append(work)
        if not self.in_line:
            self._scheduler.line_up(self)

    def send(self, frame: frames.Frame) -> None:
        self._send(frame)
        self._frames += 1
        if self._frames == _FRAMES_PER_CREDIT:
            self._frames = 0
            self.credits -= 1
            self._send(frames.Credit(self.name))

    def credit(self, *, forever: bool = False) -> None:
        self.credits += 1 << 62 if forever else 1
        if not self.in_line:
            self._scheduler.line_up(self)


class Scheduler:
    def __init__(self) -> None:
        self.line: list[tuple[int, int, TenantQueue]] = []
        self.stopwatch = Stopwatch()
        self._order = count()
        self._floor_ns = 0

    def line_up(self, tenant: TenantQueue) -> None:
        if tenant.credits > 0 and (tenant.fresh or tenant.slow):
            tenant.in_line = True
            tenant.used_ns = max(tenant.used_ns, self._floor_ns - _HEAD_START_NS)
            heapq.heappush(self.line, (tenant.used_ns, next(self._order), tenant))

    def turn(self) -> tuple[TenantQueue, Work]:
        """Give about one slice to the tenant that has used least. Returns what ran last."""
        used, _, tenant = heapq.heappop(self.line)
        self._floor_ns = max(self._floor_ns, used)
        began = self.stopwatch.read()
        fresh = tenant.fresh
        if tenant.slow and (not fresh or tenant.fresh_ns > _FRESH_NS_PER_SLOW_SLICE):
            work = tenant.slow.popleft()
            work.work()
            spent = thread_time_ns() - began
            tenant.fresh_ns = 0
        else:
            end = monotonic_ns() + SLICE_NS
            while True:
                work = fresh.popleft()
                work.work()
                if not fresh or tenant.credits <= 0 or monotonic_ns() > end:
                    break
            spent = thread_time_ns() - began
            tenant.fresh_ns += spent
        tenant.used_ns += spent
        tenant.in_line = False
        self.line_up(tenant)
        return tenant, work
