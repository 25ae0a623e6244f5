"""Adds up the time that a mod's instances, or a tenant's, have used."""

from collections.abc import Generator
from typing import Protocol

from modhost._base.records import Usage


class Metered(Protocol):
    def account(self) -> list[int]:
        """CPU, await and idle time, in nanoseconds."""


class Tally:
    __slots__ = ("_open", "_past", "alive")

    def __init__(self) -> None:
        self.alive = 0  # Of the open ones. A dead one stays open until its account is final.
        self._open: dict[Metered, None] = {}
        self._past = 0, 0, 0

    def add(self, instance: Metered) -> None:
        self._open[instance] = None
        self.alive += 1

    def settle(self, instance: Metered, account: list[int]) -> None:
        del self._open[instance]
        cpu, awaited, idle = self._past
        self._past = cpu + account[0], awaited + account[1], idle + account[2]

    @property
    def is_settled(self) -> bool:
        return not self._open

    def total_in_steps(self, other_cpu_ns: int) -> Generator[None, None, list[int]]:
        """Yields wherever the loop may be given a turn. It misses those that close meanwhile."""
        cpu, awaited, idle = self._past
        for count, instance in enumerate(list(self._open), 1):
            if instance in self._open:
                account = instance.account()
                cpu, awaited, idle = cpu + account[0], awaited + account[1], idle + account[2]
            if not count % 256:
                yield
        return [cpu + other_cpu_ns, awaited, idle]

    def usage(self, other_cpu_ns: int = 0) -> Usage:
        accounts = (each.account() for each in self._open)
        return Usage.total([self._past, (other_cpu_ns, 0, 0), *accounts])
