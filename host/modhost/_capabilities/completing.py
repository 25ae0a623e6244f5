"""The completions that the calls of several nouns share."""

from modhost._base.errors import CallError
from modhost._capabilities.capability import ApiCall, Context, Fields
from modhost._dispatch.defaults import completed


def with_tool_use_id(context: Context, call: ApiCall, e: Fields) -> Fields:
    return completed(context.facts, "tool.call", e)


def signed(context: Context, call: ApiCall, e: Fields) -> Fields:
    """With the calling mod as its origin."""
    origin: Fields = {"kind": "plugin", "name": context.caller.mod}
    if e.pop("asUser", None) and call.name == "prompt.submit":
        origin["asUser"] = True
    return completed(context.facts, call.name, e | {"origin": origin})


def signed_outside_commands(context: Context, call: ApiCall, e: Fields) -> Fields:
    if call.is_from_hook_on("command.run"):
        raise CallError("it waits for an idle session, so a command.run hook cannot call it")
    return signed(context, call, e)
