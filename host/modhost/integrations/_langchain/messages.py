"""LangChain's messages as the rows and chunks that mods know, and back."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk

from modhost.integrations._langchain.prose import Prose, thinking_in
from modhost.integrations._steps import Chunk, Parts, tokens
from modhost.turns import Reply

_TEXTS = ("text", "input_text")  # The second is OpenAI's, which LangChain passes on.
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "function_call", "input_json_delta")
# The fields in which providers repeat a reply, and those in which they repeat one kind of its text.
_COPIES = ("tool_calls", "function_call", "parsed", "logprobs")
_OWN_THINKING = ("reasoning_details", "thinking_blocks")
_QUOTES = {
    "text": ("grounding_metadata", "provider_specific_fields"),
    "thinking": (*_OWN_THINKING, "provider_specific_fields"),
}


def stored(state: Mapping[str, Any]) -> list[BaseMessage]:
    """With a reducer of its own, a state may hold them as they were given, such as in dicts."""
    return convert_to_messages(state.get("messages", ()))


def is_prompt(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) or getattr(message, "role", "") in ("user", "human")


def is_result(message: BaseMessage) -> bool:
    """Providers also take the older `FunctionMessage`, and a `ChatMessage` in either role."""
    return getattr(message, "role", message.type) in ("tool", "function")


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
    blocks: list[Any] = [
        kept.get(p, {"type": "text", "text": p}) if isinstance(p, str) else p for p in parts
    ]
    # A cache mark covers all that comes before it, so an edited block's goes to the last new one.
    new = [b for p, b in zip(parts, blocks, strict=True) if isinstance(p, str) and p not in kept]
    for text, block in kept.items():
        if new and text not in parts and isinstance(block, dict) and "cache_control" in block:
            new[-1]["cache_control"] = block["cache_control"]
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
    for each in Prose(piece).texts():
        await parts.more(each.kind, each.key, each.value)
    for key, call, text in _calls(piece):
        await parts.more("tool", key, text, call)


async def emit_rest(parts: Parts, whole: AIMessage) -> None:
    """What is known only once the reply is whole."""
    if thinking := _unread_thinking(whole):
        await parts.more("thinking", _OWN_THINKING, thinking)
    facts = whole.response_metadata
    await parts.stop(facts.get("stop_reason") or facts.get("finish_reason"), usage_of(whole))


def _unread_thinking(message: AIMessage) -> str:
    """A provider's own form of thinking is mostly a copy, but may be all that there is."""
    places = (message.additional_kwargs, message.response_metadata)
    found = [text for at in places for name in _OWN_THINKING if (text := thinking_in(at.get(name)))]
    if not found:
        return ""
    read = "".join(each.value for each in Prose(message).texts() if each.kind == "thinking")
    return "\n".join(text for text in dict.fromkeys(found) if text not in read)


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
    prose = Prose(original)
    changed = prose.edit(partial(parts.text, reply))
    if parts.text(reply, "thinking", _OWN_THINKING) != _unread_thinking(original):
        changed.add("thinking")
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
    # Providers write the blocks of calls anew from `tool_calls`.
    blocks = [b for b in prose.blocks if same_calls or b.get("type") not in _CALL_BLOCKS]
    blocks += [{"type": "text", "text": block.text} for block in added if block.kind == "text"]
    content = "".join(b["text"] for b in blocks) if isinstance(original.content, str) else blocks
    asides = prose.kwargs(original.additional_kwargs)
    metadata = original.response_metadata
    stale = {*_COPIES, *(name for kind in changed for name in _QUOTES[kind])}
    fields |= {
        "content": content,
        "additional_kwargs": {name: asides[name] for name in asides if name not in stale},
        "response_metadata": {name: metadata[name] for name in metadata if name not in stale},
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
