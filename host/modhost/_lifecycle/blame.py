"""Decides who answers for a worker's death, and brings that worker's sessions back."""

from typing import Any, Protocol

import anyio

from modhost._base.log import log
from modhost._base.slices import in_slices
from modhost._base.tasks import Tasks
from modhost._process.launcher import Launcher
from modhost._process.process import Suspect
from modhost._process.worker import Worker
from modhost_abi.wire.records import APPEND, BUILTIN, PREPEND, USER

# The tiers whose sandboxed mods are off from this many strikes on.
SHUT_OFF = {3: {USER}, 6: {PREPEND, USER, APPEND, BUILTIN}}

# A `session.start` may wait for a person, and the other idle sessions must not wait for that.
_REVIVAL_SECONDS = 0.05


class Revivable(Protocol):
    def enforce_shut_off(self) -> None: ...

    def revive(self) -> anyio.Event | None:
        """Begin to replace the mods that died, if any did. The event is set when they are back."""


class SupervisedWorker:
    def __init__(self, launcher: Launcher, tasks: Tasks) -> None:
        self.worker = Worker(launcher, tasks, self)
        self.strikes = 0
        self.sessions: dict[Revivable, None] = {}  # In the order of opening.

    def describe(self) -> dict[str, Any]:
        return {"strikes": self.strikes, **self.worker.describe()}

    def why_off(self, tier: int) -> str | None:
        """Why no sandboxed mod of this tier may run here, if that is so."""
        if self.worker.state in ("broken", "closed"):
            return "the worker could not be restarted"
        if any(self.strikes >= strikes and tier in tiers for strikes, tiers in SHUT_OFF.items()):
            return f"the worker crashed {self.strikes} times with no mod to blame"
        return None

    async def on_death(self, inside: Suspect | None, what: str) -> None:
        if inside is not None:
            inside.blame(what)
            return
        self.strikes += 1
        log.error("worker lost with no mod to blame", what=what, strikes=self.strikes)
        if self.why_off(USER):
            await self._enforce_shut_off()

    async def on_broken(self) -> None:
        await self._enforce_shut_off()

    async def on_respawn(self) -> None:
        """A session that is used revives itself at once. The idle ones come back one at a time,
        for the sake of their timers, and so never stand in its way."""
        process = self.worker.process
        for session in reversed(list(self.sessions)):
            if not process.alive:
                return
            if (back := session.revive()) is not None:
                with anyio.move_on_after(_REVIVAL_SECONDS):
                    await back.wait()

    async def _enforce_shut_off(self) -> None:
        await in_slices(list(self.sessions), lambda session: session.enforce_shut_off())
