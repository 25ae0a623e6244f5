"""Pydantic AI's messages as the rows and chunks that mods know, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ModelResponsePart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from modhost.integrations._steps import Chunk, Parts, tokens
from modhost.turns import Reply

# As ids, these name the field in which a chat API wants its reasoning back, not a stored item.
_REASONING_FIELDS = ("reasoning", "reasoning_content")
_WHOLE = -1  # The place of the response itself, beside those of its parts.


def prompt_parts(part: UserPromptPart) -> list[Any]:
    content = [part.content] if isinstance(part.content, str) else part.content
    return [each.content if isinstance(each, TextContent) else each for each in content]


def result_parts(part: ToolReturnPart) -> list[Any]:
    return [part.model_response_str(wrap_if_error=False), *part.files]


def content_of(parts: list[Any]) -> Any:
    return "\n\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def rows(history: Sequence[ModelMessage]) -> list[dict[str, Any]]:
    found = []
    for message in history:
        content: list[Any] = []
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                content += prompt_parts(part)
            elif isinstance(part, TextPart):
                content.append(part.content)
            elif isinstance(part, ToolCallPart):
                use = {"type": "tool_use", "id": part.tool_call_id, "name": part.tool_name}
                content.append(use | {"input": part.args_as_dict()})
            elif isinstance(part, ToolReturnPart):
                result = {"type": "tool_result", "tool_use_id": part.tool_call_id}
                more = {"content": result_parts(part), "is_error": part.outcome != "success"}
                content.append(result | more)
        if content:
            role = "assistant" if isinstance(message, ModelResponse) else "user"
            found.append({"role": role, "content": content})
    return found


def usage_of(response: ModelResponse) -> dict[str, int]:
    used = response.usage
    cached = used.cache_read_tokens, used.cache_write_tokens
    return tokens(used.input_tokens, used.output_tokens, *cached)


def reading(part: ModelResponsePart) -> tuple[str, str, tuple[str, str]] | None:
    """A part's kind of chunk, its text, and a call's id and name. None if mods cannot read it."""
    if isinstance(part, ToolCallPart):
        text = part.args_as_json_str() if isinstance(part.args, dict) else part.args or ""
        return "tool", text, (part.tool_call_id, part.tool_name)
    if isinstance(part, TextPart | ThinkingPart):
        return part.part_kind, part.content, ("", "")
    return None


def _asides(holder: Any) -> list[str]:
    """The texts that a response or a part keeps in its details: a refusal, or raw reasoning."""
    details = holder.provider_details or {}
    return [text for text in (details.get("refusal"), *(details.get("raw_content") or ())) if text]


def _said_aside(holder: Any, parts: Parts, reply: Reply, kind: str, place: int) -> list[str]:
    return [parts.text(reply, kind, (place, at)) for at in range(len(_asides(holder)))]


def is_aside(parts: Parts, chunk: Chunk) -> bool:
    """Such a text is no part of its own, so no stream carries it."""
    return isinstance(parts.key_of(chunk["kind"], chunk.get("index", 0)), tuple)


async def emit_rest(parts: Parts, response: ModelResponse) -> None:
    for place, part in enumerate(response.parts):
        if found := reading(part):
            await parts.whole(found[0], place, *found[1:])
        for at, text in enumerate(_asides(part) if isinstance(part, ThinkingPart) else ()):
            await parts.whole("thinking", (place, at), text)
    for at, text in enumerate(_asides(response)):
        await parts.whole("text", (_WHOLE, at), text)
    await parts.stop(response.finish_reason, usage_of(response))


def rebuilt(original: ModelResponse, parts: Parts, reply: Reply) -> ModelResponse:
    """The response with the mods' edits. What they left alone is as the provider sent it."""
    edited = (_edited(part, place, parts, reply) for place, part in enumerate(original.parts))
    kept = [part for part in edited if part is not None]
    kept += [
        TextPart(block.text)
        if block.kind == "text"
        else ToolCallPart(block.name, block.text, block.id)
        for block in parts.added(reply)
    ]
    refusal = _said_aside(original, parts, reply, "text", _WHOLE)
    if kept == list(original.parts) and refusal == _asides(original):
        return original
    details = {k: v for k, v in (original.provider_details or {}).items() if k != "logprobs"}
    if refusal:
        details["refusal"] = refusal[0]
    return replace(original, parts=kept, provider_details=details or None)


def _edited(part: Any, place: int, parts: Parts, reply: Reply) -> Any:
    if (found := reading(part)) is None:
        return part
    kind, old, call = found
    if kind == "tool":
        if (block := parts.edited(reply, kind, place)) is None:
            return None
        if (block.text, (block.id, block.name)) == (old, call):
            return part
        return replace(part, tool_name=block.name, args=block.text, tool_call_id=block.id)
    text = parts.text(reply, kind, place)
    if text == old and _said_aside(part, parts, reply, kind, place) == _asides(part):
        return part
    if text and part.id in _REASONING_FIELDS:
        return type(part)(text, id=part.id, provider_name=part.provider_name)
    # A signature, citations and details vouch for the old text, or quote it.
    return type(part)(text) if text else None
