"""Passes the prompts and tool results in a history through the mods, before a model reads them."""

import hashlib
import os
import re
from collections.abc import Container, Iterable, Sequence
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from modhost.integrations._langchain import outputs
from modhost.integrations._langchain.messages import is_prompt, is_result, parts_of, with_parts
from modhost.tools import Shown
from modhost.turns import Turn

_PROOF = "modhost_passed"
# LangChain's own words on a call that it did not run. With a person's reason they are a result.
_NEVER_RAN = re.compile(
    r"Tool call \S+ with id \S+ could not be executed - arguments were malformed or truncated\."
    r"|User rejected the tool call for `\S+` with id \S+( The tool was not executed\."
    r" Do not retry this tool call unless the user explicitly requests it\.)?"
    r"|Tool call limit exceeded\. Do not (call '\S+' again|make additional tool calls)\."
    r"|Execution stopped before this tool call could run because another tool call in the same"
    r" batch exceeded the limit\."
)


def unanswered(history: Sequence[BaseMessage]) -> int:
    """Where the messages after the last reply or result begin."""
    start = len(history)
    while start and history[start - 1].type not in ("ai", "tool"):
        start -= 1
    return start


async def submitted(turn: Turn, prompt: BaseMessage, last: bool = True) -> Any:
    return with_parts(prompt, await turn.submit(parts_of(prompt), last=last))


async def reviewed(
    turn: Turn,
    history: Sequence[BaseMessage],
    places: Iterable[int] | None = None,
    settled: Container[int] = (),
) -> dict[int, Any]:
    """The messages that mods change, of all or of those at `places`, by their places. A result
    that a model has read is passed over if its `id()` is in `settled`."""
    prompts, results = turn.hears_prompts, turn.hears_results
    if not (prompts or results):
        return {}
    replies = [at for at, message in enumerate(history) if isinstance(message, AIMessage)]
    asking, changed = [history[at] for at in reversed(replies)], {}
    for at in range(len(history)) if places is None else places:
        message = history[at]
        if prompts and is_prompt(message):
            final = with_parts(message, await turn.review(parts_of(message)))
        elif results and is_result(message):
            unread = not replies or at > replies[-1]
            if not unread and id(message) in settled:
                continue
            final = await _result(turn, message, asking if unread else None)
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


def marked(result: BaseMessage) -> BaseMessage:
    """`mark_own`, for one whose id the embedder may hold."""
    metadata = result.response_metadata | {_PROOF: _proof(result, os.urandom(8))}
    return result.model_copy(update={"response_metadata": metadata})


def call_id(result: BaseMessage) -> str:
    return str(getattr(result, "tool_call_id", result.additional_kwargs.get("tool_call_id", "")))


def _proof(result: BaseMessage, salt: bytes) -> str:
    """It needs no secret, since whoever writes a history can as well put a reply after a result."""
    digest = hashlib.sha256(salt + repr(call_id(result)).encode())
    said = result.content if isinstance(result.content, str) else repr(result.content)
    digest.update(said.encode(errors="surrogatepass"))
    return str(UUID(bytes=salt + digest.digest()[:8]))


def has_passed(result: BaseMessage) -> bool:
    proof = str(result.response_metadata.get(_PROOF, result.id))
    try:
        return proof == _proof(result, UUID(proof).bytes[:8])
    except ValueError:
        return False


async def _result(turn: Turn, given: BaseMessage, replies: list[Any] | None) -> Any:
    """`replies` are those before it, latest first, or None if a model has read it."""
    id, shown, final = call_id(given), outputs.shown(given), given
    calls = (call for reply in replies or () for call in reply.tool_calls if call["id"] == id)
    call: Any = next(calls, {"name": given.name, "args": {}})
    status = getattr(given, "status", None)
    old = replies is None or has_passed(given) or _NEVER_RAN.fullmatch(given.text) is not None

    def rebuild(edited: Any) -> list[Any]:
        nonlocal final
        final = shown.rebuild(edited)  # Its artifact may have changed too.
        return parts_of(final)

    parts, failed = await turn.review_result(
        id,
        parts_of(given),
        is_error=status == "error",
        call=(call["name"], call["args"]) if call["name"] else None,
        old=old,
        output=Shown(given, shown.form, rebuild),
    )
    if failed and not old and final is given and parts[:1] != parts_of(given)[:1]:
        final = shown.rebuild("")  # A refusal leaves no artifact.
    final = with_parts(final, parts)
    if status and failed != (status == "error"):
        final = final.model_copy(update={"status": "error" if failed else "success"})
    return final
