"""The calls that need a screen or a speaker. Without a provider, the embedder gets a notice."""

from collections.abc import Callable

from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost_abi.values import Value, encode

_TEXT_CHARACTERS = 10_000
_DETAIL_CHARACTERS = 200
_MOST_DETAILS = 16


def plain_details(context: Context, fields: Fields) -> Fields:
    """The fields that are short text, numbers or booleans."""
    hide = context.reporter.hide
    plain = [(k, v) for k, v in fields.items() if isinstance(v, str | int | float) and len(k) < 40]
    return {
        hide(name): hide(value)[:_DETAIL_CHARACTERS] if isinstance(value, str) else value
        for name, value in plain[:_MOST_DETAILS]
    }


def tell(context: Context, call: ApiCall, e: Fields) -> bool:
    """Send a notice whose kind is the call's name, less `ui.`. True if the embedder gets it."""
    if context.callbacks.on_notice is None:
        return False
    text = context.reporter.hide(e["text"]) if isinstance(e.get("text"), str) else ""
    fields = {name: part for name, part in e.items() if name not in ("text", "kind", "self")}
    return say_if_room(context, call.name.removeprefix("ui."), text, fields)


def say_if_room(context: Context, kind: str, text: str, fields: Fields) -> bool:
    """False if the mod is past its rate of output."""
    text, details = text[:_TEXT_CHARACTERS], plain_details(context, fields)
    if room := context.reporter.has_room_for(len(text) + len(encode(details))):
        context.reporter.say(kind, text, **details)
    return room


def noticed(
    value: Callable[[bool], object] = lambda told: None,
    complete: Callable[[Context, ApiCall, Fields], Fields] | None = None,
) -> Capability:
    """`value(told)` is the call's value, given whether the embedder got the notice."""

    def answer(context: Context, call: ApiCall, e: Fields) -> Value | None:
        return context.value(value(tell(context, call, e)))

    return Capability(answer, complete=complete)


def always(
    value: object, complete: Callable[[Context, ApiCall, Fields], Fields] | None = None
) -> Capability:
    """For a call that comes too often, or means too little, to be worth a notice."""
    return Capability(lambda context, call, e: context.value(value), complete=complete)
