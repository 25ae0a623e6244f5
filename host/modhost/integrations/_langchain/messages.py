"""LangChain's messages as the rows and chunks that mods know, and back."""

import json
from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    ToolMessage,
)
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk

from modhost.integrations._steps import Chunk, Parts, tokens
from modhost.turns import Reply

_TEXTS = ("text", "input_text")  # The second is OpenAI's, which LangChain passes on.
_PROSE = {"text": "text", "refusal": "text", "thinking": "thinking", "reasoning": "thinking"}
_ASIDES = {"refusal": "text", "reasoning_content": "thinking", "reasoning": "thinking"}
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "function_call", "input_json_delta")
_PROOFS = (
    "signature",
    "citations",
    "annotations",
    "extras",
    "logprobs",
)  # Of the text beside them.
_COPIES = ("tool_calls", "function_call", "parsed", "logprobs")


def is_prompt(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) or getattr(message, "role", "") in ("user", "human")


def parts_of(message: BaseMessage) -> list[Any]:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    return [b["text"] if isinstance(b, dict) and b.get("type") in _TEXTS else b for b in blocks]


def with_parts(message: BaseMessage, parts: list[Any]) -> Any:
    """The same message, unless `parts` differ from its own."""
    if parts == (old := parts_of(message)):
        return message
    if isinstance(message.content, str):
        return message.model_copy(update={"content": "\n\n".join(parts)})
    kept = {part: b for part, b in zip(old, message.content, strict=True) if isinstance(part, str)}
    blocks = [kept.get(p, {"type": "text", "text": p}) if isinstance(p, str) else p for p in parts]
    return message.model_copy(update={"content": blocks})


def rows(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for message in messages:
        if is_prompt(message):
            found.append({"role": "user", "content": parts_of(message)})
        elif isinstance(message, ToolMessage):
            result = {"type": "tool_result", "tool_use_id": message.tool_call_id}
            more = {"content": parts_of(message), "is_error": message.status == "error"}
            found.append({"role": "user", "content": [result | more]})
        elif isinstance(message, AIMessage):
            uses = [
                {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
                for call in message.tool_calls
            ]
            texts = [str(message.text)] if message.text else []
            found.append({"role": "assistant", "content": [*texts, *uses]})
    return found


def usage_of(message: AIMessage) -> dict[str, int] | None:
    if not (usage := message.usage_metadata):
        return None
    cache = usage.get("input_token_details", {})
    cached = cache.get("cache_read") or 0, cache.get("cache_creation") or 0
    return tokens(usage["input_tokens"], usage["output_tokens"], *cached)


async def emit_piece(parts: Parts, piece: AIMessage) -> None:
    """`piece` is a chunk of the model's stream, or its whole reply."""
    for kind, key, holder, field in _prose(piece.content, piece.additional_kwargs):
        await parts.more(kind, key, holder[field])
    for key, call, text in _calls(piece):
        await parts.more("tool", key, text, call)


def live(chunk: Chunk) -> AIMessageChunk | None:
    """What followers of the stream are shown."""
    index = chunk.get("index")
    match chunk["kind"]:
        case "text":
            return AIMessageChunk(content=chunk["text"])
        case "thinking":
            return AIMessageChunk(
                content="", additional_kwargs={"reasoning_content": chunk["text"]}
            )
        case "tool":
            piece = tool_call_chunk(name=chunk["name"], id=chunk["id"], args="", index=index)
        case "input":
            piece = tool_call_chunk(args=chunk["json"], index=index)
        case _:
            return None
    return AIMessageChunk(content="", tool_call_chunks=[piece])


def rebuilt(original: AIMessage, parts: Parts, reply: Reply) -> AIMessage:
    """The model's message with the mods' edits. What they left alone is as the provider sent it."""
    content = deepcopy(original.content)
    whole: dict[str, Any] = {"text": content}
    asides, changed = dict(original.additional_kwargs), False
    for kind, key, holder, field in _prose(content, asides, whole):
        if (text := parts.text(reply, kind, key)) != holder[field]:
            holder[field], changed = text, True
            for name in _PROOFS:
                holder.pop(name, None)
    calls, same_calls = [], True
    for key, call, text in _calls(original):
        if block := parts.edited(reply, "tool", key):
            calls.append(block)
        same_calls &= block is not None and ((block.id, block.name), block.text) == (call, text)
    added = parts.added(reply)
    fields = {name: getattr(original, name) for name in AIMessage.model_fields if name != "type"}
    if same_calls and not changed and not added:
        return AIMessage(**fields)
    calls += [block for block in added if block.kind == "tool"]
    texts = [block.text for block in added if block.kind == "text"]
    if isinstance(content, str):
        content = "".join([whole["text"], *texts])
    else:
        content = [block for block in content if _is_kept(block, same_calls)]
        content += [{"type": "text", "text": text} for text in texts]
    metadata = original.response_metadata
    fields |= {
        "content": content,
        "additional_kwargs": {name: asides[name] for name in asides if name not in _COPIES},
        "response_metadata": {name: metadata[name] for name in metadata if name not in _COPIES},
        "tool_calls": [
            tool_call(name=call.name, args=arguments, id=call.id)
            for call in calls
            if (arguments := call.input) is not None
        ],
        "invalid_tool_calls": [
            invalid_tool_call(name=call.name, args=call.text, id=call.id)
            for call in calls
            if call.input is None
        ],
    }
    return AIMessage(**fields)


def _is_kept(block: Any, same_calls: bool) -> bool:
    if not isinstance(block, dict):
        return bool(block)
    if block.get("type") in _CALL_BLOCKS:  # Providers write these anew from `tool_calls`.
        return same_calls
    if block.get("type") == "thinking":
        return "signature" in block  # The provider takes none back that it has not signed.
    return block.get("text") != ""


def _prose(
    content: Any, asides: dict[str, Any], whole: dict[str, Any] | None = None
) -> Iterator[tuple[str, Hashable, dict[str, Any], str]]:
    """Each text of a message: its kind, its key, and the dict and field that hold it. `whole`
    holds a content that is one string."""
    for name, kind in _ASIDES.items():
        if isinstance(asides.get(name), str) and asides[name]:
            yield kind, name, asides, name
    if isinstance(content, str):
        if content:
            yield "text", "content", whole or {"text": content}, "text"
        return
    for place, block in enumerate(content):
        if isinstance(block, str):
            if not block:
                continue
            block = content[place] = {"type": "text", "text": block, "index": "content"}
        key, name = block.get("index", place), str(block.get("type"))
        if name in _PROSE and isinstance(block.get(name), str):
            yield _PROSE[name], key, block, name
        if name == "reasoning":
            for at, summary in enumerate(block.get("summary") or ()):
                if isinstance(summary.get("text"), str):
                    yield "thinking", (key, summary.get("index", at)), summary, "text"


def _calls(message: AIMessage) -> Iterator[tuple[Hashable, tuple[str, str], str]]:
    """Each tool call, or piece of one: its key, its id and name, and its input as JSON."""
    if isinstance(message, AIMessageChunk):
        for piece in message.tool_call_chunks:
            key = piece["id"] if piece.get("index") is None else piece["index"]
            yield key, (piece["id"] or "", piece["name"] or ""), piece["args"] or ""
        return
    for place, call in enumerate(message.tool_calls):
        yield place, (call["id"] or "", call["name"]), json.dumps(call["args"], default=str)
    for place, broken in enumerate(message.invalid_tool_calls, len(message.tool_calls)):
        yield place, (broken["id"] or "", broken["name"] or ""), broken["args"] or ""
