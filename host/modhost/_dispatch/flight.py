"""The supervisor's side of one dispatch: it runs the bottom of the chain in the caller's task."""

from collections import deque
from collections.abc import Awaitable, Callable
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from modhost._base.errors import CallError, InvalidValue
from modhost._base.records import Trace
from modhost._dispatch.roster import Plan
from modhost._process.process import Process
from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.values import Value
from modhost_abi.wire.records import Ancestry, Bypass, Failure, Outcome, Permissions, Rejection

if TYPE_CHECKING:
    from modhost._mods.household import Household

Emit = Callable[[Value], Awaitable[None]]
Bottom = Callable[[Value, Emit | None], Awaitable[Value]]

# A quick answer is read on the spot. The loop gets a turn between looks, and if anything else
# wanted that turn, the caller goes to sleep like any other task.
_LOOK_NS = 250_000
_LOOKS = 6
_BUSY_LOOP_NS = 60_000
_LONGEST_HOLD_NS = 2_000_000


class Rejected(Exception):
    """The chain ended in a rejection that is no exception of core's."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection.message)
        self.rejection = rejection


class Receipt:
    """What whoever raised an event learns of it, and of those that the host raises beneath it."""

    __slots__ = ("checks_first", "core_runs", "in_core", "refusals", "trace")

    def __init__(self, trace: Trace | None = None) -> None:
        self.trace = trace
        self.core_runs = 0
        self.refusals: list[Failure] = []  # The failures of guards, in full.
        # The bottom may wait before core starts, and a hook that gives up must end that wait.
        self.checks_first = False
        self.in_core = False  # The embedder's own, which only the embedder may cancel.


class Job:
    """One run of the bottom."""

    __slots__ = ("_receipt", "caller", "demand", "e", "scope")

    def __init__(self, e: Value, caller: Above, receipt: Receipt) -> None:
        self._receipt = receipt
        self.e = e
        self.caller: Above | None = caller
        self.scope: anyio.CancelScope | None = None
        self.demand: anyio.Event | None = None  # While a chunk has not been taken.

    def abort(self) -> None:
        self.caller = None
        if self.scope is not None and not self._receipt.in_core:
            self.scope.cancel()

    def pull(self) -> None:
        demand, self.demand = self.demand, None
        if demand is not None:
            demand.set()

    async def emit(self, chunk: Value) -> None:
        while self.demand is not None:  # Core emits from several tasks, or gave up on an emit.
            await self.demand.wait()
        self.demand = demand = anyio.Event()
        if self.caller is not None:
            self.caller.chunk(chunk)
        await demand.wait()


class Flight(Dispatch):
    __slots__ = (
        "_errors",
        "_household",
        "_runs",
        "_woken",
        "answers",
        "inbox",
        "landed",
        "outcome",
        "receipt",
        "snapshot",
    )

    def __init__(
        self,
        household: "Household",
        plan: Plan,
        ancestry: Ancestry,
        traced: int,
        receipt: Receipt,
    ) -> None:
        Dispatch.__init__(self, plan.event, plan.stops, ancestry, traced)
        self.receipt = receipt
        self.inbox: deque[Job | Value | None] = deque()  # Jobs, chunks, and None for the end.
        self.outcome: Outcome | None = None
        self.answers: list[Value] = []  # The bottom's, which need not have the event's shape.
        self.snapshot: Any = None  # Of `$.state`, from the first read.
        self.landed: anyio.Event | None = None  # Made by whoever waits for this flight to end.
        self._household = household
        self._errors: list[Exception] = []
        self._runs = 0
        self._woken: anyio.Event | None = None

    def bottom(self, e: Value, caller: Above, bypass: Bypass | None) -> None:
        self._runs += 1
        if self._runs > (limit := self._household.limits.core_runs):
            why = f"{self.event.name} reached its core more than Limits.core_runs ({limit}) times"
            caller.deliver(Rejection("HooksError", why, "limit"))
        else:
            caller.below = job = Job(e, caller, self.receipt)
            self.tell(job)

    def report(self, permissions: Permissions, failure: Failure, refused: bool) -> None:
        if refused:
            self.receipt.refusals.append(failure)
        if copy := self._household.copies.get(permissions.number):
            copy.report(self.event.name, failure, refused)

    def tell(self, news: Job | Value | None) -> None:
        self.inbox.append(news)
        if self._woken is not None:
            self._woken.set()

    async def run(self, e: Value, bottom: Bottom, into: Emit | None, abortable: bool) -> Value:
        """`abortable` lets a hook that gives up on `next` cancel the bottom."""
        flights, key = self._household.flights, self.ancestry.dispatch
        flights[key] = self
        top = _Top(self)
        try:
            self.descend(0, e, top, None)
            if into is not None:
                await self._stream(top, bottom, into)
            else:
                while job := self.inbox.popleft() if self.inbox else await self._next():
                    assert isinstance(job, Job)
                    await (self._work_abortably if abortable else self._work)(job, bottom, None)
        finally:
            del flights[key]
            if self.landed is not None:
                self.landed.set()
            if (below := top.detach()) is not None:
                below.abort()
        outcome = self.outcome
        if isinstance(outcome, Value):
            return outcome
        assert outcome is not None
        if 0 < outcome.token <= len(self._errors):
            raise self._errors[outcome.token - 1]
        raise Rejected(outcome)

    async def _stream(self, top: Above, bottom: Bottom, into: Emit) -> None:
        """Each run of the bottom has a task, since a hook may read two streams at once."""
        try:
            async with anyio.create_task_group() as group:
                while (news := await self._next()) is not None:
                    if isinstance(news, Job):
                        group.start_soon(self._work_abortably, news, bottom, news.emit)
                        continue
                    await into(news)
                    if top.below is not None:
                        top.below.pull()
                group.cancel_scope.cancel()
        except BaseExceptionGroup as errors:
            error = errors.exceptions[0]
            raise error from error.__cause__

    async def _work_abortably(self, job: Job, bottom: Bottom, emit: Emit | None) -> None:
        with anyio.CancelScope() as job.scope:
            await self._work(job, bottom, emit)

    async def _work(self, job: Job, bottom: Bottom, emit: Emit | None) -> None:
        if job.caller is None:
            return
        self.core_ran = True
        outcome: Outcome
        try:
            outcome = await bottom(job.e, emit)
            self.answers.append(outcome)
        except InvalidValue:
            raise  # The embedder's mistake, which no hook may paper over.
        except Rejected as rejected:
            outcome = rejected.rejection
        except Exception as error:
            self._errors.append(error)
            outcome = public(error, len(self._errors))
        if job.caller is not None:
            job.caller.deliver(outcome)

    async def _next(self) -> Job | Value | None:
        if not self.inbox:
            await self._linger()
        while not self.inbox:
            self._woken = anyio.Event()
            await self._woken.wait()
        self._woken = None
        return self.inbox.popleft()

    async def _linger(self) -> None:
        worker = self._household.worker
        process = worker.process
        for _ in range(_LOOKS):
            if not self._has_alone(process):
                return
            answered = process.linger(self.inbox.__len__, _LOOK_NS)
            now = monotonic_ns()
            if answered and now < worker.yielded_at + _LONGEST_HOLD_NS:
                return
            await anyio.lowlevel.checkpoint()
            worker.yielded_at = monotonic_ns()
            if self.inbox or worker.yielded_at > now + _BUSY_LOOP_NS:
                return

    def _has_alone(self, process: Process) -> bool:
        passages = process.passages
        return 0 < len(passages) <= len(self.stops) and all(
            link.dispatch is self for link in passages.values()
        )


class _Top(Above):
    __slots__ = ("_flight",)

    def __init__(self, flight: Flight) -> None:
        Above.__init__(self)
        self._flight = flight

    def settle(self, outcome: Outcome) -> None:
        self._flight.outcome = outcome
        self._flight.tell(None)

    def chunk(self, value: Value) -> None:
        self._flight.tell(value)


def public(error: BaseException, token: int = 0) -> Rejection:
    """What a mod may know of an exception. Its text could hold anything of the embedder's."""
    if isinstance(error, CallError):
        return Rejection("HooksError", str(error), error.code, token)
    return Rejection("HooksError", "the host could not complete it", "internal", token)
