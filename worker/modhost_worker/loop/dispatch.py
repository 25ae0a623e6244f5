"""The worker's part of a dispatch: one pass through a stretch of sandboxed mods."""

from collections.abc import Callable
from time import monotonic_ns
from typing import NamedTuple

from msgspec import Struct

from modhost_abi.chain.dispatch import Above, Below, Dispatch
from modhost_abi.chain.hook_run import HookRun
from modhost_abi.chain.link import NextCall
from modhost_abi.chain.meter import CPU
from modhost_abi.chain.mod_link import ModLink
from modhost_abi.events.event import Event
from modhost_abi.values import Value
from modhost_abi.wire import frames
from modhost_abi.wire.records import TRACED_WITH_VALUES, Bypass, Failure, Outcome, Permissions
from modhost_worker.loop.direct import Descent, is_plain
from modhost_worker.loop.passing import SandboxedStop, pass_down
from modhost_worker.loop.sandboxed import Sandboxed
from modhost_worker.loop.scheduler import SLICE_NS

Send = Callable[[frames.Frame], object]


class WorkerRoute(NamedTuple):
    event: Event
    stops: list[SandboxedStop]
    send: Send
    payer: Sandboxed | None = None  # Pays for frames. None if none of its mods can run.


Open = dict[int, "Arrival | WorkerDispatch"]  # By link.


def arrive(frame: frames.Enter, route: WorkerRoute, open: Open) -> None:
    if route.payer and frame.bypass is None and is_plain(route.event.stream, frame.traced):
        open[frame.link] = arrival = Arrival(frame, route, route.payer, route.payer.number, open)
        route.payer.tenant.queue(arrival)
    else:
        dispatch = WorkerDispatch(frame, route, open, e := Value(frame.e), top := _Top())
        dispatch.descend(0, e, top, frame.bypass)


class Arrival(Struct):
    """An event that becomes a `WorkerDispatch` only if a hook does more than pass it on."""

    frame: frames.Enter
    route: WorkerRoute
    payer: Sandboxed
    number: int
    open: Open

    def accept(self, frame: frames.Joint) -> None:
        """Nothing but an abort can come so early."""
        del self.open[frame.link]

    def work(self) -> None:
        frame, route = self.frame, self.route
        if self.open.pop(frame.link, None) is None:
            return
        e, end = Value(frame.e), monotonic_ns() + SLICE_NS
        passed, _ = begun = pass_down(route.stops, 0, e, end)
        if len(passed) == len(route.stops):
            route.send(frames.Passed(frame.link, passed))
        else:
            dispatch = WorkerDispatch(frame, route, self.open, e, top := _Top())
            Descent(dispatch, self.payer, 0, e, None).go_on(top, begun, end)


class WorkerDispatch(Dispatch):
    __slots__ = (
        "_callers",
        "_count",
        "_e",
        "_first_result",
        "_is_disturbed",
        "_open",
        "_pulls",
        "_seen",
        "_top",
        "id",
        "number",
        "payer",
        "send",
    )

    def __init__(
        self, frame: frames.Enter, route: WorkerRoute, open: Open, e: Value, top: "_Top"
    ) -> None:
        Dispatch.__init__(self, route.event, route.stops, frame.ancestry, frame.traced)
        self.id = frame.link
        self.send = route.send
        self.payer = route.payer
        self.number = route.payer.number if route.payer else 0
        self._open = open
        self._e = e
        top.dispatch = self
        self._top: Above | None = top  # None once the dispatch is over.
        self._callers: dict[int, Above] = {}
        self._count = 0
        self._seen: dict[int, int] = {}  # How many chunks each call has had.
        self._pulls = 0  # Of its latest chunk, until that has been taken.
        self._is_disturbed = False
        self._first_result: Outcome | None = None
        open[self.id] = self

    def descend(self, start: int, e: Value, caller: Above, bypass: Bypass | None) -> None:
        if start == len(self.stops):
            self.bottom(e, caller, bypass)
        elif self.payer is None:
            Dispatch.descend(self, start, e, caller, bypass)
        else:
            Descent(self, self.payer, start, e, bypass).queue(caller)

    def fall_behind(self) -> None:
        if self.payer is None:
            self.catch_up()
        else:
            self.payer.tenant.queue_urgent(self)

    def work(self) -> None:
        assert self.payer is not None
        began = monotonic_ns()
        self.catch_up()
        self.payer.account[CPU] += self.payer.tenant.stopwatch.cpu_since(began)

    def bottom(self, e: Value, caller: Above, bypass: Bypass | None) -> None:
        if self._top is None:
            return  # Its abort is on the way down.
        changed = None if e is self._e else e
        if caller is self._top and self.traced != TRACED_WITH_VALUES:
            numbers = [each[0].number for each in caller.tail_callers]
            self._close()  # First, since that adds their waits so far to their entries.
            self.send(frames.Leave(self.id, changed, bypass, numbers, caller.trace))
            return
        self._count += 1
        self._callers[self._count] = caller
        caller.below = _Supervisor(self, self._count)
        self.send(frames.Descend(self.id, self._count, changed, bypass))

    def report(self, permissions: Permissions, failure: Failure, refused: bool) -> None:
        dispatch, event = self.ancestry.dispatch, self.event.name
        self.send(frames.Failed(permissions.number, dispatch, event, failure, refused))

    def accept(self, frame: frames.Joint) -> None:
        self.soon(self._accept, frame)  # After whatever it has fallen behind with.

    def _accept(self, frame: frames.Joint) -> None:
        if self._top is None:
            return
        if isinstance(frame, frames.Settle):
            self.core_ran = frame.core_ran
            assert not isinstance(frame.outcome, int)
            if caller := self._callers.pop(frame.call, None):
                outcome = frames.outcome_of(frame.outcome)
                if frame.call == 1:
                    self._first_result = outcome
                caller.trace += frame.trace
                caller.deliver(outcome)
        elif isinstance(frame, frames.Chunk):
            caller = self._callers.get(frame.call)
            self._seen[frame.call] = self._seen.get(frame.call, 0) + 1
            if type(caller) is NextCall and not caller.wants_chunk:
                caller.held = Value(frame.chunk)
            elif caller is not None:
                caller.chunk(Value(frame.chunk))
            if frame.is_pulled:
                self._pull_top(self._top)
        elif isinstance(frame, frames.Pull):
            self._pull_top(self._top)
        elif (below := self._close()) is not None:
            below.abort()

    def _pull_top(self, top: Above) -> None:
        self._pulls = 0
        if top.below is not None:
            top.below.pull()

    def hand_up(self, chunk: Value, source: Below | None) -> None:
        if type(source) is ModLink and not self._is_disturbed:
            self._pulls = _pulled_at_once(source)
        self.send(frames.Chunk(self.id, 0, chunk, self._pulls))

    def pull(self, call: int) -> None:
        self.disturb()
        self.send(frames.Pull(self.id, call, self._seen.get(call, 0)))

    def disturb(self) -> None:
        """Ask for the `Pull` after all, since the next chunk may be long in coming. That chunk may
        also be on its way already, so the supervisor is left no more pulls to make."""
        if self._pulls and self._top is not None:
            self._pulls, self._is_disturbed = 0, True
            self.send(frames.Pull(self.id, 0))

    def answer(self, outcome: Outcome, top: Above) -> None:
        self._close()
        same = outcome is self._first_result
        self.send(frames.Settle(self.id, 0, 1 if same else outcome, top.trace, self.log))

    def withdraw(self, call: int) -> None:
        if self._callers.pop(call, None) and self._top is not None:
            self.send(frames.Abort(self.id, call))

    def _close(self) -> Below | None:
        del self._open[self.id]
        top, self._top = self._top, None  # A cycle would leave large events to the collector.
        return None if top is None else top.detach()


class _Top(Above):
    """Stands for the link above the segment."""

    __slots__ = ("dispatch",)

    dispatch: WorkerDispatch

    def settle(self, outcome: Outcome) -> None:
        self.dispatch.answer(outcome, self)

    def chunk(self, value: Value) -> None:
        self.dispatch.hand_up(value, self.below)


def _pulled_at_once(below: Below | None) -> int:
    """The supervisor's call that a pull would reach without entering a guest, or 0."""
    while True:
        if type(below) is ModLink:
            below = below.source
        elif type(below) is HookRun:
            below = below.pulled_at_once
        elif type(below) is NextCall and not below.wants_chunk and below.held is None:
            below = below.below
        else:
            return below.call if type(below) is _Supervisor else 0


class _Supervisor(NamedTuple):
    """Stands for the links below the segment."""

    dispatch: WorkerDispatch
    call: int

    def abort(self) -> None:
        self.dispatch.withdraw(self.call)

    def pull(self) -> None:
        self.dispatch.pull(self.call)
