"""What a LangChain tool returns, as mods see it and as it comes back from them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage
from langgraph.types import Command, Send

from modhost.integrations._langchain.messages import parts_of, with_parts
from modhost.integrations._shared import with_items_shown
from modhost.tools import Shown, as_text

_EXTRAS = ("artifact", "additional_kwargs", "response_metadata")


def shown(part: Any) -> Any:
    """All that a tool's output carries, with a message that has only content as that content."""
    if isinstance(part, BaseMessage):
        extras = {name: shown(each) for name, each in _extras(part).items()}
        form = {"content": part.content, **extras} if extras else part.content
        failed = getattr(part, "status", "") == "error"
        return Shown(part, form, partial(_message, part), is_error=failed)
    if isinstance(part, Command):
        fields = {name: shown(getattr(part, name)) for name in ("update", "goto", "resume")}
        return Shown(part, fields, partial(_command, part))
    if isinstance(part, Send):
        return Shown(part, {"node": part.node, "arg": shown(part.arg)}, partial(_send, part))
    return with_items_shown(part, shown)


def answered(call: ToolCall, answer: dict[str, Any]) -> Any:
    """What the graph gets for the mods' answer."""
    if "deny" in answer:
        return _reply(call, answer["deny"], "error")
    output, status = answer["result"], "error" if answer.get("isError") else "success"
    parts = output if isinstance(output, list) and output else [output]
    if not all(isinstance(part, ToolMessage | Command) for part in parts):
        output = _reply(call, as_text(output), status)
    elif isinstance(output, ToolMessage) and output.status != status:
        output = output.model_copy(update={"status": status})
    if notes := answer.get("context"):
        return with_reply(output, call, lambda said: with_parts(said, [*parts_of(said), *notes]))
    return output


def _reply(call: ToolCall, text: str, status: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status=status)


def _extras(message: BaseMessage) -> dict[str, Any]:
    found = {name: getattr(message, name, None) for name in _EXTRAS}
    found["response_metadata"] = _marks(message.response_metadata, ours=False)
    return {
        name: value
        for name, value in found.items()
        if value is not None and (name == "artifact" or value)
    }


def _marks(metadata: dict[str, Any], *, ours: bool) -> dict[str, Any]:
    """The adapter's own say whose mods are to see a message, so mods neither see nor write them."""
    return {key: each for key, each in metadata.items() if str(key).startswith("modhost_") == ours}


def _message(original: BaseMessage, edited: Any) -> BaseMessage:
    """Whatever mods could see comes from `edited` alone."""
    extras = _extras(original)
    fields: dict[str, Any] = {name: None if name == "artifact" else {} for name in extras}
    if extras and isinstance(edited, dict) and "content" in edited:
        fields |= {name: edited[name] for name in extras if name in edited}
        edited = edited["content"]
    if isinstance(metadata := fields.get("response_metadata"), dict):
        marks = _marks(original.response_metadata, ours=True)
        fields["response_metadata"] = _marks(metadata, ours=False) | marks
    blocks = isinstance(original.content, list) and isinstance(edited, list)
    return original.model_copy(update=fields | {"content": edited if blocks else as_text(edited)})


def _command(original: Command[Any], edited: Any) -> Any:
    if not (isinstance(edited, dict) and "update" in edited):
        return edited
    update, goto = _state(original.update, edited["update"]), edited.get("goto")
    resume = None if original.resume is None else edited.get("resume")
    return replace(original, update=update, resume=resume, goto=_route(original.goto, goto))


def _state(original: Any, edited: Any) -> Any:
    """A mod may edit the state that the tool wrote, and no other."""
    if isinstance(original, dict):
        kept = edited if isinstance(edited, dict) else {}
        return {key: _messages(item, kept[key]) for key, item in original.items() if key in kept}
    return None if original is None else _messages(original, edited)


def _messages(original: Any, edited: Any) -> Any:
    """An added item would be a message of the mod's own in the transcript, in any role."""
    if not (isinstance(original, list) and any(isinstance(m, BaseMessage) for m in original)):
        return edited
    pairs = zip(original, edited if isinstance(edited, list) else [edited], strict=False)
    return [
        _message(old, new)
        if isinstance(old, BaseMessage) and not isinstance(new, BaseMessage)
        else new
        for old, new in pairs
    ]


def _send(original: Send, edited: Any) -> Send:
    if isinstance(edited, Send):
        return edited if edited.node == original.node else Send(original.node, None)
    return Send(original.node, edited.get("arg") if isinstance(edited, dict) else None)


def _route(goto: Any, edited: Any) -> Any:
    """Where the graph goes next is the tool's decision; only what it sends there is edited."""
    if isinstance(goto, Send):
        return _send(goto, edited)
    if isinstance(goto, list | tuple):
        edits = [*(edited if isinstance(edited, list | tuple) else ()), *[None] * len(goto)]
        return list(map(_route, goto, edits))
    return goto


def reply_in(output: Any, call: ToolCall) -> ToolMessage | None:
    """The first message that answers the call."""
    replies: list[ToolMessage] = []
    with_reply(output, call, replies.append)
    return replies[0] if replies else None


def with_reply(part: Any, call: ToolCall, change: Callable[[ToolMessage], Any]) -> Any:
    """Change the message that answers the call, wherever in the output LangGraph would find it."""
    if isinstance(part, ToolMessage) and part.tool_call_id == call["id"]:
        return change(part)
    if isinstance(part, Command):
        if type(update := part.update) is dict:
            update = {key: with_reply(item, call, change) for key, item in update.items()}
        return replace(part, update=with_reply(update, call, change))
    # A mod may have put a long list of its own in an update.
    if type(part) is list and any(
        issubclass(t, ToolMessage | Command) for t in set(map(type, part))
    ):
        return [with_reply(item, call, change) for item in part]
    return part
