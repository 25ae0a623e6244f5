"""A clock that moves only when the test says so."""

import heapq
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from modhost.types import Api, Next, On, Result

_MOST_RELEASES = 100_000


class Clock:
    """Serves `$.clock`, and the time of day in sandboxes: `datetime.now()` and `Date`.
    Budgets, `asyncio.sleep` and `setTimeout` stay on real time."""

    def __init__(
        self,
        run: Callable[..., Any],
        settle: Callable[[], Awaitable[None]],
        show: Callable[[], None],
    ) -> None:
        self.now: float = 0  # Milliseconds since 1970. Setting it fires no timer.
        self._show = show
        self._run = run
        self._settle = settle
        self._waits: list[tuple[float, int, anyio.Event]] = []
        self._order = itertools.count()

    def advance(self, ms: float) -> None:
        """Fire the timers that fall due, in order, letting each one's work finish first."""
        if not ms >= 0:
            raise ValueError(f"the clock only moves forward, not by {ms!r} ms")
        self._run(self._advance, self.now + ms)

    async def _advance(self, target: float) -> None:
        for _ in range(_MOST_RELEASES):
            await self._settle()
            if not self._waits or self._waits[0][0] > target:
                self.now = target
                self._show()
                return
            due, _, released = heapq.heappop(self._waits)
            self.now = max(self.now, due)
            self._show()
            released.set()
        raise AssertionError(f"over {_MOST_RELEASES:,} timers fired in one advance")

    def _register(self, on: On) -> None:
        @on("clock.now")
        async def now(api: Api, e: Any, next: Next) -> Result:
            return {"value": self.now}

        @on("clock.sleep")
        @on("clock.after")
        @on("clock.every")
        async def wait(api: Api, e: Any, next: Next) -> Result:
            due, released = self.now + max(e["ms"], next.event == "clock.every"), anyio.Event()
            heapq.heappush(self._waits, (due, self._order.__next__(), released))
            await released.wait()
            return {"value": None}
