"""Ends the runs of one environment that idle past their budget, or wait past their event's cap."""

from collections.abc import Iterator, Mapping
from time import monotonic_ns
from typing import Protocol

from modhost_abi.chain.environment import Environment
from modhost_abi.chain.run import Run
from modhost_abi.wire.records import Outcome
from modhost_worker.loop.alarms import NEVER, Alarm, Alarms
from modhost_worker.loop.scheduler import Job, TenantQueue

# The longest gap bounds how long an environment stays in `Alarms.watched` for nothing.
_LONGEST_GAP_NS = 500_000_000
_SHORTEST_GAP_NS = 2_000_000
_GAP_NS_PER_RUN = 5_000
LIGHT_WAIT_NS = 20_000_000  # A light run that waits this long for a `$` call gets a deadline.


class Light(Protocol):
    """A run that waits, and has no `HookRun` yet. See `light.py`."""

    is_calling: bool

    def hear_answer(self, outcome: Outcome) -> None: ...

    def promote(self) -> None:
        """Give it its link and its `HookRun`."""


class Deadlines:
    """One alarm serves all the runs, which spares each step a heap entry. When it rings, the
    runs are looked over in their tenant's own time."""

    __slots__ = ("_alarm", "_alarms", "_environment", "_light_runs", "_tenant")

    def __init__(
        self,
        environment: Environment,
        light_runs: Mapping[int, Light],
        tenant: TenantQueue,
        alarms: Alarms,
    ) -> None:
        self._light_runs = light_runs
        self._environment = environment
        self._tenant = tenant
        self._alarms = alarms
        self._alarm: Alarm | None = None

    def watch(self, run: Run) -> None:
        """`run` has just begun to wait for its next step."""
        self._look_by(_deadline(run), run.mark)

    def watch_light(self, now: int) -> None:
        """A light run has just made a `$` call."""
        self._look_by(now + LIGHT_WAIT_NS, now)

    def close(self) -> None:
        self._alarms.watched.discard(self)
        if self._alarm is not None:
            self._alarms.cancel(self._alarm)
            self._alarm = None

    def forgive(self, span: int) -> None:
        now = monotonic_ns()
        for run in self._environment.runs.values():
            if not run.free_waits:
                run.mark = min(now, run.mark + span)

    def _look_by(self, due: int, now: int) -> None:
        if due == NEVER or (self._alarm is not None and self._alarm.due <= due):
            return
        self.close()
        self._alarm = self._alarms.at(min(due, now + _LONGEST_GAP_NS), self._ring)
        self._alarms.watched.add(self)

    def _ring(self) -> None:
        self._alarm = None
        self._tenant.queue(Job(self._tenant, self._environment, self._expire_overdue()))

    def _expire_overdue(self) -> Iterator[None]:
        environment, due = self._environment, NEVER
        for light in list(self._light_runs.values()):
            if light.is_calling:
                light.promote()
            yield
        for run in list(environment.runs.values()):
            if run.live and not run.steps and environment.can_run:
                if (deadline := _deadline(run)) > monotonic_ns():
                    due = min(due, deadline)
                elif run.capped_waits:
                    environment.expire(run, "timeout", f"waited on $ for over {run.cap / 1e9:g}s")
                else:
                    environment.expire(run, "timeout", f"ran past its {run.budget / 1e9:g}s budget")
            yield
        now = monotonic_ns()
        gap = max(_SHORTEST_GAP_NS, _GAP_NS_PER_RUN * len(environment.runs))
        self._look_by(max(due, now + gap), now)
        if self._alarm is None:
            self._alarms.watched.discard(self)


def _deadline(run: Run) -> int:
    if run.free_waits or (run.capped_waits and not run.cap):
        return NEVER
    if run.capped_waits:
        return run.mark + run.cap - run.capped_time
    return run.mark + run.budget - run.cpu - run.idle
