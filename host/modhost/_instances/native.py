"""The environment of one of the embedder's own mods: the same protocol, with no sandbox."""

import inspect
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import lru_cache
from time import monotonic_ns
from types import ModuleType

import anyio

from modhost._base.tasks import Tasks
from modhost._instances.program import Register
from modhost_abi.chain.environment import BrokenGuest, Environment
from modhost_abi.chain.hook_run import HookRun
from modhost_abi.chain.meter import Bucket
from modhost_abi.chain.run import Run
from modhost_abi.limits import Limits
from modhost_abi.values import Value
from modhost_abi.wire import frames
from modhost_abi.wire.guest import JSON, GuestMessage
from modhost_abi.wire.kinds import WAKE
from modhost_abi.wire.records import Failure

_RECENT_RUNS = 256


class Native(Environment):
    """Nothing can stop trusted code, so it has no budget. Its own time counts as idle."""

    confined = False

    def __init__(
        self,
        number: int,
        name: str,
        register: Register,
        limits: Limits,
        tasks: Tasks,
        send: Callable[[frames.Frame], None],
    ) -> None:
        self.totals = [0, 0, 0]
        rate = Bucket(limits.calls_per_second)
        super().__init__(number, name, limits, JSON, self.totals, send, rate)
        self.hook_ms = self.handler_ms = 0
        self._tasks = tasks
        # It brings the whole Python SDK, which a host with no native mod need not wait for.
        from modhost._instances.native_pump import NativePump

        self._pump = NativePump(register, self._hear, tasks.group)
        self.death = None
        self._timers: dict[int, anyio.CancelScope] = {}
        self._posting = False
        self._held: deque[bytes] = deque()
        # Work that outlives its hook still belongs to that run, which was woken a moment ago.
        self._recent: OrderedDict[int, Run] = OrderedDict()

    @property
    def can_run(self) -> bool:
        return self.death is None

    def start(self, run: HookRun, mode: int, context: Value) -> None:
        if self.death is None:
            super().start(run, mode, context)
        else:
            run.lose(self.death)

    def post(self, run: Run, kind: int, *fields: int | Value) -> None:
        now = monotonic_ns()
        if run.live:
            run.book(now)
        recent = self._recent
        recent[run.id] = run
        recent.move_to_end(run.id)
        if len(recent) > _RECENT_RUNS:
            recent.popitem(last=False)
        self._posting = True
        try:
            self._tasks.detached(self._pump.receive, (kind, run.id, now // 1000, 0, *fields))
        finally:
            self._posting = False

    def set_timer(self, run: Run, id: int, ms: float) -> None:
        async def ring(scope: anyio.CancelScope) -> None:
            with scope:
                await anyio.sleep(ms / 1000)
                del self._timers[id]
                self.post(run, WAKE, id)

        self._timers[id] = anyio.CancelScope()
        self._tasks.spawn(ring, self._timers[id])

    def clear_timer(self, id: int) -> None:
        if scope := self._timers.pop(id, None):
            scope.cancel()

    def die(self, failure: Failure) -> None:
        self.death = failure
        self._pump.close()
        for id in list(self._timers):
            self.clear_timer(id)
        for run in reversed(list(self.runs.values())):
            if run.live:
                run.lose(failure)

    def _hear(self, reply: bytes) -> None:
        self._held.append(reply)
        if self._posting:
            self._tasks.spawn(self._read_later)
        else:
            self._read_held()

    async def _read_later(self) -> None:
        self._read_held()

    def _run_behind(self, message: GuestMessage) -> Run:
        recent = self._recent
        return recent.get(getattr(message, "run", 0)) or recent[next(reversed(recent))]

    def _read_held(self) -> None:
        while self._held and self.death is None:
            try:
                for message in self.read(self._held.popleft()):
                    self.handle(self._run_behind(message), message)
            except BrokenGuest as error:
                failure = Failure(self.name, "crash", str(error))
                self.send(frames.Died(self.number, failure))
                self.die(failure)


def may_read_trace(register: Register) -> bool:
    """Native code is not scanned, so the word anywhere in its module counts."""
    module = inspect.getmodule(register)
    return module is None or _mentions_trace(module)


@lru_cache(256)
def _mentions_trace(module: ModuleType) -> bool:
    try:
        return "trace" in inspect.getsource(module)
    except (OSError, TypeError):
        return True
