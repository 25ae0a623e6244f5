"""What the chain needs to know about one event. Pure data, so that it can travel to the worker."""

from collections.abc import Iterable
from typing import Any

import msgspec

from modhost_abi.events.fields import Shape, shape


class Refusal(msgspec.Struct, frozen=True):
    """How an event's result says no."""

    reason: str = ""  # The field that says why, if there is one.
    marks: dict[str, Any] = {}  # The values that mean no. Without any, giving a reason means it.


class Event(msgspec.Struct, frozen=True):
    name: str
    fields: Shape = Shape()
    results: tuple[Shape, ...] = ()  # The alternatives. Without any, every object is a result.
    refusal: Refusal | None = None
    stamped: tuple[str, ...] = ()  # Fields of the result that only the host may write.
    sealed: bool = False  # Every field is pinned, named or not.
    op: bool = False  # Answered with {value} or {deny}.
    stream: bool = False
    served: bool = True  # Otherwise the name is known, but it is for an embedder to raise or serve.
    gate: bool = False  # A guard that fails refuses.
    feeds_model: bool = False  # A guard that fails cannot refuse, so the dispatch raises.
    late_refusal_fails: bool = False  # Refusing once `next` has answered is the hook's failure.
    owned: bool = False  # A matcher without `plugin` means the hook's own mod.
    own_only: bool = False  # Only the hooks of the element's owner hear it.
    privileged: bool = False  # A `user` mod needs a grant to hook it.
    budget_ms: float = 0  # 0 is the host's default.
    await_ms: float = 0  # The most that a hook may spend waiting on `$`; 0 is no cap.

    @property
    def guardable(self) -> bool:
        """Whether a guard that fails stops it. On any other event a guard is skipped too."""
        return self.gate or self.feeds_model


DENY = Refusal("deny")
ENVELOPE = (shape("value:any isAbsent?:true"), shape("deny"))


def op(name: str) -> Event:
    """The event behind a method that an embedder or a mod adds to `$`."""
    return Event(name, results=ENVELOPE, refusal=DENY, op=True, gate=True)


def custom(name: str, *, gate: bool = False, pinned: Iterable[str] = ()) -> Event:
    """An event of the embedder's own. Any object is a result, and {"deny": why} refuses."""
    return Event(name, Shape(pinned=tuple(pinned)), refusal=DENY, gate=gate)
