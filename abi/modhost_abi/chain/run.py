"""One invocation of guest code, and its meter."""

from collections.abc import Callable
from time import monotonic_ns
from typing import Any, Protocol

from modhost_abi.chain.meter import Account, Meter
from modhost_abi.values import NOTHING, Value
from modhost_abi.wire.frames import Frame
from modhost_abi.wire.records import Ancestry, Failure, Outcome, Rejection


class Runner(Protocol):
    """What runs and links need of an `Environment`, which documents each of these."""

    number: int
    account: Account
    confined: bool
    death: Failure | None
    hook_ms: float
    handler_ms: float
    unloaded: bool
    nexts: dict[int, Any]
    send: Callable[[Frame], None]

    @property
    def can_run(self) -> bool: ...
    def start(self, run: Any, mode: int, context: Value) -> None: ...
    def post(self, run: "Run", kind: int, *fields: int | Value) -> None: ...
    def settle(self, run: "Run", id: int, outcome: Outcome, trace: Value = NOTHING) -> None: ...
    def abort(self, run: "Run", reason: str) -> None: ...
    def forget(self, run: "Run") -> None: ...


class Run(Meter):
    """It is `live` until it has an outcome. Its timers and calls can go on after that, so it
    keeps what they need: which hook it was, and in which dispatch."""

    __slots__ = ("ancestry", "calls", "cap", "environment", "hook_index", "id", "live", "requests")

    environment: Runner  # These two and `account` are set when it starts.
    id: int

    def __init__(self, hook_index: int, ancestry: Ancestry, budget: int, cap: int) -> None:
        self.hook_index = hook_index
        self.ancestry = ancestry
        self.budget = budget
        self.cap = cap
        self.live = True
        self.requests: set[int] | None = None  # The `$` calls to cancel if it is aborted.
        self.id = self.calls = self.steps = self.mark = self.cpu = self.idle = 0
        self.awaited = self.capped_time = self.free_waits = self.capped_waits = 0

    def end(self) -> None:
        if self.live:
            self.live = False
            if self.id:
                if not self.steps:
                    self.book(monotonic_ns())
                self.environment.forget(self)

    def answer(self, result: Value) -> None:
        raise NotImplementedError

    def fail(self, failure: Failure) -> None:
        raise NotImplementedError

    def lose(self, failure: Failure) -> None:
        """Fail because the environment is gone."""
        self.fail(failure)


class Invocation(Run):
    """A run outside any chain: a scan, a load, or a function that the guest gave out."""

    __slots__ = ("_done",)

    def __init__(self, ancestry: Ancestry, budget: int, done: Callable[[Outcome], None]) -> None:
        super().__init__(-1, ancestry, budget, 0)
        self._done = done

    def answer(self, result: Value) -> None:
        self.end()
        self._done(result)

    def fail(self, failure: Failure) -> None:
        self.end()
        self._done(Rejection(failure.name, failure.message, failure=failure))
