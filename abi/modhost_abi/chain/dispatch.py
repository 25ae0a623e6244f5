"""One raising of an event, and the two ends of every connection in its chain."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic_ns
from typing import Any, Protocol

from msgspec.structs import replace

from modhost_abi.chain.meter import AWAIT, Account
from modhost_abi.events.event import Event
from modhost_abi.events.shapes import refusal
from modhost_abi.values import Value, encode
from modhost_abi.wire.records import (
    TRACED_CHANGES,
    TRACED_WITH_VALUES,
    UNCHANGED,
    Ancestry,
    Bypass,
    Entry,
    Failure,
    Outcome,
    Permissions,
    Rejection,
)

# Hooks that call `next` in loops multiply entries, and a trace has to fit in one frame.
_LOGGED_ENTRIES = 2048
_TRACED_VALUE_BYTES = 256 << 10
_TRACED_BYTES = 16 << 20
_ACTIONS_PER_SLICE = 200


class Below(Protocol):
    """Whatever is working on a caller's behalf."""

    def abort(self) -> None:
        """Stop, and tell the caller nothing more."""

    def pull(self) -> None:
        """Send the next chunk."""


class Payer(Protocol):
    """An environment. Read `account` late: it is replaced when the environment is shut."""

    number: int
    account: Account


class Above:
    """A caller: whatever waits for the links below it."""

    __slots__ = ("below", "tail_callers", "trace")

    def __init__(self) -> None:
        self.below: Below | None = None
        self.trace: list[Entry] = []  # The links below, nearest first.
        # A mod that left the chain by a tail call still awaits: who, since when, and its entry.
        self.tail_callers: list[tuple[Payer, int, Entry | None]] = []

    def deliver(self, outcome: Outcome) -> None:
        if type(outcome) is not Value:
            for _, _, entry in self.tail_callers:
                if entry is not None:
                    entry.outcome = "rejected"
        self.detach()
        self.settle(outcome)

    def detach(self) -> Below | None:
        if self.tail_callers:
            now = monotonic_ns()
            for payer, since, entry in self.tail_callers:
                payer.account[AWAIT] += now - since
                if entry is not None:
                    entry.awaited += now - since
            self.tail_callers = []
        below, self.below = self.below, None
        return below

    def settle(self, outcome: Outcome) -> None:
        raise NotImplementedError

    def chunk(self, value: Value) -> None:
        raise NotImplementedError


class Stop(Protocol):
    def enter(
        self, dispatch: "Dispatch", position: int, e: Value, caller: Above, bypass: Bypass | None
    ) -> bool:
        """Take the event and owe `caller` an outcome, or return False to let it go by."""


class Dispatch(ABC):
    __slots__ = (
        "_later",
        "_traced_bytes",
        "ancestry",
        "calls",
        "core_ran",
        "event",
        "log",
        "stops",
        "traced",
    )

    def __init__(
        self, event: Event, stops: Sequence[Stop], ancestry: Ancestry, traced: int
    ) -> None:
        self.event = event
        self.stops = stops
        self.ancestry = ancestry
        self.traced = traced
        self.core_ran = False
        self._traced_bytes = 0
        self.calls = 0  # Of `next`, by all its hooks: each may multiply those below it.
        self.log: list[
            Entry
        ] = []  # The latest links to settle, if traced. Only changes have values.
        self._later: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()

    @abstractmethod
    def bottom(self, e: Value, caller: Above, bypass: Bypass | None) -> None:
        """Take an event that has passed the last stop."""

    @abstractmethod
    def report(self, permissions: Permissions, failure: Failure, refused: bool) -> None:
        """Tell the embedder of a failure that no handler answered."""

    def descend(self, start: int, e: Value, caller: Above, bypass: Bypass | None) -> None:
        stops = self.stops
        for position in range(start, len(stops)):
            if stops[position].enter(self, position, e, caller, bypass):
                return
        self.bottom(e, caller, bypass)

    def soon(self, action: Callable[..., None], *arguments: Any) -> None:
        """Do it now, or when the action in hand ends: a long chain must not be a deep stack."""
        later = self._later
        later.append((action, arguments))
        if len(later) == 1:
            self.catch_up()

    def catch_up(self) -> None:
        """Do the actions that `soon` has queued, or a slice of them."""
        later = self._later
        try:
            for _ in range(_ACTIONS_PER_SLICE):
                action, arguments = later[0]
                action(*arguments)
                later.popleft()
                if not later:
                    return
        except BaseException:
            later.clear()
            raise
        self.fall_behind()

    def fall_behind(self) -> None:
        """Have `catch_up` called again before anything else touches this dispatch."""
        self.catch_up()

    def disturb(self) -> None:  # noqa: B027
        """The next pull of a stream may no longer lead where it would have."""

    def note(self, caller: Above, entry: Entry) -> None:
        caller.trace.append(entry)
        if self._traced_bytes and (size := len(entry.received) + len(entry.returned)):
            if entry.action in UNCHANGED or self._traced_bytes + size > _TRACED_BYTES:
                entry = replace(entry, received=b"", returned=b"")
            else:
                self._traced_bytes += size
        self.log.append(entry)
        if len(self.log) > 2 * _LOGGED_ENTRIES:
            del self.log[:-_LOGGED_ENTRIES]

    def traced_value(self, value: Outcome, changed: bool = False) -> bytes:
        """What an entry keeps of a value. `changed` is whether its mod changed anything."""
        if self.traced < (TRACED_CHANGES if changed else TRACED_WITH_VALUES) or isinstance(
            value, Rejection
        ):
            return b""
        if len(value) > min(_TRACED_VALUE_BYTES, _TRACED_BYTES - self._traced_bytes):
            return b""
        self._traced_bytes += len(value)
        return value

    def refuses_for(self, permissions: Permissions) -> bool:
        return permissions.refuses and self.event.guardable

    def refusal_for(self, failure: Failure) -> Outcome:
        """The answer that stands in for a failed guard."""
        # The model and other mods read this, and what a redactor throws may quote the secret.
        why = f"{failure.mod} guards {self.event.name} and failed ({failure.cause})"
        if not self.event.gate:
            return Rejection("HookFailed", why, "hook_failed", failure=failure)
        stamp = {"mod": failure.mod, "cause": failure.cause, "coreRan": self.core_ran}
        return encode({**refusal(self.event, why), "failure": stamp})
