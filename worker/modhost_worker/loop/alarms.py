"""Everything in the worker that waits for a time: guests' timers, and runs' deadlines."""

import heapq
from collections.abc import Callable, Iterable
from itertools import count
from time import thread_time_ns
from typing import Protocol

NEVER = 1 << 62
# Deadlines are found by looking at every live run, which spares each step a heap entry.
_LONGEST_GAP_NS = 500_000_000
_SHORTEST_GAP_NS = 2_000_000
# No tenant pays for ringing, so a flood of timers or of deadlines must not take over the loop.
_TIMERS_PER_RING = 100
_GAP_PER_SWEEP = 10


class Watched(Protocol):
    def expire_overdue(self, now: int) -> int:
        """End the runs that are out of time. Returns when to look again, or NEVER."""

    def forgive(self, span: int) -> None:
        """Charge nobody for the last `span` nanoseconds."""


class Alarm:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action


class Alarms:
    def __init__(self, watched: Callable[[], Iterable[Watched]]) -> None:
        self.due = NEVER  # When `ring` next has something to do.
        self._watched = watched
        self.sweep_due = NEVER
        self._timers: list[tuple[int, int, Alarm]] = []
        self._cancelled = 0
        self._order = count()

    def at(self, due: int, action: Callable[[], None]) -> Alarm:
        timer = Alarm(action)
        heapq.heappush(self._timers, (due, next(self._order), timer))
        self.due = min(self.due, due)
        return timer

    def cancel(self, timer: Alarm) -> None:
        timer.action = None
        self._cancelled += 1
        if self._cancelled > len(self._timers) // 2:
            self._timers = [entry for entry in self._timers if entry[2].action]
            heapq.heapify(self._timers)
            self._cancelled = 0

    def sweep_by(self, due: int, now: int) -> None:
        due = min(due, now + _LONGEST_GAP_NS)
        if due < self.sweep_due:
            self.sweep_due = due
            self.due = min(self.due, due)

    def ring(self, now: int) -> None:
        for _ in range(_TIMERS_PER_RING):
            if not self._timers or self._timers[0][0] > now:
                break
            if action := heapq.heappop(self._timers)[2].action:
                action()
        if now >= self.sweep_due:
            self.sweep_due, began = NEVER, thread_time_ns()
            due = min((each.expire_overdue(now) for each in list(self._watched())), default=NEVER)
            if due < NEVER:
                gap = max(_SHORTEST_GAP_NS, _GAP_PER_SWEEP * (thread_time_ns() - began))
                self.sweep_by(max(due, now + gap), now)
        self.due = min(self.sweep_due, self._timers[0][0] if self._timers else NEVER)

    def forgive(self, span: int) -> None:
        for each in self._watched():
            each.forgive(span)
