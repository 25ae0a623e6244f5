"""The calls that the embedder answers, with a provider or with a core."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio

from modhost._base.errors import CallError
from modhost._capabilities.context import Context
from modhost._dispatch.cores import call_embedder
from modhost_abi.limits import Limits
from modhost_abi.values import Value

Answerer = Callable[[dict[str, Any]], Awaitable[Any]]

_DEFAULT_TOKENS = 1024
_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}


def answerer_for(context: Context, name: str) -> Answerer | None:
    household = context.copy.household
    if provider := household.provider_of(name):
        return partial(call_embedder, household, provider, context.copy.caller)
    if core := household.cores.get(name):
        return partial(_unwrapped, partial(call_embedder, household, core))
    return None


async def provided(answer: Answerer, context: Context, e: dict[str, Any]) -> Value | None:
    if standard := _STANDARD.get(context.name):
        return context.value(await standard(answer, e, context.copy.household.limits))
    return context.value(await answer(e))


async def _unwrapped(core: Answerer, e: dict[str, Any]) -> Any:
    """A core answers with the bare value, or as a hook would, with {value} or {deny}."""
    answer = await core(e)
    if isinstance(answer, dict) and answer.keys() == {"deny"}:
        raise CallError(str(answer["deny"]), "denied")
    return answer["value"] if isinstance(answer, dict) and answer.keys() == {"value"} else answer


async def _complete(answer: Answerer, e: dict[str, Any], limits: Limits) -> Any:
    most, timeout_ms = limits.model_tokens, e.get("timeoutMs")
    tokens = min(_DEFAULT_TOKENS, most) if e.get("maxTokens") is None else e["maxTokens"]
    if tokens % 1 or not 0 < tokens <= most:
        why = f"maxTokens must be a whole number from 1 to Limits.model_tokens ({most:,})"
        raise CallError(why, "limit")
    with anyio.move_on_after(None if timeout_ms is None else timeout_ms / 1000):
        return await _reply(answer, e | {"maxTokens": int(tokens)}, limits)
    return {"isAnswered": False, "reason": "aborted", "usage": _NO_TOKENS}


async def _reply(answer: Answerer, e: dict[str, Any], limits: Limits) -> Any:
    reply = await answer(e)
    if not isinstance(reply, str):
        return reply
    outcome = {"text": reply} if reply else {"reason": "empty-reply"}
    return {"isAnswered": bool(reply), **outcome, "usage": _NO_TOKENS}


async def _classify(answer: Answerer, e: dict[str, Any], limits: Limits) -> Any:
    labels = list(e["labels"])
    return label if (label := await answer(e)) in labels else None


async def _messages(answer: Answerer, e: dict[str, Any], limits: Limits) -> Any:
    last = limits.session_messages if e.get("last") is None else e["last"]
    if last % 1 or last < 0:
        raise CallError("last must be a whole number of messages", "invalid")
    messages = await answer(e)
    if not isinstance(messages, list | tuple):
        return messages
    return messages[max(0, len(messages) - min(int(last), limits.session_messages)) :]


_STANDARD = {
    "model.complete": _complete,
    "model.fork": _reply,
    "model.classify": _classify,
    "session.messages": _messages,
}
