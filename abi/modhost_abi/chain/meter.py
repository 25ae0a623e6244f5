"""The three accounts of a run: CPU, await and idle time, in nanoseconds."""

from time import monotonic
from typing import Protocol

CPU, AWAIT, IDLE = range(3)


class Account(Protocol):
    """An environment's totals, indexed by CPU, AWAIT and IDLE."""

    def __getitem__(self, which: int, /) -> int: ...
    def __setitem__(self, which: int, amount: int, /) -> None: ...


class Meter:
    """Time between steps is await while something is pending, and idle otherwise. While a step
    is queued or running only its CPU counts, so nobody pays for standing in line."""

    __slots__ = (
        "account",
        "awaited",
        "budget",
        "capped_time",
        "capped_waits",
        "cpu",
        "free_waits",
        "idle",
        "mark",
        "steps",
    )

    account: Account
    budget: int  # For CPU plus idle.
    cpu: int
    idle: int
    awaited: int
    capped_time: int  # The part of `awaited` that counts towards the event's cap.
    free_waits: int  # `next`, a person, a tool: these may take any time.
    capped_waits: int  # Other `$` calls.
    steps: int
    mark: int

    def book(self, now: int) -> None:
        """Charge the time since the last booking. Call it before the waits change."""
        span = now - self.mark
        self.mark = now
        if self.steps:
            return
        if self.free_waits or self.capped_waits:
            self.awaited += span
            self.account[AWAIT] += span
            if not self.free_waits:
                self.capped_time += span
        else:
            self.idle += span
            self.account[IDLE] += span


class Bucket:
    """Allows `rate` units a second, and as many at once."""

    __slots__ = ("_filled", "_level", "_rate")

    def __init__(self, rate: float) -> None:
        self._rate = self._level = rate
        self._filled = monotonic()

    def take(self, amount: float = 1) -> bool:
        if amount > self._level:
            now = monotonic()
            self._level = min(self._rate, self._level + (now - self._filled) * self._rate)
            self._filled = now
            if amount > self._level:
                return False
        self._level -= amount
        return True
