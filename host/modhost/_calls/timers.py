"""Rings one mod's `$.clock` calls when they are due."""

import heapq
from collections.abc import Callable
from itertools import count

import anyio

from modhost._base.tasks import Tasks
from modhost._capabilities.capability import Delay

_RUNG_AT_ONCE = 16


class Timers:
    """One mod's delays, on one task. With a task each, a flood would stall the embedder's loop."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._heap: list[tuple[float, int, int]] = []
        self._set: dict[int, tuple[int, Callable[[], None]]] = {}  # A key may be used again.
        self._order = count()
        self._sleep: anyio.CancelScope | None = None

    def add(self, key: int, delay: Delay, ring: Callable[[], None]) -> None:
        due, order = anyio.current_time() + delay.seconds, next(self._order)
        self._set[key] = (order, ring)
        heapq.heappush(self._heap, (due, order, key))
        if self._sleep is None:
            self._sleep = anyio.CancelScope()
            self._tasks.spawn(self._run)
        elif self._heap[0][1] == order:
            self._sleep.cancel()

    def cancel(self, key: int) -> None:
        if self._set.pop(key, None) and len(self._heap) > 2 * len(self._set):
            self._heap = [entry for entry in self._heap if self._is_set(*entry[1:])]
            heapq.heapify(self._heap)
            if not self._heap and self._sleep is not None:
                self._sleep.cancel()

    def clear(self) -> None:
        self._heap, self._set = [], {}
        if self._sleep is not None:
            self._sleep.cancel()

    def _is_set(self, order: int, key: int) -> bool:
        return key in self._set and self._set[key][0] == order

    async def _run(self) -> None:
        while self._heap:
            with anyio.CancelScope() as self._sleep:
                await anyio.sleep_until(self._heap[0][0])
            now = anyio.current_time()
            for _ in range(_RUNG_AT_ONCE):
                if not self._heap or self._heap[0][0] > now:
                    break
                _, order, key = heapq.heappop(self._heap)
                if self._is_set(order, key):
                    self._set.pop(key)[1]()
        self._sleep = None
