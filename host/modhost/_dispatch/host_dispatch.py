"""The supervisor's side of one dispatch: it runs the bottom of the chain in the caller's task."""

from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic_ns
from typing import Any

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from modhost._base.errors import CallError, InvalidValue, ModhostError
from modhost._base.json_cost import weight
from modhost._base.records import Trace
from modhost._base.shares import Allowance
from modhost._base.tasks import is_stray
from modhost._dispatch.route import Route
from modhost._process.process import Process
from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.chain.link import Link
from modhost_abi.chain.mod_link import ModStop
from modhost_abi.events.event import Event
from modhost_abi.values import NOTHING, Value, encode
from modhost_abi.wire.records import Ancestry, Bypass, Failure, Outcome, Permissions, Rejection

Emit = Callable[[Value], Awaitable[None]]
Bottom = Callable[[Value, Emit | None], Awaitable[Value]]

# A quick answer is read on the spot. The loop gets a turn between looks, and if anything else
# wanted that turn, the caller goes to sleep like any other task.
_LOOK_NS = 250_000
_LOOKS = 6
_BUSY_LOOP_NS = 60_000
_LONGEST_HOLD_NS = 2_000_000
# An ordinary edit is never refused for another's sake, and one emoji can quadruple a text's weight.
_FREE_BYTES, _FREE_TIMES = 4096, 5
_COPIES = 2  # Core, or whoever gets an answer, has one of its own.


class Rejected(Exception):
    """The chain ended in a rejection that is no exception of core's."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection.message)
        self.rejection = rejection


class Findings:
    """Filled in during a dispatch: how often core ran, and which guards failed."""

    __slots__ = ("added", "checks_first", "core_runs", "in_core", "refusals", "tool_ran", "trace")

    def __init__(self, trace: Trace | None = None) -> None:
        self.trace = trace
        self.added = 0  # The bytes that its hooks' additions hold of their tenant's share.
        self.core_runs = 0
        self.refusals: tuple[Failure, ...] = ()  # Each guard's latest failure of each cause.
        # The bottom may wait before core starts, and a hook that gives up must end that wait.
        self.checks_first = False
        self.tool_ran: Value | None = None  # The call on which a checked tool last answered.
        self.in_core = False  # The embedder's own, which only the embedder may cancel.

    def note_refusal(self, failure: Failure) -> None:
        """A hook above the guard may call it thousands of times."""
        others = (f for f in self.refusals if (f.mod, f.cause) != (failure.mod, failure.cause))
        self.refusals = (*others, replace(failure, traceback=""))


class CoreRun:
    """One run of the bottom."""

    __slots__ = ("_findings", "caller", "demand", "e", "scope")

    def __init__(self, e: Value, caller: Above, findings: Findings) -> None:
        self._findings = findings
        self.e = e
        self.caller: Above | None = caller
        self.scope: anyio.CancelScope | None = None
        self.demand: anyio.Event | None = None  # While a chunk has not been taken.

    def abort(self) -> None:
        self.caller = None
        if self.scope is not None and not self._findings.in_core:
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


_Resend = Callable[[], Awaitable[None]]
# A chunk is a `Value`, and None is the end. For a `Link`, see `take_bottom`.
_News = CoreRun | Link | _Resend | Value | None


class HostDispatch(Dispatch):
    __slots__ = (
        "_errors",
        "_most_runs",
        "_reroute",
        "_room",
        "_runs",
        "_tail",
        "_top",
        "_waited_out",
        "_woken",
        "answers",
        "ended",
        "findings",
        "inbox",
        "is_sent_ahead",
        "outcome",
        "route",
        "segments",
        "snapshot",
    )

    def __init__(
        self,
        event: Event,
        route: Route,
        ancestry: Ancestry,
        traced: int,
        findings: Findings,
        most_runs: int,
        room: Allowance,
        reroute: Callable[[], Awaitable[Route]] | None,
        is_sent_ahead: bool,
    ) -> None:
        Dispatch.__init__(self, event, route.stops, ancestry, traced)
        self.route = route
        self.findings = findings
        self.inbox: list[_News] = []
        self.outcome: Outcome | None = None
        self.answers: tuple[Value, ...] = ()  # The bottom's, which may lack the event's shape.
        self.snapshot: Any = None  # Of `$.state`, from the first read.
        self.ended: anyio.Event | None = None  # Made by whoever waits for this dispatch to end.
        self.segments = 0  # How many it has entered.
        self.is_sent_ahead = is_sent_ahead  # Until its first segment is entered.
        self._most_runs = most_runs
        self._room = room
        self._reroute = reroute
        self._waited_out: Process | None = None
        self._errors: tuple[Exception, ...] = ()
        self._runs = 0
        self._top: Above | None = None  # While `take_bottom` may say yes.
        self._tail = NOTHING
        self._woken: anyio.Event | None = None

    def bottom(self, e: Value, caller: Above, bypass: Bypass | None) -> None:
        self._runs += 1
        if self._runs > (limit := self._most_runs):
            why = f"{self.event.name} reached its core more than Limits.core_runs ({limit}) times"
            caller.deliver(Rejection("HooksError", why, "limit"))
        else:
            caller.below = job = CoreRun(e, caller, self.findings)
            self.tell(job)

    def hold(self, value: Value, given: bytes) -> int:
        """Count what hooks have added to `given` against their tenant, until the event that the
        embedder or a mod raised has ended. Raises `CallError` if there is no room."""
        most = weight(value) - _FREE_BYTES
        growth = most - _FREE_TIMES * len(given)
        if growth > 0 and not self.event.op:  # A mod may have made a `$` call's answer too.
            growth = most - _FREE_TIMES * weight(given)
        if growth <= 0:
            return 0
        self._room.take(size := self._room.fitted(_COPIES * growth))
        self.findings.added += size
        return size

    def give_back(self, size: int) -> None:
        self._room.take(-size)
        self.findings.added -= size

    def take_bottom(self, link: Link, e: Value) -> bool:
        """If this link is the whole chain and has left it, the bottom's answer is the dispatch's,
        and needs no way back up. The link then only says whether a guard was lost meanwhile."""
        if link.caller is not self._top or link.position + 1 < len(self.stops):
            return False
        self._tail = e
        self.tell(link)
        return True

    def report(self, permissions: Permissions, failure: Failure, refused: bool) -> None:
        if refused:
            self.findings.note_refusal(failure)
        instance = self.route.instances.get(permissions.number)
        if instance is not None and instance.death is None:  # A death has its own report.
            instance.reporter.report(self.event.name, failure, refused)

    def resend(self, link: Link, fail: Callable[[], None], dead: Process) -> bool:
        """Send a link's event to the next worker, unless a sandboxed hook has run for it."""
        if self._reroute is None or self.segments > 1 or dead is self._waited_out:
            return False
        self._waited_out = dead
        self.tell(partial(self._resend, self._reroute, link, fail))
        return True

    async def _resend(
        self, reroute: Callable[[], Awaitable[Route]], link: Link, fail: Callable[[], None]
    ) -> None:
        try:
            self.route = await reroute()
        except ModhostError:  # The session has closed.
            fail()
            return
        if (caller := link.caller) is None:
            return
        link.caller, self.segments = None, 0
        above = self.stops[: link.position]
        natives = {stop.permissions.name for stop in above if isinstance(stop, ModStop)}
        self.stops = [*above] + [
            stop
            for stop in self.route.stops
            if not (isinstance(stop, ModStop) and stop.permissions.name in natives)
        ]
        self.descend(link.position, link.e, caller, link.bypass)

    def tell(self, news: _News) -> None:
        self.inbox.append(news)
        if self._woken is not None:
            self._woken.set()

    async def run(self, e: Value, bottom: Bottom, into: Emit | None, abortable: bool) -> Value:
        """`abortable` lets a hook that gives up on `next` cancel the bottom."""
        top = _Top(self)
        try:
            self.descend(0, e, top, None)
            if into is not None:
                await self._stream(top, bottom, into)
            else:
                self._top = None if abortable else top
                while job := self.inbox.pop(0) if self.inbox else await self._next():
                    if isinstance(job, Link):
                        if (result := await self._work_alone(job, bottom)) is not None:
                            return result
                    elif isinstance(job, CoreRun):
                        await (self._work_abortably if abortable else self._work)(job, bottom, None)
                    elif callable(job):
                        await job()
        finally:
            self._top = None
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
        strays: list[BaseException] = []

        async def work(job: CoreRun) -> None:
            try:
                await self._work_abortably(job, bottom, job.emit)
            except BaseException as error:
                if is_stray(error):  # The group would swallow it.
                    strays.append(error)
                raise

        try:
            async with anyio.create_task_group() as group:
                while (news := await self._next()) is not None:
                    if isinstance(news, CoreRun):
                        group.start_soon(work, news)
                    elif callable(news):
                        await news()
                    elif isinstance(news, Value):
                        await into(news)
                        del news  # The next may be long in coming.
                        if top.below is not None:
                            top.below.pull()
                group.cancel_scope.cancel()
        except BaseExceptionGroup as errors:
            error = errors.exceptions[0]
            raise error from error.__cause__
        if strays:
            raise strays.pop()

    async def _work_alone(self, link: Link, bottom: Bottom) -> Value | None:
        """None if the link has answered in the bottom's place."""
        if (caller := link.caller) is None:
            return None
        self.core_ran = True
        try:
            result = await bottom(self._tail, None)
        except Exception as error:
            if link.caller is None and not isinstance(error, InvalidValue):
                return None
            if self.traced:
                link.record(caller, public(error))
            raise
        if link.caller is None:
            return None
        if self.traced:
            link.record(caller, result)
        self.outcome = result
        return result

    async def _work_abortably(self, job: CoreRun, bottom: Bottom, emit: Emit | None) -> None:
        with anyio.CancelScope() as job.scope:
            await self._work(job, bottom, emit)

    async def _work(self, job: CoreRun, bottom: Bottom, emit: Emit | None) -> None:
        if job.caller is None:
            return
        self.core_ran = True
        outcome: Outcome
        try:
            outcome = await bottom(job.e, emit)
            self.answers += (outcome,)
        except InvalidValue:
            raise  # The embedder's mistake, which no hook may paper over.
        except Rejected as rejected:
            outcome = rejected.rejection
        except Exception as error:
            self._errors += (error,)
            outcome = public(error, len(self._errors))
        if job.caller is not None:
            job.caller.deliver(outcome)

    async def _next(self) -> _News:
        inbox, process = self.inbox, self.route.process
        for _ in range(_LOOKS):
            if inbox or process is None or not self._has_alone(process):
                break
            answered = process.poll_briefly(inbox, _LOOK_NS)
            now = monotonic_ns()
            if answered and now < process.yielded_at + _LONGEST_HOLD_NS:
                return inbox.pop(0)
            await anyio.lowlevel.checkpoint()
            process.yielded_at = monotonic_ns()
            if process.yielded_at > now + _BUSY_LOOP_NS:
                break
        while not inbox:
            self._woken = anyio.Event()
            await self._woken.wait()
        self._woken = None
        return inbox.pop(0)

    def _has_alone(self, process: Process) -> bool:
        links = process.links
        if len(links) > len(self.stops):
            return False
        for link in links.values():
            if link.dispatch is not self:
                return False
        return bool(links)


class _Top(Above):
    __slots__ = ("_dispatch",)

    def __init__(self, dispatch: HostDispatch) -> None:
        Above.__init__(self)
        self._dispatch = dispatch

    def settle(self, outcome: Outcome) -> None:
        self._dispatch.outcome = outcome
        self._dispatch.tell(None)

    def chunk(self, value: Value) -> None:
        self._dispatch.tell(value)


def public(error: BaseException, token: int = 0) -> Rejection:
    """What a mod may know of an exception. Its text could hold anything of the embedder's."""
    if isinstance(error, CallError):
        return Rejection("HooksError", str(error), error.code, token)
    return Rejection("HooksError", "the host could not complete it", "internal", token)


def constant(answer: object) -> Bottom:
    """A bottom that always gives the same answer."""
    text = bytes(encode(answer))

    async def bottom(e: Value, emit: Emit | None) -> Value:
        return Value(text)

    return bottom
