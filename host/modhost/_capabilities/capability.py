"""What a capability is, and what it is given."""

import re
from collections.abc import Awaitable, Callable, Generator
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import anyio
from msgspec import Struct

from modhost._base.callbacks import Callbacks
from modhost._base.errors import CallError
from modhost._base.grants import Grants
from modhost._base.records import Caller
from modhost._base.shares import Allowance, Share
from modhost._capabilities.state import State
from modhost._dispatch.cores import Cores
from modhost._dispatch.defaults import SessionFacts
from modhost._dispatch.dispatcher import Dispatcher, Sender
from modhost._dispatch.drawings import Redraws
from modhost._dispatch.host_dispatch import Emit, HostDispatch
from modhost._dispatch.mod_order import ModOrder
from modhost._dispatch.panes import Panes
from modhost._instances.instance import Instance
from modhost._instances.reporter import Reporter
from modhost._store import Space
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value, checked
from modhost_abi.wire.scan import Scan

Fields = dict[str, Any]
_Shared = TypeVar("_Shared")
_TOO_LARGE = re.compile(r"the value is [\d,]+ bytes; Limits\.message_bytes is [\d,]+")


@dataclass(kw_only=True, slots=True)
class Context:
    """All that the calls of one instance may use."""

    caller: Caller
    grants: Grants
    scan: Scan | None  # None for trusted code, which has no list of uses to be held to.
    instance: Instance
    reporter: Reporter
    store: Space
    held: Allowance  # Given back when the instance ends.
    children: int = 0  # Its processes that are running.
    # Its session's
    limits: Limits
    facts: SessionFacts
    cwd: str  # The real one only if its grants or the embedder let it know that.
    env: dict[str, str]
    env_held: Allowance
    state: State
    mod_order: ModOrder
    redraws: Redraws
    panes: Panes
    callbacks: Callbacks
    dispatcher: Dispatcher
    cores: Cores
    # Its tenant's and its host's
    share: Share
    shared: dict[type, Any]

    def value(self, data: object) -> Value | None:
        """The call's value, within the limits. None is JavaScript's `undefined`."""
        if data is None:
            return None
        try:
            return checked(data, self.limits.message_bytes, self.limits.message_depth)
        except InvalidShape as invalid:
            # Any other fault's text quotes keys, which may be the embedder's.
            if _TOO_LARGE.fullmatch(str(invalid)):
                raise CallError(f"as JSON, {invalid}", "limit") from None
            raise CallError("its value is not JSON, or nests too deeply", "invalid") from invalid

    def per_host(self, kind: type[_Shared]) -> _Shared:
        """The host's one object of this class, made when first needed."""
        if kind not in self.shared:
            self.shared[kind] = kind()
        found: _Shared = self.shared[kind]
        return found


class ApiCall(Struct, frozen=True):
    """One `$` call."""

    name: str
    sender: Sender
    dispatch: HostDispatch | None  # That of the hook which called, unless it has ended.
    emit: Emit | None = None

    def is_from_hook_on(self, event: str) -> bool:
        return self.dispatch is not None and self.dispatch.event.name == event


class Delay:
    """An answer that only waits. It can be awaited, or put on a timer, which needs no task."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __await__(self) -> Generator[Any, Any, None]:
        return anyio.sleep(self.seconds).__await__()


# One that returns at once, not an awaitable, spares the call a task.
Answerer = Callable[[Context, ApiCall, Fields], Value | Awaitable[Value | None] | None]
AskEmbedder = Callable[[Fields], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Capability:
    """How the host serves one method. Its parts come in the order in which they are used."""

    # At the bottom of the chain, given the event as the hooks left it. It checks the grant's scope.
    answer: Answerer | None = None
    _: KW_ONLY
    # Before any hook hears the call: checks its pinned fields, and adds the host's.
    complete: Callable[[Context, ApiCall, Fields], Fields] | None = None
    add_facts: Callable[[Context, Fields], Awaitable[Fields]] | None = None  # From the embedder.
    # No provider may answer in its place, since it checks a scope or owns the data.
    sealed: bool = False
    provided: Callable[[AskEmbedder, Fields, Limits], Awaitable[Any]] | None = None  # Wraps one.
    recheck: Callable[[Fields], object] | None = None  # Before the core of an engine event.
    # In a trial load, in place of `answer`: raises if the call could never be allowed.
    check_scope: Callable[[Context, Fields], object] | None = None
    # Makes the call's value from its event and its chain's result.
    resolve: Callable[[Context, Fields, Fields], Value | None] | None = None
    queues: bool = False  # It waits its turn with other tenants' calls.
    once: bool = False  # If `session.start` made it, a fresh instance gets that first answer.
