"""Passes the prompts and tool results in a history through the mods, before a model reads them."""

import hashlib
import os
from collections.abc import Container, Sequence
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from modhost.integrations._langchain import outputs
from modhost.integrations._langchain.messages import is_prompt, parts_of, with_parts
from modhost.tools import Shown
from modhost.turns import Turn

_PROOF = "modhost_passed"


def unanswered(history: Sequence[BaseMessage]) -> int:
    """Where the messages after the last reply or result begin."""
    start = len(history)
    while start and history[start - 1].type not in ("ai", "tool"):
        start -= 1
    return start


async def submitted(turn: Turn, prompt: BaseMessage) -> Any:
    return with_parts(prompt, await turn.submit(parts_of(prompt)))


async def reviewed(
    turn: Turn, history: Sequence[BaseMessage], start: int = 0, settled: Container[int] = ()
) -> dict[int, Any]:
    """The messages from `start` on that mods change, by their places. A result that a model has
    read is passed over if its `id()` is in `settled`."""
    prompts, results = turn.hears_prompts, turn.hears_results
    if not (prompts or results):
        return {}
    replies = [at for at, message in enumerate(history) if isinstance(message, AIMessage)]
    changed = {}
    for at, message in enumerate(history[start:], start):
        if prompts and is_prompt(message):
            final = with_parts(message, await turn.review(parts_of(message)))
        elif results and isinstance(message, ToolMessage):
            unread = not replies or at > replies[-1]
            if not unread and id(message) in settled:
                continue
            asking = [history[place] for place in reversed(replies)] if unread else None
            final = await _result(turn, message, asking)
        else:
            continue
        if final is not message:
            changed[at] = final
    return changed


def mark_own(result: ToolMessage) -> None:
    """Tell a later session that a result of this run has passed `tool.call`. Nobody knows the id
    that LangChain made up for it yet, so the proof takes its place."""
    if result.id is None or result.id.startswith("lc_"):
        result.id = _proof(result, os.urandom(8))


def marked(result: ToolMessage) -> ToolMessage:
    """`mark_own`, for one whose id the embedder may hold."""
    metadata = result.response_metadata | {_PROOF: _proof(result, os.urandom(8))}
    return result.model_copy(update={"response_metadata": metadata})


def _proof(result: ToolMessage, salt: bytes) -> str:
    """It needs no secret, since whoever writes a history can as well put a reply after a result."""
    said = repr((result.tool_call_id, result.content)).encode()
    return str(UUID(bytes=salt + hashlib.sha256(salt + said).digest()[:8]))


def _has_passed(result: ToolMessage) -> bool:
    proof = str(result.response_metadata.get(_PROOF, result.id))
    try:
        return proof == _proof(result, UUID(proof).bytes[:8])
    except ValueError:
        return False


async def _result(turn: Turn, given: ToolMessage, replies: list[Any] | None) -> Any:
    """`replies` are those before it, latest first, or None if a model has read it."""
    id, shown, final = given.tool_call_id, outputs.shown(given), given
    calls = (call for reply in replies or () for call in reply.tool_calls if call["id"] == id)
    call: Any = next(calls, {"name": given.name or "unknown", "args": {}})
    old = replies is None or _has_passed(given) or _is_repair(given, replies)

    def rebuild(edited: Any) -> list[Any]:
        nonlocal final
        final = shown.rebuild(edited)  # Its artifact may have changed too.
        return parts_of(final)

    parts, failed = await turn.review_result(
        id,
        parts_of(given),
        is_error=given.status == "error",
        call=(call["name"], call["args"]),
        old=old,
        output=Shown(given, shown.form, rebuild),
    )
    if failed and not old and final is given and parts[:1] != parts_of(given)[:1]:
        final = shown.rebuild("")  # A refusal leaves no artifact.
    final = with_parts(final, parts)
    if failed != (final.status == "error"):
        final = final.model_copy(update={"status": "error" if failed else "success"})
    return final


def _is_repair(result: ToolMessage, replies: list[AIMessage]) -> bool:
    """The agent itself answers a call whose arguments it could not parse."""
    broken = [call["id"] for reply in replies[:1] for call in reply.invalid_tool_calls]
    return result.tool_call_id in broken and result.text.endswith("were malformed or truncated.")
