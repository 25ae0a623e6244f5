"""One invocation of guest code, and its meter."""

from collections.abc import Callable
from time import monotonic_ns
from typing import TYPE_CHECKING

from modhost_abi.chain.records import Failure, Lineage, Outcome, Rejection
from modhost_abi.meter import Meter
from modhost_abi.values import Value

if TYPE_CHECKING:
    from modhost_abi.environment import Environment


class Run(Meter):
    """It is `live` until it has an outcome. Its timers and calls can go on after that, so it
    keeps what they need: which hook it was, and in which dispatch."""

    __slots__ = ("calls", "cap", "environment", "hook_index", "id", "lineage", "live", "requests")

    environment: "Environment"  # These two and `account` are set when it starts.
    id: int

    def __init__(self, hook_index: int, lineage: Lineage, budget: int, cap: int) -> None:
        self.hook_index = hook_index
        self.lineage = lineage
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


class Errand(Run):
    """A run outside any chain: a scan, a load, or a function that the guest gave out."""

    __slots__ = ("_done",)

    def __init__(self, lineage: Lineage, budget: int, done: Callable[[Outcome], None]) -> None:
        super().__init__(-1, lineage, budget, 0)
        self._done = done

    def answer(self, result: Value) -> None:
        self.end()
        self._done(result)

    def fail(self, failure: Failure) -> None:
        self.end()
        self._done(Rejection(failure.name, failure.message, failure=failure))
