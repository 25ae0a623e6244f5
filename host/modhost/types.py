"""Types for Python mods, so that editors complete `on`, `api`, `e` and `next`.

A sandboxed mod may import them too. There they serve only as annotations, but for the two
errors, which can be caught, and `hold_back`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NotRequired, Protocol, TypedDict, overload

from modhost_abi.python_sdk.api import Plugin, Timer
from modhost_abi.python_sdk.elements import Elements
from modhost_abi.python_sdk.errors import AbortError, HooksError
from modhost_abi.python_sdk.holding import hold_back
from modhost_abi.python_sdk.next import Budget, Failure, Origin, TraceEntry
from modhost_abi.python_sdk.pending import Pending, Signal, Stream

__all__ = [
    "AbortError",
    "Api",
    "CommandRun",
    "Hook",
    "HooksError",
    "Next",
    "On",
    "Options",
    "PluginRegister",
    "PromptSubmit",
    "Result",
    "SessionEnd",
    "SessionStart",
    "ToolCall",
    "ToolCheck",
    "TurnComplete",
    "TurnStart",
    "TurnStep",
    "UiRender",
    "hold_back",
]

Options = Mapping[str, Any]
Result = Mapping[str, Any]
_Fields = Mapping[str, Any]

# Events


class ToolCall(TypedDict):
    """`tool.call` and `tool.run`. The tool's arguments sit beside `tool`; these are the usual."""

    tool: str
    tool_use_id: str
    agentId: NotRequired[str]
    command: NotRequired[str]
    file_path: NotRequired[str]
    path: NotRequired[str]
    content: NotRequired[str]
    pattern: NotRequired[str]
    query: NotRequired[str]
    url: NotRequired[str]


class ToolCheck(TypedDict):
    tool: str
    input: Any
    tool_use_id: NotRequired[str]
    agentId: NotRequired[str]
    isReadOnly: NotRequired[bool]


class PromptSubmit(TypedDict):
    text: str
    context: NotRequired[list[str]]
    origin: Any
    wait: bool


class CommandRun(TypedDict):
    command: str
    args: str
    origin: Any
    presentation: dict[str, Any]


class TurnStart(TypedDict):
    text: str
    turnId: str
    agentId: NotRequired[str]


class TurnStep(TypedDict):
    model: str
    effort: NotRequired[str | float]
    turnId: str
    index: int
    messageCount: int
    agentId: NotRequired[str]


class TurnComplete(TypedDict):
    answer: str
    durationMs: float
    isAborted: bool
    turnId: str
    reason: str
    usage: NotRequired[dict[str, Any]]
    agentId: NotRequired[str]


class SessionStart(TypedDict):
    cwd: str
    surface: str | None
    isInteractive: bool


class SessionEnd(TypedDict):
    reason: str
    sessionId: str
    resume: dict[str, Any]


class PluginRegister(TypedDict):
    name: str
    tier: str
    root: str
    version: NotRequired[str]
    provenance: Any
    uses: dict[str, Any]
    unread: Any
    hosts: Any
    provides: dict[str, Any]


class UiRender(TypedDict):
    surface: str
    component: str
    requestId: str
    props: dict[str, Any]


# `api`


class _Noun(Protocol):
    def __getattr__(self, method: str) -> Callable[..., Pending[Any]]: ...


class _Store(Protocol):
    """JSON values that outlast the session. A missing key reads None."""

    def get(self, key: str, /) -> Pending[Any]: ...
    def set(self, key: str, value: object, /, *, ttlMs: float = ...) -> Pending[None]: ...
    def delete(self, key: str, /) -> Pending[None]: ...
    def keys(self) -> Pending[list[str]]: ...

    def increment(self, key: str, /, by: float = 1, *, ttlMs: float = ...) -> Pending[Any]:
        """Add atomically, and give the sum. `ttlMs` applies unless the key already expires."""

    def compareAndSet(
        self, key: str, expected: object, value: object, /, *, ttlMs: float = ...
    ) -> Pending[bool]:
        """Set the key only if it holds `expected`, which is None for a missing one."""


class _State(Protocol):
    """Values of this session, which outlast a reload. `ref` is {"plugin": ..., "key": ...}."""

    def get(self, ref: _Fields, /) -> Pending[dict[str, Any]]: ...
    def set(self, ref: _Fields, value: object, options: _Fields = ..., /) -> Pending[Any]: ...


class _Clock(Protocol):
    def now(self) -> Pending[float]: ...
    def sleep(self, ms: float, /, *, signal: Signal = ...) -> Pending[None]: ...
    def after(self, ms: float, fn: Callable[[], object], /) -> Timer: ...
    def every(self, ms: float, fn: Callable[[], object], /) -> Timer: ...


class _Ui(_Noun, Protocol):
    def ask(self, question: str, choices: Sequence[str] | _Fields = ..., /) -> Pending[str]: ...
    def log(self, text: str, options: _Fields = ..., /) -> object: ...
    def toast(self, text: str, options: _Fields = ..., /) -> object: ...
    def status(self, text: str | None = ..., /) -> object: ...
    def notify(self, text: str, options: _Fields = ..., /) -> Pending[dict[str, Any]]: ...
    def invalidate(self, event: str, /) -> object: ...
    def resolve(self, e: _Fields, /) -> Elements: ...


class _Fs(_Noun, Protocol):
    def read(self, path: str, options: _Fields = ..., /) -> Pending[Any]: ...
    def write(self, path: str, text: str, /) -> Pending[None]: ...
    def list(self, path: str = ..., /) -> Pending[Sequence[dict[str, Any]]]: ...
    def exists(self, path: str, /) -> Pending[bool]: ...
    def stat(self, path: str, options: _Fields = ..., /) -> Pending[dict[str, Any]]: ...


class _Http(Protocol):
    def fetch(self, url: str, init: _Fields = ..., /) -> Pending[dict[str, Any]]: ...


class _Process(_Noun, Protocol):
    def run(self, argv: Sequence[str], init: _Fields = ..., /) -> Pending[dict[str, Any]]: ...
    def spawn(self, request: _Fields, /) -> Stream[dict[str, Any]]: ...


class _Env(Protocol):
    def get(self, name: str, /) -> Pending[str | None]: ...
    def set(self, name: str, value: str | None = ..., /) -> Pending[Any]: ...


class _Model(_Noun, Protocol):
    def complete(self, request: _Fields, /, *, signal: Signal = ...) -> Pending[dict[str, Any]]: ...
    def classify(
        self, text: str, labels: Sequence[str], options: _Fields = ..., /
    ) -> Pending[str | None]: ...


class _Command(Protocol):
    def register(self, command: _Fields, /) -> Pending[dict[str, Any]]: ...
    def run(self, request: _Fields, /) -> Pending[dict[str, Any]]: ...
    def list(self) -> Pending[Sequence[dict[str, Any]]]: ...


class _Tool(Protocol):
    def register(self, tool: _Fields, /) -> Pending[dict[str, Any]]: ...
    def call(self, call: _Fields, /) -> Pending[dict[str, Any]]: ...
    def check(self, request: _Fields, /) -> Pending[dict[str, Any]]: ...
    def list(self) -> Pending[Sequence[dict[str, Any]]]: ...


class _Session(_Noun, Protocol):
    def id(self) -> Pending[str]: ...
    def context(self) -> Pending[dict[str, Any]]: ...
    def cwd(self) -> Pending[str]: ...
    def messages(self, request: _Fields = ..., /) -> Pending[list[dict[str, Any]]]: ...


class Api(Protocol):
    """A mod's only way to the world. Write each use in full, as `api.noun.method(...)`."""

    clock: _Clock
    command: _Command
    env: _Env
    fs: _Fs
    http: _Http
    model: _Model
    plugin: Plugin
    process: _Process
    session: _Session
    state: _State
    store: _Store
    tool: _Tool
    ui: _Ui

    def __getattr__(self, noun: str) -> _Noun: ...


# Hooks


class Next(Protocol):
    """`await next(e)` runs the lower links and gives their result."""

    event: str
    origin: Origin
    signal: Signal
    budget: Budget
    trace: list[TraceEntry]
    called: bool  # In a `.catch` handler: whether the failed hook reached a lower link.
    error: Failure | None  # In a `.catch` handler: why the hook failed.

    def __call__(self, e: _Fields, /) -> Stream[dict[str, Any]]: ...
    def to(
        self, e: _Fields, tier: Literal["user", "append", "builtin", "core"], /
    ) -> Stream[dict[str, Any]]: ...
    def finish(self, result: Result, /) -> None: ...
    def is_(self, pattern: str, /) -> bool: ...


_Function = Callable[[Api, Any, Next], Result | Awaitable[Result | None] | AsyncIterator[Any]]


class Hook(Protocol):
    """What `on` makes of a function."""

    def __call__(self, api: Api, e: Any, next: Next, /) -> Any: ...
    def catch(self, handler: _Function, /) -> _Function: ...


class On(Protocol):
    """Registers a hook, as `@on("tool.call", {"tool": "Bash"})` or `on("tool.call", hook)`."""

    @overload
    def __call__(self, pattern: str, matcher: _Fields = ..., /) -> Callable[[_Function], Hook]: ...
    @overload
    def __call__(self, pattern: str, hook: _Function, /) -> Hook: ...
    @overload
    def __call__(self, pattern: str, matcher: _Fields, hook: _Function, /) -> Hook: ...
