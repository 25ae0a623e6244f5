"""`$.model`: the embedder provides the model, and these hold its answers to the calls' shapes."""

from typing import Any

import anyio

from modhost._base.errors import CallError
from modhost._capabilities.capability import AskEmbedder, Capability, Fields
from modhost_abi.limits import Limits

_DEFAULT_TOKENS = 1024
_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}


async def _complete(embedder: AskEmbedder, e: Fields, limits: Limits) -> Any:
    most, timeout_ms = limits.model_tokens, e.get("timeoutMs")
    tokens = min(_DEFAULT_TOKENS, most) if e.get("maxTokens") is None else e["maxTokens"]
    if tokens % 1 or not 0 < tokens <= most:
        why = f"maxTokens must be a whole number from 1 to Limits.model_tokens ({most:,})"
        raise CallError(why, "limit")
    with anyio.move_on_after(None if timeout_ms is None else timeout_ms / 1000):
        return await _reply(embedder, e | {"maxTokens": int(tokens)}, limits)
    return {"isAnswered": False, "reason": "aborted", "usage": _NO_TOKENS}


async def _reply(embedder: AskEmbedder, e: Fields, limits: Limits) -> Any:
    reply = await embedder(e)
    if not isinstance(reply, str):
        return reply
    outcome = {"text": reply} if reply else {"reason": "empty-reply"}
    return {"isAnswered": bool(reply), **outcome, "usage": _NO_TOKENS}


async def _classify(embedder: AskEmbedder, e: Fields, limits: Limits) -> Any:
    labels = list(e["labels"])
    return label if (label := await embedder(e)) in labels else None


CAPABILITIES = {
    "complete": Capability(provided=_complete),
    "fork": Capability(provided=_reply),
    "classify": Capability(provided=_classify),
}
