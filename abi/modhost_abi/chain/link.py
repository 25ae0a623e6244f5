"""What every link does: call the links below, answer the one above, and stand in for a failure."""

from typing import Protocol

from modhost_abi.chain.dispatch import Above, Below, Dispatch
from modhost_abi.values import Value
from modhost_abi.wire.records import ABORTED, Bypass, Failure, Outcome, Permissions


class CallListener(Protocol):
    def hear(self, call: "NextCall") -> None:
        """`call.outcome` has arrived."""

    def hear_chunk(self, call: "NextCall", value: Value) -> None: ...


class NextCall(Above):
    """One `next`. It outlives a hook that fails, so that the link or a handler can adopt it."""

    __slots__ = ("dispatch", "e", "held", "listener", "outcome", "wants_chunk")

    def __init__(self, dispatch: Dispatch, listener: CallListener, e: Value) -> None:
        Above.__init__(self)
        self.dispatch = dispatch
        self.listener: CallListener | None = listener
        self.e = e
        self.outcome: Outcome | None = None
        self.wants_chunk = True  # The links below owe it a chunk or the outcome.
        self.held: Value | None = None  # A chunk that came while nobody was ready for it.

    def settle(self, outcome: Outcome) -> None:
        if self.outcome is None:
            self.outcome = outcome
            listener, self.listener = self.listener, None
            if listener is not None:
                self.dispatch.soon(listener.hear, self)

    def chunk(self, value: Value) -> None:
        self.wants_chunk = False
        if self.listener is None:
            self.held = value
        else:
            self.dispatch.soon(self.listener.hear_chunk, self, value)

    def pass_on(self, value: Value, reader: "NextCall | Link") -> None:
        """Hand a chunk to `reader`, or hold it until that has taken the one before. The first
        chunk of a stream comes unasked, even if it follows one from another source."""
        if reader.wants_chunk:
            reader.chunk(value)
        else:
            self.held = value

    def pull(self) -> None:
        if self.held is not None:
            value, self.held = self.held, None
            self.chunk(value)
        elif not self.wants_chunk and self.below is not None:
            self.wants_chunk = True
            self.dispatch.soon(self.below.pull)

    def abort(self) -> None:
        if self.outcome is None:
            self.outcome = ABORTED
            self.listener = None
            if (below := self.detach()) is not None:
                self.dispatch.soon(below.abort)

    def adopt(self, listener: CallListener, *, pull: bool = True) -> None:
        if self.outcome is not None:
            listener.hear(self)
            return
        self.listener = listener
        if pull:
            self.pull()


class Link:
    __slots__ = (
        "bypass",
        "caller",
        "chunks",
        "dispatch",
        "e",
        "exits",
        "last",
        "position",
        "source",
        "wants_chunk",
    )

    def __init__(
        self, dispatch: Dispatch, position: int, e: Value, caller: Above, bypass: Bypass | None
    ) -> None:
        self.dispatch = dispatch
        self.position = position
        self.e = e
        self.caller: Above | None = caller  # None once it has answered or was aborted.
        self.bypass = bypass
        self.exits: set[NextCall] = set()  # Calls to the links below that may still be open.
        self.last: NextCall | None = None
        self.source: Below | None = None  # Where its chunks and its outcome come from.
        self.wants_chunk = True  # The caller is ready for a chunk.
        self.chunks = 0
        caller.below = self

    def exit(self, call: NextCall, bypass: Bypass | None) -> None:
        if self.caller is None:
            return
        if self.last is not None and self.last.outcome is not None:
            self.exits.discard(self.last)
        self.exits.add(call)
        self.last = call
        self.dispatch.descend(self.position + 1, call.e, call, bypass)

    def give_up(self, permissions: Permissions, failure: Failure) -> None:
        """The failure rule. A guard refuses. Any other mod is skipped: the links below run if
        they have not yet, and never a second time."""
        refused = self.dispatch.refuses_for(permissions)
        self.dispatch.report(permissions, failure, refused)
        if refused:
            self.finish(self.dispatch.refusal_for(failure))
        elif self.last is None:
            self.pass_by()
        else:
            self.source = self.last
            self.last.adopt(self, pull=self.wants_chunk)

    def pass_by(self) -> None:
        """Send the event on as it came, and answer with whatever the links below give."""
        self.source = call = NextCall(self.dispatch, self, self.e)
        self.dispatch.soon(self.exit, call, self.bypass)

    def hear(self, call: NextCall) -> None:
        assert call.outcome is not None
        self.finish(call.outcome)

    def hear_chunk(self, call: NextCall, value: Value) -> None:
        call.pass_on(value, self)

    def chunk(self, value: Value) -> None:
        self.wants_chunk = False
        self.chunks += 1
        if self.caller is not None:
            self.caller.chunk(value)

    def pull(self) -> None:
        self.wants_chunk = True
        if self.source is not None:
            self.source.pull()

    def finish(self, outcome: Outcome) -> None:
        if (caller := self.caller) is not None:
            if self.dispatch.traced:
                self.record(caller, outcome)
            self.abort()
            caller.deliver(outcome)

    def record(self, caller: Above, outcome: Outcome) -> None:
        """Add this link, and those below it, to the caller's trace."""
        if self.last is not None:
            caller.trace += self.last.trace

    def abort(self) -> None:
        self.caller = None
        source, self.source = self.source, None
        if source is not None:
            source.abort()
        for call in self.exits:
            call.abort()
