"""A worker through all its lives: it notices each death, and starts the next process."""

import signal
from typing import Any, Literal, Protocol

import anyio

from modhost._base import system
from modhost._base.errors import StartError
from modhost._base.log import log
from modhost._base.tasks import Tasks
from modhost._process.launcher import Launcher
from modhost._process.process import Process, Suspect
from modhost._process.watchdog import kill_if_stuck_starting, wait_for_hang
from modhost_abi.wire import frames

State = Literal["starting", "serving", "respawning", "broken", "closed"]

MOVES: dict[tuple[State, str], State] = {
    ("starting", "ready"): "serving",
    ("serving", "died"): "respawning",
    ("respawning", "ready"): "serving",
    ("respawning", "failed"): "broken",
    ("broken", "failed"): "broken",
    ("broken", "ready"): "serving",
}

# Whatever killed a worker may kill the next as it starts. Dispatches wait for the first few
# attempts; after those the worker counts as broken, and is still tried again.
_AWAITED_ATTEMPTS = 5
_FIRST_DELAY_SECONDS = 0.05
_LONGEST_DELAY_SECONDS = 10

_FAULTS = {
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGABRT,
    signal.SIGTRAP,
    signal.SIGSYS,
}
_GAUGES = {
    "awake": frames.AWAKE,
    "wakings": frames.WAKINGS,
    "template_bytes": frames.TEMPLATE_BYTES,
    "accounted_bytes": frames.ACCOUNTED_BYTES,
}


class WorkerListener(Protocol):
    async def on_death(self, inside: Suspect | None, what: str) -> None:
        """`inside` is the environment that it faulted in, or hung in while using CPU."""

    async def on_broken(self) -> None: ...

    async def on_respawn(self) -> None: ...


class Worker:
    process: Process  # The latest one that started.

    def __init__(self, launcher: Launcher, tasks: Tasks, listener: WorkerListener) -> None:
        self.state: State = "starting"
        self._launcher = launcher
        self._limits = launcher.limits
        self._tasks = tasks
        self._listener = listener
        self._moved = anyio.Event()
        self._pause = anyio.CancelScope()  # Between two attempts to start.
        self._start_error = ""

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"state": self.state, "pid": None}
        if self.state == "serving":
            process = self.process
            facts |= {"pid": process.pid, "environments": len(process.environments)}
            facts |= {name: process.ledger[word] for name, word in _GAUGES.items()}
            facts["private_bytes"] = system.private_bytes(process.pid)
        return facts

    async def start(self) -> None:
        process = Process(self._launcher.worker(), self._limits)
        watch = anyio.CancelScope()

        async def watch_start() -> None:
            with watch:
                await kill_if_stuck_starting(process, self._limits.hang_ms)

        self._tasks.spawn(watch_start)
        try:
            await process.start()
            self._launcher.check_walls(process.lockdown)
        except BaseException:
            await process.reap()
            process.close()
            raise
        finally:
            watch.cancel()
        self.process = process
        self._move("ready")
        self._tasks.spawn(self._supervise, process)

    async def settled(self) -> None:
        """Wait out a respawn."""
        while self.state == "respawning":
            await self._moved.wait()

    async def mend(self) -> None:
        """Try a broken worker again now. Raises `StartError` if it still cannot start."""
        await self.settled()
        for _ in range(2):  # The first attempt to end may have begun before the cause was removed.
            if self.state == "broken":
                self._pause.cancel()
                await self._moved.wait()
        if self.state == "broken":
            raise StartError(self._start_error)

    async def aclose(self) -> None:
        started, self.state = self.state != "starting", "closed"
        self._moved.set()
        if started:
            await self.process.reap()
            self.process.close()
            await self.process.lose_environments()

    def _move(self, event: str) -> None:
        self.state = MOVES[self.state, event]
        self._moved.set()
        self._moved = anyio.Event()

    async def _supervise(self, process: Process) -> None:
        """No error may end this before the respawn, or dispatches would wait for ever."""
        hung_in = 0
        try:
            hung_in = await self._serve(process)
        except Exception:
            log.exception("supervision of the worker failed", pid=process.pid)
        self._move("died")
        try:
            await self._account_for(process, hung_in)
        except Exception:
            log.exception("death of the worker not handled", pid=process.pid)
        finally:
            process.close()
        self._tasks.spawn(process.lose_environments)
        await self._respawn()

    async def _serve(self, process: Process) -> int:
        """Until the worker ends. Returns the environment that it hung in, or 0."""
        hung_in = 0

        async def watch() -> None:
            nonlocal hung_in
            hung_in = await wait_for_hang(process, self._limits.hang_ms)
            process.hung = True
            process.kill()
            group.cancel_scope.cancel()  # A forked child may have unregistered the reader.

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            await process.serve()
            group.cancel_scope.cancel()
        return hung_in

    async def _account_for(self, process: Process, hung_in: int) -> None:
        status = await process.reap()
        if process.hung:
            inside, what = hung_in, "hung"
        else:
            inside = process.ledger[frames.RUNNING] if -status in _FAULTS else 0
            what = f"died ({_describe(status)})"
        await self._listener.on_death(process.environments.get(inside), what)

    async def _respawn(self) -> None:
        attempts, delay = 0, _FIRST_DELAY_SECONDS
        while True:
            try:
                await self.start()
                break
            except Exception as error:
                attempts, self._start_error = attempts + 1, str(error)
            self._pause = anyio.CancelScope()
            if attempts >= _AWAITED_ATTEMPTS:
                self._move("failed")
            if attempts == _AWAITED_ATTEMPTS:
                log.error("worker cannot be restarted", reason=self._start_error)
                self._tasks.spawn(self._listener.on_broken)
            with self._pause:
                await anyio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY_SECONDS)
        await self._listener.on_respawn()


def _describe(status: int) -> str:
    return (signal.strsignal(-status) or "a signal") if status < 0 else f"status {status}"
