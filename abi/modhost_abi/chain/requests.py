"""A mod's unanswered `$` calls, and how each holds the clock of the run that made it."""

from time import monotonic_ns

from modhost_abi.chain.run import Run
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape

# IDLE spends the run's budget, CAPPED counts towards the event's cap on await, and FREE may take
# any time. A stream is PAUSED between a chunk and the next pull.
IDLE, CAPPED, FREE, PAUSED = range(4)
_WAITS = dict.fromkeys(("clock.sleep", "clock.after", "clock.every"), IDLE) | dict.fromkeys(
    ("ui.ask", "tool.call", "agent.call", "agent.spawn", "mcp.call", "process.spawn"), FREE
)


def wait_for(name: str) -> int:
    return _WAITS.get(name, CAPPED)


class Requests(dict[int, tuple[Run, int]]):
    """The run and the kind of wait, by the guest's id."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._timers = 0

    def check_room(self, wait: int) -> None:
        """Raises `InvalidShape` if too many of this kind are pending."""
        limits = self._limits
        if wait == IDLE and self._timers >= limits.timers:
            raise InvalidShape(f"past Limits.timers ({limits.timers:,})")
        if wait != IDLE and len(self) - self._timers >= limits.pending_calls:
            raise InvalidShape(f"past Limits.pending_calls ({limits.pending_calls:,})")

    def add(self, id: int, run: Run, wait: int) -> None:
        if wait == IDLE:
            self[id] = (run, IDLE)
            self._timers += 1
        else:
            self[id] = (run, PAUSED)
            self.change(id, wait)
            run.requests = run.requests or set()
            run.requests.add(id)

    def change(self, id: int, wait: int) -> None:
        run, before = self[id]
        if before != IDLE:
            if run.live and not run.steps:
                run.book(monotonic_ns())
            run.free_waits += (wait == FREE) - (before == FREE)
            run.capped_waits += (wait == CAPPED) - (before == CAPPED)
            self[id] = (run, wait)

    def drop(self, id: int) -> None:
        self.change(id, PAUSED)
        run, wait = self.pop(id)
        self._timers -= wait == IDLE
        if run.requests:
            run.requests.discard(id)
