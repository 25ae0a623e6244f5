"""Everything in the worker that waits for a time: guests' timers, and runs' deadlines."""

import heapq
from collections.abc import Callable
from itertools import count
from typing import Protocol

NEVER = 1 << 62
# An action only queues work for a tenant, but nobody pays for ringing, so it is rationed.
_ALARMS_PER_RING = 100


class Watched(Protocol):
    def forgive(self, span: int) -> None:
        """Charge nobody for the last `span` nanoseconds."""


class Alarm:
    __slots__ = ("action", "due")

    def __init__(self, due: int, action: Callable[[], None]) -> None:
        self.due = due
        self.action: Callable[[], None] | None = action


class Alarms:
    def __init__(self) -> None:
        self.due = NEVER  # When `ring` next has something to do.
        self.watched: set[Watched] = set()  # The environments that have a run with a deadline.
        self._heap: list[tuple[int, int, Alarm]] = []
        self._cancelled = 0
        self._order = count()

    def at(self, due: int, action: Callable[[], None]) -> Alarm:
        alarm = Alarm(due, action)
        heapq.heappush(self._heap, (due, next(self._order), alarm))
        self.due = min(self.due, due)
        return alarm

    def cancel(self, alarm: Alarm) -> None:
        alarm.action = None
        self._cancelled += 1
        if self._cancelled > len(self._heap) // 2:
            self._heap = [entry for entry in self._heap if entry[2].action]
            heapq.heapify(self._heap)
            self._cancelled = 0

    def ring(self, now: int) -> None:
        for _ in range(_ALARMS_PER_RING):
            if not self._heap or self._heap[0][0] > now:
                break
            if action := heapq.heappop(self._heap)[2].action:
                action()
        self.due = self._heap[0][0] if self._heap else NEVER

    def forgive(self, span: int) -> None:
        for each in self.watched:
            each.forgive(span)
