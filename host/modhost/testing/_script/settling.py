"""Waits until a test's mods have nothing left to run."""

from collections.abc import Iterator

import anyio
import anyio.lowlevel

from modhost._lifecycle.parts import SessionParts
from modhost._process.worker import Worker
from modhost_abi.chain.meter import CPU

# A round lets the host's tasks run, and then the worker's. An event in flight can pass from one to
# the other and back without entering a guest, so then one quiet round proves nothing.
_QUIET_ROUNDS = 2
_TURNS_PER_ROUND = 4
# A stub that answers `clock.every` at once keeps its mod busy for ever.
_MOST_ROUNDS = 1000
_MOST_ROUNDS_AFTER_EVENT = 100


class Settling:
    def __init__(self, parts: SessionParts, worker: Worker, ids: Iterator[int]) -> None:
        self.is_stirred = False  # A mod has made a call since all was last quiet.
        self.seconds = 0.0  # Spent waiting, in this test.
        self._instances = parts.instances
        self._running = parts.dispatcher.running
        self._tenant = parts.facts.tenant
        self._worker = worker
        self._ids = ids
        self._after_events = 0

    @property
    def is_quiet(self) -> bool:
        return not (self.is_stirred or self._running)

    async def settle(self) -> None:
        """Also waits for the events that are about to be answered."""
        while True:
            await self._quiet(_MOST_ROUNDS)
            if not self._after_events:
                return

    async def after_event(self) -> None:
        """Let the calls that a hook did not wait for reach their stubs."""
        self._after_events += 1
        try:
            await self._quiet(_MOST_ROUNDS_AFTER_EVENT)
        finally:
            self._after_events -= 1

    async def _quiet(self, most_rounds: int) -> None:
        quiet, before = 0, self._cpu()
        for _ in range(most_rounds):
            began = anyio.current_time()
            for _ in range(_TURNS_PER_ROUND):
                await anyio.lowlevel.checkpoint()
            await self._worker.process.drained(self._tenant, next(self._ids)).wait()
            self.seconds += anyio.current_time() - began
            now = self._cpu()
            quiet, before = quiet + 1 if now == before else 0, now
            if quiet >= (_QUIET_ROUNDS if self._running else 1):
                self.is_stirred = False
                return

    def _cpu(self) -> int:
        return sum(instance.account()[CPU] for instance in self._instances.values())
