"""One hook, or one handler, from its start to its outcome."""

from time import monotonic_ns
from typing import TYPE_CHECKING

from modhost_abi.chain import rules
from modhost_abi.chain.link import NextCall
from modhost_abi.chain.run import Run
from modhost_abi.events.fields import same
from modhost_abi.values import NOTHING, InvalidShape, Value
from modhost_abi.wire.kinds import CHUNK, PULL
from modhost_abi.wire.records import (
    ABORTED,
    Bypass,
    ChainHook,
    Failure,
    FailureCause,
    Outcome,
    Rejection,
)

if TYPE_CHECKING:
    from modhost_abi.chain.mod_link import ModLink

TAIL = 0  # In place of the guest's id, for a call whose outcome is the run's own.


class Fault(Rejection, frozen=True, gc=True):
    """A failure on its way out of a link, with the run whose handler is to be asked. The mod's
    earlier hooks see it as a rejection of their `next`."""

    run: "HookRun | None" = None

    @classmethod
    def of(cls, failure: Failure, run: "HookRun | None") -> "Fault":
        return cls(failure.name, failure.message, failure=failure, run=run)


class HookRun(Run):
    __slots__ = (
        "bypass",
        "catches",
        "e",
        "heard",
        "hook",
        "is_owed_pull",
        "last",
        "link",
        "missed",
        "open",
        "outer",
        "parent",
        "pulls",
        "rejections",
        "slot",
        "waiting",
        "yielded",
    )

    def __init__(
        self,
        link: "ModLink",
        slot: int,
        hook: ChainHook,
        e: Value,
        bypass: Bypass | None,
        budget: int,
    ) -> None:
        Run.__init__(self, hook.index, link.dispatch.ancestry, budget, link.stop.cap)
        self.link = link
        self.slot = slot  # Among the link's hooks; a handler comes after them all.
        self.hook = hook
        self.e = e
        self.bypass = bypass
        self.outer: HookRun | None = None  # The mod's earlier hook, and its `next`.
        self.parent: NextCall | None = None
        self.catches = hook.catches
        self.missed = self.yielded = False
        self.pulls = 0  # What it will pull once its chunk is taken, if it has said.
        self.is_owed_pull = False  # That was done for it, so it is still at its `yield`.
        self.heard = NOTHING  # The latest chunk from below.
        self.last: NextCall | None = None
        self.open: dict[int, NextCall] = {}  # By the guest's id.
        self.waiting: set[int] = set()  # Those of `open` that the guest waits on now.
        self.rejections: dict[int, Rejection] = {}

    # What the guest says

    def call_next(self, id: int, e: Value, tier: str | None) -> None:
        """Raises `InvalidShape` for a bad argument, and then nothing has happened."""
        link = self.link
        dispatch, permissions = link.dispatch, link.stop.permissions
        if id == TAIL and self.yielded:
            self.blame("misreturn", "a tail call before its last chunk was taken")
            return
        if link.last is not None and self.is_handler:
            self._replay(id, link.last)
            return
        if e is not self.e:
            e = rules.rewritten(dispatch.event, permissions, self.e, e)
        bypass = self.bypass if tier is None else rules.bypassing(permissions, tier, self.bypass)
        if id == TAIL and self.last is None and link.step_aside(self, e):
            return
        earlier, call = self.last, NextCall(dispatch, self, e)
        self.open_call(id, call)
        if earlier is not None:
            self._supersede(earlier)
        link.proceed(self, call, bypass)

    def _supersede(self, call: NextCall) -> None:
        call.dispatch.disturb()
        if call.listener is None:
            call.abort()  # It has settled, or is a stream that was closed early.
        elif not self.hook.generator:
            call.pull()  # If it is a stream, it passes through no longer, and has to be drained.

    @property
    def is_handler(self) -> bool:
        return self.slot == len(self.link.stop.hooks)

    def _replay(self, id: int, call: NextCall) -> None:
        """A handler gets what the hook's `next` gave: nothing below runs twice."""
        if self.open and self.link.dispatch.event.stream:
            raise InvalidShape("no stream to give, since the handler is reading it already")
        self.open_call(id, call)
        call.adopt(self)

    def miss(self) -> None:
        self.missed, self.catches = True, False
        self.call_next(TAIL, self.e, None)

    def answer(self, result: Value) -> None:
        link = self.link
        below = None if self.last is None else self.last.outcome
        try:
            result = rules.answered(
                link.dispatch.event,
                link.stop.permissions,
                self.e,
                result,
                below if isinstance(below, Value) else None,
                self.hook.generator,
            )
            done = link.last if self.is_handler else self.last
            if done is not None and link.dispatch.event.late_refusal_fails:
                rules.check_timely(link.dispatch.event, result, done.outcome)
        except InvalidShape as invalid:
            self.blame("misreturn", str(invalid))
        else:
            self._finish(result)

    def relay(self) -> None:
        if self.last is not None and isinstance(self.last.outcome, Value):
            self._finish(self.last.outcome)
        else:
            self.blame("misreturn", "no result")

    def let_through(self, rejection: Rejection) -> None:
        """Passing on a rejection from below is no failure of this hook."""
        permissions = self.link.stop.permissions
        if isinstance(rejection, Fault):
            if rejection.run is None and rejection.failure and self.catches:
                rejection = Fault.of(rejection.failure, self)
        elif self.catches and permissions.reference and not rejection.token:
            failure = Failure(permissions.name, "throw", rejection.message, rejection.name)
            rejection = Fault.of(failure, self)
        self._finish(rejection)

    def yield_chunk(self, chunk: Value, pulls: int) -> None:
        reader = self.parent or self.link
        if not (
            reader.wants_chunk and self.link.dispatch.event.stream and isinstance(chunk.data, dict)
        ):
            self.blame("misreturn", "a chunk that is no object, or that nobody asked for")
        elif not self.link.stop.permissions.rewrites and (
            not self.heard or not same(chunk.data, self.heard.data)
        ):
            self.blame("misreturn", rules.NO_REWRITE)
        else:
            self.yielded, self.pulls = True, pulls
            self._pause()
            reader.chunk(chunk)

    def pull_next(self, id: int) -> None:
        if id not in self.waiting:
            self._wait(id)
            self.open[id].pull()

    def close_next(self, id: int) -> None:
        self._stop_waiting(id)
        call = self.open.pop(id)
        del self.environment.nexts[id]
        call.dispatch.disturb()
        if call in self.open.values():
            return  # A handler still waits for it under another id.
        # A hook that throws inside its loop closes the stream on the way out, and the rest of
        # that stream may still be wanted. It stalls unread, so it can be aborted later.
        if self.hook.generator:
            call.listener = None
        else:
            call.abort()

    # What the links below say

    def hear(self, call: NextCall) -> None:
        outcome = call.outcome
        assert outcome is not None
        for id, other in tuple(self.open.items()):
            if other is not call:
                continue
            del self.open[id]
            if id == TAIL:
                self._end_with(outcome)
                return
            if isinstance(outcome, Rejection):
                self.rejections[id] = outcome
            permissions, trace = self.link.stop.permissions, NOTHING
            if permissions.reads_trace:
                trace = rules.trace_for(permissions, self.link.dispatch.event, call.trace)
            del self.environment.nexts[id]
            self.environment.settle(self, id, outcome, trace)
            if self.is_owed_pull:
                self.is_owed_pull = False
                self.environment.post(self, PULL)
            self._stop_waiting(id)

    def hear_chunk(self, call: NextCall, value: Value) -> None:
        id = next((id for id, other in self.open.items() if other is call), None)
        if id is None:
            return
        if self.environment.death is not None:
            call.held = value  # For whoever takes the call over.
        elif self.hook.generator and id != TAIL:
            self.heard, self.is_owed_pull = value, False
            self.environment.post(self, CHUNK, id, value)
            self._stop_waiting(id)
        elif call is self.last:
            call.pass_on(value, self.parent or self.link)
        else:
            call.pull()  # Only its latest stream passes through, but it waits for this one too.

    # What the link above says

    @property
    def pulled_at_once(self) -> NextCall | None:
        """The call that `pull` would pull without a word to the guest."""
        if not self.yielded:
            return None if self.hook.generator else self.last
        return None if self.pulls in self.waiting else self.open.get(self.pulls)

    def pull(self) -> None:
        if not self.live:
            return
        yielded, source = self.yielded, self.pulled_at_once
        self.yielded = False
        if yielded:
            if source is None:
                self.environment.post(self, PULL)
            else:
                self.is_owed_pull = True
                self._wait(self.pulls)
            self.free_waits -= 1
            if self.link.dispatch.event.op:  # A child may talk for ever: the budget is per pull.
                self.cpu = self.idle = self.calls = 0
        if source is not None:
            source.pull()
        elif self.last is not None and not (yielded and self.hook.generator):
            self.last.pull()

    def abort(self) -> None:
        if self.live:
            self.end()
            if self.id and TAIL not in self.open:
                self.environment.abort(self, "the dispatch no longer needs this hook")
            self.abandon()

    # Endings

    def blame(self, cause: FailureCause, message: str) -> None:
        self.fail(Failure(self.link.stop.permissions.name, cause, message))

    def fail(self, failure: Failure) -> None:
        if failure.name == "DataCloneError" and self.link.stop.permissions.reference:
            # In the reference host, a function in a result rejects the whole dispatch.
            self._finish(Rejection(failure.name, failure.message))
        else:
            self._finish(Fault.of(failure, self if self.catches else None))

    def lose(self, failure: Failure) -> None:
        self.link.lose(self, failure)

    def abandon(self) -> None:
        """End without an outcome. Calls to the links below stay open: those are the link's."""
        self.end()
        if not self.open:
            return
        calls, self.open = self.open, {}
        self.link.dispatch.disturb()
        for id, call in calls.items():
            if call.listener is self:  # The link may have adopted it while this abort was queued.
                call.listener = None
            if call not in self.link.exits:
                call.abort()
            if id != TAIL:
                del self.environment.nexts[id]
                self.environment.settle(self, id, ABORTED, NOTHING)

    def release(self) -> None:
        """Its timers keep a run alive, and must not keep the whole dispatch."""
        self.e = self.heard = NOTHING
        self.last = self.parent = self.outer = None
        self.rejections.clear()
        del self.link

    def _end_with(self, outcome: Outcome) -> None:
        if isinstance(outcome, Rejection):
            self.let_through(outcome)
        else:
            self._finish(outcome)

    def _finish(self, outcome: Outcome) -> None:
        self.abandon()
        if self.parent is None:
            self.link.settle(outcome)
        else:
            if self.last is not None:
                self.parent.trace = self.last.trace
            self.parent.deliver(outcome)

    def open_call(self, id: int, call: NextCall) -> None:
        self.open[id] = self.last = call
        if id != TAIL:
            self.environment.nexts[id] = self
        self._wait(id)

    def _wait(self, id: int) -> None:
        self.waiting.add(id)
        self._pause()

    def _pause(self) -> None:
        """Stop the run's clock until `free_waits` falls again."""
        if not self.steps:
            self.book(monotonic_ns())
        self.free_waits += 1

    def _stop_waiting(self, id: int) -> None:
        if id in self.waiting:
            self.waiting.remove(id)
            self.free_waits -= 1
