"""The plain values that the host hands to the embedder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["loaded", "crashed", "suspended", "unloaded"]
Tier = Literal["prepend", "user", "append", "builtin"]
Surface = Literal["terminal", "desktop", "vscode", "mobile"]
OnFailure = Literal["refuse", "skip"]
JsonText = Literal["deny", "parse", "keep"]
OnOutage = Literal["refuse", "serve"]

DESCRIPTION_CHARACTERS = 16_384  # Kept of what a mod says of a tool or a command.


@dataclass(frozen=True, slots=True)
class Usage:
    """CPU is spent inside the guest, await in `next` and `$` calls, and idle on timers."""

    cpu_ms: float = 0
    await_ms: float = 0
    idle_ms: float = 0

    @classmethod
    def total(cls, accounts: Iterable[Iterable[int]]) -> "Usage":
        return cls(*(sum(column) / 1e6 for column in zip(*accounts, strict=True)))


@dataclass(frozen=True, slots=True)
class Caller:
    """Who made a `$` call. It comes from the environment number, never from the guest."""

    tenant: str
    session: str
    mod: str
    mod_id: str
    tier: Tier
    version: int | None = None  # Of an installed mod.


@dataclass(frozen=True, slots=True)
class Question:
    """For a person. `mod` is None when the host itself asks whether a tool may run."""

    text: str
    options: tuple[str, ...]
    header: str
    multi_select: bool
    tenant: str
    mod: str | None


@dataclass(frozen=True, slots=True)
class Notice:
    """Something to show. `kind` is log, toast, status, notify or invalidate for those `$.ui`
    calls, output for `print` and `console`, failure for a hook that failed, deaf for a guard on an
    event that is never raised, open or close for a pane, followUp for a `classic.Stop` hook's
    request, or the name of a call that needs a screen, such as copy. `text` is as the
    mod wrote it, so escape it for wherever it goes."""

    kind: str
    mod: str
    text: str
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Registration:
    """A command or a tool that a mod registered. `name` is the one to dispatch."""

    name: str
    description: str
    mod: str
    details: Mapping[str, Any]  # As registered: argumentHint, inputSchema and so on.


@dataclass(frozen=True, slots=True, kw_only=True)
class Restart:
    """Reload a crashed mod by itself, waiting twice as long each time, up to `attempts` times."""

    attempts: int = 3
    delay_ms: float = 1_000

    def delay_before(self, attempt: int) -> float | None:
        return self.delay_ms * 2.0**attempt if attempt < self.attempts else None


@dataclass(unsafe_hash=True, slots=True)  # A frozen one takes a fifth of a hook's time to make.
class TracedLink:
    """What one mod did with one event.

    `action` is missed (no matcher held), passed, rewrote, answered or refused. `outcome` is
    returned, or after a failure one of caught, refused, skipped, kept and expired; or rejected.
    """

    event: str
    mod: str
    tier: str
    action: str
    outcome: str
    reason: str
    cpu_ms: float
    await_ms: float
    idle_ms: float


@dataclass(slots=True)
class Trace:
    """Give one to `dispatch` to have it filled in. It holds nothing of the event's content."""

    links: list[TracedLink] = field(default_factory=list)
    core_runs: int = 0


RecordKind = Literal["decision", "failure", "log", "disagreement", "blocked"]


@dataclass(slots=True)
class Record:
    """Something that a mod did. `text` is as the mod wrote it, so escape it for where it goes."""

    time: float  # Seconds since the epoch.
    kind: RecordKind
    tenant: str
    session: str
    mod: str  # Empty if it is about the session's mods as a whole.
    mod_id: str
    version: int | None  # None unless the mod is an installed one.
    shadow: bool
    text: str
    # Of a hook's run:
    event: str = ""
    call: str = ""  # A tool's `tool_use_id`, or else the dispatch's number on its host.
    action: str = ""  # As in `TracedLink`.
    cpu_ms: float = 0
    # The dispatch's event and result, with `Host(record_contents=True)`.
    e: Any = None
    result: Any = None
