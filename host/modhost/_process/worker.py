"""A worker through all its lives: blame for each death, strikes, and respawning."""

import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import anyio
import psutil

from modhost._base.errors import StartError
from modhost._base.log import log
from modhost._base.tasks import Tasks
from modhost._process.process import Process
from modhost._process.watchdog import kill_if_stuck_starting, wait_for_hang
from modhost_abi.limits import Limits
from modhost_abi.wire import frames
from modhost_abi.wire.records import APPEND, BUILTIN, PREPEND, USER

if TYPE_CHECKING:
    from modhost._mods.household import Household

State = Literal["starting", "serving", "respawning", "broken", "closed"]

MOVES: dict[tuple[State, str], State] = {
    ("starting", "ready"): "serving",
    ("serving", "died"): "respawning",
    ("respawning", "ready"): "serving",
    ("respawning", "failed"): "broken",
    ("broken", "recover"): "respawning",
}

# The tiers whose sandboxed mods are off from this many strikes on.
SHUT_OFF = {3: {USER}, 6: {PREPEND, USER, APPEND, BUILTIN}}

_RESPAWN_ATTEMPTS = 3  # Whatever killed a worker may kill the next as it starts.

_FAULTS = {
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGABRT,
    signal.SIGTRAP,
    signal.SIGSYS,
}


class Worker:
    process: Process  # The latest one that started.

    def __init__(self, limits: Limits, tasks: Tasks) -> None:
        self.state: State = "starting"
        self.strikes = 0
        self.households: set[Household] = set()
        self.yielded_at = 0  # When a caller that reads its own answers last let the loop run.
        self._limits = limits
        self._tasks = tasks
        self._settled = anyio.Event()
        self._start_error = ""

    def why_off(self, tier: int) -> str | None:
        """Why no sandboxed mod of this tier may run here, if that is so."""
        if self.state in ("broken", "closed"):
            return "the worker could not be restarted"
        if any(self.strikes >= strikes and tier in tiers for strikes, tiers in SHUT_OFF.items()):
            return f"the worker crashed {self.strikes} times with no mod to blame"
        return None

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"state": self.state, "strikes": self.strikes, "pid": None}
        if self.state == "serving":
            process = self.process
            facts |= {"pid": process.pid, "environments": len(process.environments)}
            with suppress(psutil.Error):
                memory = psutil.Process(process.pid).memory_info()
                facts["private_bytes"] = memory.rss - memory.shared
        return facts

    async def start(self) -> None:
        process = Process(self._limits)
        watch = anyio.CancelScope()

        async def watch_start() -> None:
            with watch:
                await kill_if_stuck_starting(process, self._limits.hang_ms)

        self._tasks.spawn(watch_start)
        try:
            log.bind()  # Imports structlog, which is slow, while the worker starts.
            await process.start()
        except BaseException:
            await process.reap()
            process.close()
            raise
        finally:
            watch.cancel()
        for wall, state in process.lockdown.items():
            if state != "applied":
                log.warning("worker runs without a wall", wall=wall, reason=state)
        self.process = process
        self._move("ready")
        self._tasks.spawn(self._supervise, process)

    async def settled(self) -> None:
        """Wait out a respawn."""
        while self.state == "respawning":
            await self._settled.wait()

    async def recover(self) -> None:
        """Forget the strikes. Raises `StartError` if the worker still cannot start."""
        await self.settled()
        self.strikes = 0
        if self.state == "broken":
            self._begin_respawn("recover")
            self._tasks.spawn(self._respawn)  # It must end even if the caller is cancelled.
            await self.settled()
        if self.state == "broken":
            raise StartError(self._start_error)

    async def aclose(self) -> None:
        started, self.state = self.state != "starting", "closed"
        self._settled.set()
        if started:
            await self.process.reap()
            self.process.close()

    def _move(self, event: str) -> None:
        self.state = MOVES[self.state, event]
        self._settled.set()
        self._settled = anyio.Event()

    def _begin_respawn(self, event: str) -> None:
        self._move(event)
        for household in self.households:
            household.hold()

    async def _supervise(self, process: Process) -> None:
        hung_in: int | None = None

        async def watch() -> None:
            nonlocal hung_in
            hung_in = await wait_for_hang(process, self._limits.hang_ms)
            process.kill()
            group.cancel_scope.cancel()  # A forked child may have unregistered the reader.

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            await process.serve()
            group.cancel_scope.cancel()
        self._begin_respawn("died")
        status = await process.reap()
        if hung_in is not None:
            self._blame(hung_in, "hung")
        else:
            inside = process.ledger[frames.RUNNING] if -status in _FAULTS else 0
            self._blame(inside, f"died ({_describe(status)})")
        process.close()
        await self._respawn()

    def _blame(self, environment: int, what: str) -> None:
        if culprit := self.process.environments.get(environment):
            culprit.convict(what)
            return
        self.strikes += 1
        log.error("worker lost with no mod to blame", what=what, strikes=self.strikes)
        for household in list(self.households):
            household.enforce_shut_off()

    async def _respawn(self) -> None:
        for _ in range(_RESPAWN_ATTEMPTS):
            try:
                await self.start()
                break
            except (StartError, OSError) as error:
                self._start_error = str(error)
        else:
            log.error("worker cannot be restarted", reason=self._start_error)
            self._move("failed")
        for household in self.households:
            self._tasks.spawn(household.revive)


def _describe(status: int) -> str:
    return (signal.strsignal(-status) or "a signal") if status < 0 else f"status {status}"
