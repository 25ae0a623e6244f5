"""`$.session`: the conversation's facts and its transcript."""

from functools import cache
from typing import Any

from modhost._base.errors import CallError
from modhost._capabilities.capability import ApiCall, AskEmbedder, Capability, Context, Fields
from modhost._capabilities.completing import signed
from modhost._capabilities.embedder import embedder_for
from modhost_abi.events.calls import plain_note
from modhost_abi.limits import Limits
from modhost_abi.values import Value, encode


@cache
def _version() -> Value:
    from importlib.metadata import version  # Slow to import.

    return encode({"version": version("modhost")})


async def _latest_messages(embedder: AskEmbedder, e: Fields, limits: Limits) -> Any:
    last = limits.session_messages if e.get("last") is None else e["last"]
    if last % 1 or last < 0:
        raise CallError("last must be a whole number of messages", "invalid")
    messages = await embedder(e)
    if not isinstance(messages, list | tuple):
        return messages
    return messages[max(0, len(messages) - min(int(last), limits.session_messages)) :]


async def _with_transcript(context: Context, e: Fields) -> Fields:
    transcript = embedder_for(context, "session.messages")
    return e | {"messages": await transcript({}) if transcript else []}


def _as_note(context: Context, call: ApiCall, e: Fields) -> Fields:
    if e["message"]["type"] == "user":  # The model reads it, though no person wrote it.
        e["message"] = e["message"] | {"role": "user", "isMeta": True}
    return signed(context, call, e | {"door": "note"})


_FOLDER = Capability(lambda context, call, e: encode(context.cwd))

CAPABILITIES = {
    "id": Capability(lambda context, call, e: encode(context.facts.id)),
    "context": Capability(lambda context, call, e: context.facts.context, sealed=True),
    "cwd": _FOLDER,
    "root": _FOLDER,
    "version": Capability(lambda context, call, e: _version()),
    "surfaces": Capability(
        lambda context, call, e: encode([*filter(None, [context.facts.surface])])
    ),
    "surface": Capability(lambda context, call, e: encode(context.facts.surface)),
    "messages": Capability(provided=_latest_messages),
    "send": Capability(complete=signed),
    "append": Capability(complete=_as_note, recheck=plain_note),
    "compact": Capability(
        complete=lambda context, call, e: e | {"trigger": "plugin"}, add_facts=_with_transcript
    ),
}
