"""One dispatch's way through a segment, as the worker's frames tell of it."""

from collections.abc import Iterator, Sequence
from time import monotonic_ns
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from modhost._base.errors import CallError
from modhost._base.json_cost import WEIGHTLESS_BYTES, weighing
from modhost._dispatch.host_dispatch import HostDispatch
from modhost._process.process import Process
from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.chain.link import Link, NextCall
from modhost_abi.events import classic
from modhost_abi.events.fields import same
from modhost_abi.events.shapes import check_result, check_rewrite, preparing_result
from modhost_abi.values import NOTHING, InvalidShape, Value
from modhost_abi.wire import frames, large
from modhost_abi.wire.records import (
    TIERS,
    Bypass,
    Entry,
    Failure,
    FailureCause,
    Outcome,
    Rejection,
)

if TYPE_CHECKING:
    from modhost._dispatch.segment import Segment


class SegmentLink(Link):
    """It believes nothing that the worker says without checking what it can."""

    __slots__ = (
        "_calls",
        "_chunk",
        "_chunk_size",
        "_cpu",
        "_entries",
        "_first",
        "_ids",
        "_left",
        "_owes_pull",
        "_passed_on",
        "_pulls",
        "_retried",
        "_segment",
        "_sent",
        "_tail_callers",
        "_unanswered",
        "id",
        "sent_at",
    )

    dispatch: HostDispatch

    def __init__(
        self,
        segment: "Segment",
        id: int,
        dispatch: Dispatch,
        position: int,
        e: Value,
        caller: Above,
        bypass: Bypass | None,
    ) -> None:
        Link.__init__(self, dispatch, position, e, caller, bypass)
        self.id = id
        self.sent_at: int | None = None  # Where its event ends, in the frames sent to the worker.
        self.source = _Remote(segment.process, segment.tenant, id)
        self._segment = segment
        self._calls: dict[int, NextCall] = {}  # Those that the worker waits for.
        self._ids: dict[NextCall, int] = {}
        self._sent: dict[int, int] = {}  # How many chunks each has given.
        self._first: NextCall | None = None
        self._unanswered = 0  # Its calls that are open or were aborted, which core may still have.
        self._retried = 0  # The bytes that its calls after the first hold of their tenant's share.
        self._chunk_size = 0  # Those that its latest chunk holds.
        self._chunk: Value | None = None  # It went into the worker, and nothing has come out since.
        self._pulls = 0  # The call that the worker would pull once its chunk is taken.
        self._owes_pull = False  # That was done here, and the worker has yet to hear of it.
        self._tail_callers: Sequence[int] = ()
        self._entries: Sequence[Entry] = ()  # Of the whole segment, if it left by those.
        self._cpu: Sequence[int] = ()  # In place of both of those, after `Passed`.
        self._passed_on: Value | None = None  # If nothing is left of the dispatch but its bottom.
        self._left = 0  # When the worker had no more to say.

    @property
    def tenant(self) -> str:
        return self._segment.tenant

    def charge(self, nanoseconds: int) -> None:
        self._segment.hearers[0].member.instance.charge(nanoseconds)

    def prepare(self, frame: Any) -> Iterator[None]:
        value = frames.value_in(frame)
        if (given := self._grown_from(frame)) is not None:
            yield from weighing(value)
            yield from weighing(given)
            if self.caller is None or not self._finds_room(frame, given):
                return
        yield from large.decoding(value)
        yield from large.decoding(self.e)
        if type(frame) is frames.Settle:
            yield from preparing_result(self.dispatch.event, value)

    def accept(self, frame: Any) -> None:
        if type(frame) is not frames.Passed:
            is_light = WEIGHTLESS_BYTES < frames.value_size(frame) <= large.LARGE_BYTES
            given = self._grown_from(frame) if is_light else None
            if given is not None and not self._finds_room(frame, given):
                return
        try:
            self._take(frame)
        except InvalidShape as invalid:
            # Hooks that each keep the rules may break one together. Killing the worker for that
            # would let a mod give it strikes.
            self._refuse("misreturn", f"the hooks on this event together gave {invalid}")

    def _grown_from(self, frame: Any) -> Value | None:
        """What the embedder gave of the frame's value, if that is to be kept here for a while."""
        kind, dispatch = type(frame), self.dispatch
        if kind in (frames.Descend, frames.Leave):
            # Each open call has a copy of its own, and a mod's event is all of mods' making.
            return NOTHING if self._unanswered or dispatch.ancestry.left_out else self.e
        is_for_a_hook = isinstance(self.caller, NextCall)
        if kind is frames.Chunk and is_for_a_hook:
            return self._chunk or NOTHING
        waits = is_for_a_hook or dispatch.findings.in_core or dispatch.findings.checks_first
        if kind is not frames.Settle or not waits:
            return None
        if classic.is_classic(dispatch.event.name):  # Its answer edits a part of its event.
            return self.e
        below = self.last and self.last.outcome
        return below if isinstance(below, Value) else NOTHING

    def _finds_room(self, frame: Any, given: Value) -> bool:
        """If not, the link has failed."""
        if type(frame) is frames.Descend and not self._unanswered:
            self.dispatch.give_back(self._retried)  # That call is about to be forgotten.
            self._retried = 0
        elif type(frame) is frames.Chunk:
            self.dispatch.give_back(self._chunk_size)  # That one has been taken.
            self._chunk_size = 0
        try:
            size = self.dispatch.hold(frames.value_in(frame), given)
        except CallError as full:
            self._refuse("limit", f"what its tenant's hooks have added to open events is {full}")
            return False
        if type(frame) is frames.Descend and self._first is not None:
            self._retried += size
        elif type(frame) is frames.Chunk:
            self._chunk_size = size
        return True

    def _refuse(self, cause: FailureCause, why: str) -> None:
        process = self._segment.process
        process.links.pop(self.id, None)
        _Remote(process, self.tenant, self.id).abort()
        self.fail(cause, why)

    def _take(self, frame: Any) -> None:
        kind = type(frame)
        if self._left:
            raise frames.BrokenStream("a frame for a link that had ended")
        if kind is frames.Passed:
            if len(frame.cpu) != len(self._segment.hearers):
                raise frames.BrokenStream("times for the wrong number of mods")
            self._cpu = frame.cpu
            self._leave(self.e, self.bypass)
        elif kind is frames.Leave:
            e = self._rewritten(frame.e)
            self._tail_callers, self._entries = frame.tail_callers, _checked(frame.trace)
            self._leave(e, frame.bypass if self._segment.managed else self.bypass)
        elif kind is frames.Descend:
            if frame.call in self._calls:
                raise frames.BrokenStream("a call that is open already")
            self._calls[frame.call] = call = NextCall(self.dispatch, self, self._rewritten(frame.e))
            self._ids[call] = frame.call
            self._unanswered += 1
            self._first = self._first or call
            self.exit(call, frame.bypass if self._segment.managed else self.bypass)
        elif kind is frames.Settle:
            self._settle(frame)
        elif kind is frames.Chunk:
            chunk, self._chunk = frames.as_value(frame.chunk), None
            if not (
                self.wants_chunk and self.dispatch.event.stream and isinstance(chunk.data, dict)
            ):
                raise frames.BrokenStream("a chunk that nobody asked for")
            self._pulls = frame.pulls
            self.chunk(chunk)
        elif kind is frames.Pull:
            if not frame.call:
                self._pulls = 0
                self._pay_pull()
            elif frame.call in self._calls and frame.seen == self._sent.get(frame.call, 0):
                self._calls[frame.call].pull()
        elif frame.call in self._calls:
            del self._ids[self._calls[frame.call]]
            self._calls.pop(frame.call).abort()
            self._pay_pull()

    def pull(self) -> None:
        call, self._pulls = self._calls.get(self._pulls), 0
        if call is None or call.wants_chunk or len(self._calls) > 1:
            Link.pull(self)
        else:
            self.wants_chunk = self._owes_pull = True
            call.pull()

    def _pay_pull(self) -> None:
        if self._owes_pull:
            self._owes_pull = False
            Link.pull(self)

    def _leave(self, e: Value, bypass: Bypass | None) -> None:
        self._left, self.source = monotonic_ns(), None
        if self.dispatch.take_bottom(self, e):
            self._passed_on = e
        else:
            self.source = call = NextCall(self.dispatch, self, e)
            self.exit(call, bypass)

    def hear(self, call: NextCall) -> None:
        assert call.outcome is not None
        id = self._ids.pop(call, None)
        if id is None:
            self.finish(call.outcome)
            return
        del self._calls[id]
        self._unanswered -= 1
        self.exits.discard(call)
        self._pay_pull()
        settle = frames.Settle(self.id, id, call.outcome, call.trace, [], self.dispatch.core_ran)
        self._segment.process.send(settle, self.tenant)

    def hear_chunk(self, call: NextCall, value: Value) -> None:
        if (id := self._ids.get(call)) is not None:
            chunk = frames.Chunk(self.id, id, value, 0, self._owes_pull)
            self._sent[id] = self._sent.get(id, 0) + 1
            self._chunk, self._owes_pull = value, False
            self._segment.process.send(chunk, self.tenant)
        else:
            call.pass_on(value, self)

    def lose(self) -> None:
        """An event that reached a worker only after its death waits for the next one."""
        process, sent_at = self._segment.process, self.sent_at
        # `sent_at` may lie past the event, in other tenants' frames. An answer settles it.
        answered = self._left or self.last is not None
        unseen = sent_at is None or not (answered or process.hung or process.has_read(sent_at))
        if not (unseen and self.dispatch.resend(self, self.fail, process)):
            self.fail()

    def fail(self, cause: FailureCause = "lost", why: str = "its worker died") -> None:
        """Settle as if each of the segment's hooks had failed with no handler."""
        if self.caller is None:
            return
        self.source = None
        self._calls.clear()
        self._ids.clear()
        for call in self.exits:
            call.listener = None
        if self.last is not None and self._chunk is not None and not self.last.wants_chunk:
            self.last.held = self._chunk
        events = [self.e, self._passed_on or self.e if self.last is None else self.last.e]
        hearers = self._segment.hearers
        asked = [each for each in hearers if any(each.may_want(e, self.bypass) for e in events)]
        guards = [each for each in asked if self.dispatch.refuses_for(each.permissions)]
        culprit = (guards or asked or hearers)[0]
        # The links below have judged an updated input or output, which is lost with the answer.
        is_classic, updated = classic.is_classic(self.dispatch.event.name), events[1] != self.e
        refuses = bool(guards) or (is_classic and updated and not self._left)
        permissions = culprit.permissions
        failure = culprit.member.instance.blamed or Failure(permissions.name, cause, why)
        if self.dispatch.traced:
            self.dispatch.note(self.caller, culprit.entry(failure, refused=refuses))
        if self._passed_on is not None and not guards:  # The bottom has the event already.
            self.dispatch.report(permissions, failure, refused=False)
            return
        # If none of them can have matched, none of them has a say.
        self.give_up(msgspec.structs.replace(permissions, refuses=refuses), failure)

    def record(self, caller: Above, outcome: Outcome) -> None:
        awaited = monotonic_ns() - self._left
        if self._cpu:
            later = awaited + sum(self._cpu)
            self._entries = [
                Entry(place, mod, tier, "returned", "", cpu, (later := later - cpu), 0, "passed")
                if cpu
                else Entry(place, mod, tier, "returned")
                for (place, mod, tier), cpu in zip(self._segment.labels, self._cpu, strict=True)
            ]
        else:
            for entry in self._entries:
                entry.awaited += awaited if entry.cpu else 0  # Or its guest was never entered.
        if isinstance(outcome, Rejection):
            for entry in self._entries:
                entry.outcome = "rejected" if entry.cpu else entry.outcome
        caller.trace += self._entries
        self.dispatch.log += self._entries
        Link.record(self, caller, outcome)

    def abort(self) -> None:
        if self.caller is None:
            return
        self._segment.process.links.pop(self.id, None)
        if self._cpu:
            awaited = monotonic_ns() - self._left + sum(self._cpu)
            for each, cpu in zip(self._segment.instances.values(), self._cpu, strict=False):
                if cpu:
                    each.awaited += (awaited := awaited - cpu)
        elif self._tail_callers:
            awaited, instances = monotonic_ns() - self._left, self._segment.instances
            for number in self._tail_callers:
                if instance := instances.get(number):
                    instance.awaited += awaited
        Link.abort(self)

    def _rewritten(self, wire: bytes | None) -> Value:
        if wire is None:
            return self.e
        if not self._segment.rewrites:
            raise frames.BrokenStream("a rewrite by mods that may not rewrite")
        e = frames.as_value(wire)
        check_rewrite(self.dispatch.event, self.e.data, e.data)
        return e

    def _check(self, result: Value) -> None:
        try:
            check_result(self.dispatch.event, result.data, None)
        except InvalidShape:
            # Hooks may hand back an odd answer of core's, from any of its runs and re-encoded.
            if not any(same(result.data, own.data) for own in self.dispatch.answers):
                raise

    def _settle(self, frame: frames.Settle) -> None:
        outcome: Outcome | None
        if isinstance(frame.outcome, int):
            outcome = None if self._first is None else self._first.outcome
        else:
            outcome = frames.outcome_of(frame.outcome)
            if not isinstance(outcome, Rejection):
                below = None if self.last is None else self.last.outcome
                if not isinstance(below, Value) or outcome != below:
                    self._check(outcome)
        if outcome is None or self.caller is None:
            raise frames.BrokenStream("the result of a call that has none")
        self.source = self.last = None  # The worker's trace covers the links below, too.
        self.caller.trace += _checked(frame.trace)
        self.dispatch.log += _checked(frame.log)
        self.finish(outcome)


def _checked(entries: list[Entry]) -> list[Entry]:
    for entry in entries:
        if not 0 <= entry.tier < len(TIERS):
            raise frames.BrokenStream("a trace with a tier that does not exist")
    return entries


class _Remote(NamedTuple):
    """The worker's end of a link."""

    process: Process
    tenant: str
    link: int

    def abort(self) -> None:
        self.process.send(frames.Abort(self.link, 0), self.tenant)

    def pull(self) -> None:
        self.process.send(frames.Pull(self.link, 0), self.tenant)
