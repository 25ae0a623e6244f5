"""The plain data of a chain. All of it can cross between the supervisor and a worker."""

from typing import Any, Literal

import msgspec

from modhost_abi.values import Value

TIERS = ("prepend", "user", "append", "builtin", "core")
PREPEND, USER, APPEND, BUILTIN, CORE = range(5)

FailureCause = Literal[
    "throw",  # The hook raised.
    "misreturn",  # It returned nothing, or the wrong shape.
    "timeout",  # It idled past its budget, or waited past the event's cap.
    "cpu",  # It used up its budget in CPU time.
    "limit",  # It went past another of the Limits.
    "crash",  # Its mod trapped or broke the ABI.
    "lost",  # Its environment or its worker went away.
    "start",  # Its mod's session.start failed.
    "reentry",  # Another mod made this call from beneath the hook's own.
]


class _Record(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


class Failure(_Record, frozen=True):
    mod: str
    cause: FailureCause
    message: str
    name: str = "Error"  # The class of what was thrown.
    where: str = ""
    traceback: str = ""  # For the mod's author alone, so no text that a model may see holds it.

    def __str__(self) -> str:
        if self.cause == "throw":
            return f"threw {self.name}: {self.message}{f' ({self.where})' if self.where else ''}"
        if self.cause == "misreturn":
            return f"returned the wrong shape ({self.message})"
        return self.message


class Rejection(_Record, frozen=True):
    """An error, as a mod sees it."""

    name: str
    message: str
    code: str = ""
    token: int = 0  # Stands for an exception of core's, which stays with the supervisor.
    failure: Failure | None = None  # A guard failed on an event that has no refusal shape.


Outcome = Value | Rejection
ABORTED = Rejection("AbortError", "the call was aborted", "aborted")
UNLOADED = "its environment is unloaded"  # The message of a "lost" failure.


class Permissions(_Record, frozen=True):
    """A mod's place in a chain, and what it may do from there."""

    number: int  # Its environment.
    name: str
    tier: int
    refuses: bool  # A failed hook refuses the event, and is not skipped.
    reference: bool  # Its hooks have Claude Code's quirks, which published tests rely on.
    rewrites: bool
    loosens: bool
    reads_trace: bool
    # What it has registered, and so may answer for even if it does not rewrite.
    tools: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()


class Excerpt(_Record, frozen=True):
    """What a hook needs of an event or a result. See `narrowing.py`."""

    names: tuple[str, ...]  # The only fields that it reads.
    decoded: bool  # It takes them as a dict, if they are flat.
    nested: bool  # It takes them so even if they are not, or if they are large in batches.
    with_text: bool  # It takes a pair: those fields, and the whole text.


class ChainHook(_Record, frozen=True):
    index: int
    matcher: dict[str, Any] | None
    generator: bool
    catches: bool
    excerpts: tuple[Excerpt | None, ...]  # Of the event, by the mode of START. None is the whole.
    result_excerpt: Excerpt | None
    only_returns: bool


class Ancestry(_Record, frozen=True):
    """How a dispatch came about. Its hooks' `$` calls carry this back to the supervisor."""

    dispatch: int = 0
    depth: int = 0
    managed: bool = False  # It began with a call from a prepend or append mod.
    left_out: tuple[tuple[int, int], ...] = ()  # The (environment, hook) of each call above it.


class Bypass(_Record, frozen=True):
    """The tiers that `next.to` has ruled out, as a bit mask."""

    tiers: int
    by: str

    def skips(self, tier: int) -> bool:
        return bool(self.tiers >> tier & 1)


class Entry(msgspec.Struct, array_like=True, gc=False):
    """What one link did. Times are in nanoseconds. After a tail call, `awaited` and `outcome`
    are filled in when the links below have answered."""

    index: int
    mod: str
    tier: int
    outcome: str
    reason: str = ""
    cpu: int = 0
    awaited: int = 0
    idle: int = 0
    action: str = "missed"
    received: bytes = b""  # Kept only for a mod that reads `next.trace`.
    returned: bytes = b""
    chunks: int = 0
    detour: str = ""  # Why it cost more than a tail call does, for `modhost bench`.
    native: bool = False  # Its `reason` quotes the embedder's exception, which no mod may read.


# How much of a dispatch is recorded. The third keeps values only where a mod changed something.
UNTRACED, TRACED, TRACED_CHANGES, TRACED_WITH_VALUES = range(4)
UNCHANGED = ("passed", "missed")  # The actions of a mod that changed nothing.
