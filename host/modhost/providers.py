"""The shapes of the standard calls that only the embedder can answer.

Give each to `Host.provide`, or to `Host.session(provide=...)`, under the name beside its type.
A provider may be async or blocking. Without one, the call rejects and says so.
"""

from collections.abc import Awaitable
from typing import Any, Literal, NotRequired, Protocol, TypedDict, TypeVar

from modhost._base.records import Caller

__all__ = [
    "AbortRequest",
    "Answered",
    "Block",
    "ClassifyRequest",
    "CompleteRequest",
    "ContextUsage",
    "ForkRequest",
    "Message",
    "MessagesRequest",
    "ModelClassify",
    "ModelComplete",
    "ModelFork",
    "Provider",
    "SessionMessages",
    "SessionModel",
    "SessionTurns",
    "SessionUsage",
    "TokenUsage",
    "TurnAbort",
    "Unanswered",
    "UsageReport",
    "UsageRequest",
]

_Request = TypeVar("_Request", contravariant=True)
_Value = TypeVar("_Value", covariant=True)


class Provider(Protocol[_Request, _Value]):
    """`e` is the call as the hooks left it. A mod wrote it, so check what matters to you."""

    def __call__(self, caller: Caller, e: _Request, /) -> _Value | Awaitable[_Value]: ...


class Block(TypedDict):
    text: str
    cache: NotRequired[bool]


class CompleteRequest(TypedDict):
    model: str
    prompt: str
    maxTokens: int  # Within `Limits.model_tokens`.
    system: NotRequired[str]
    effort: NotRequired[str | float]
    timeoutMs: NotRequired[float]  # The host enforces it.
    promptBlocks: NotRequired[list[Block]]  # `prompt` and `system`, before they were joined.
    systemBlocks: NotRequired[list[Block]]


class ClassifyRequest(TypedDict):
    text: str
    labels: list[str]
    options: NotRequired[dict[str, Any]]


class ForkRequest(TypedDict):
    prompt: str
    effort: NotRequired[str | float]


class TokenUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: NotRequired[int]
    cache_creation_input_tokens: NotRequired[int]


class Answered(TypedDict):
    isAnswered: Literal[True]
    text: str
    usage: TokenUsage


class Unanswered(TypedDict):
    isAnswered: Literal[False]
    reason: Literal["api-error", "empty-reply", "aborted", "nothing-to-fork"]
    usage: TokenUsage
    status: NotRequired[int]
    error: NotRequired[str]


MessagesRequest = TypedDict(
    "MessagesRequest", {"agentId": str, "as": str, "last": int, "after": Any}, total=False
)


class Message(TypedDict):
    role: str
    text: NotRequired[str]
    toolUses: NotRequired[list[dict[str, Any]]]
    toolResults: NotRequired[list[dict[str, Any]]]
    content: NotRequired[Any]  # In place of the three above, when `as` is "api".


class UsageRequest(TypedDict, total=False):
    breakdown: Any
    columns: float


class ContextUsage(TypedDict):
    window: int
    tokens: NotRequired[int]
    percent: NotRequired[float]
    breakdown: NotRequired[Any]


class UsageReport(TypedDict):
    startedAt: float  # Epoch milliseconds.
    context: ContextUsage
    rateLimits: list[dict[str, Any]]  # Each {kind, percentUsed, resetsAt?}.
    cost: NotRequired[dict[str, float]]  # {usd}


class AbortRequest(TypedDict):
    turnId: str


# "model.complete" and "model.fork". Bare text stands for an answer that used no tokens.
ModelComplete = Provider[CompleteRequest, str | Answered | Unanswered]
ModelFork = Provider[ForkRequest, str | Answered | Unanswered]
# "model.classify". Anything but one of the labels reaches the mod as no label.
ModelClassify = Provider[ClassifyRequest, str | None]
# "session.messages", oldest first. The host keeps the `last`, within `Limits.session_messages`.
SessionMessages = Provider[MessagesRequest, list[Message]]
SessionModel = Provider[dict[str, Any], str]  # "session.model"
SessionTurns = Provider[dict[str, Any], int]  # "session.turns": the number of prompts so far.
SessionUsage = Provider[UsageRequest, UsageReport]  # "session.usage"
# "turn.abort". Raise `CallError` unless that turn is running, and is the caller's session's.
TurnAbort = Provider[AbortRequest, None]
