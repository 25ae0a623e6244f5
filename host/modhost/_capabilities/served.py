"""Which capability answers each `$` call, what the host adds to it, and what it resolves to."""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio

from modhost._capabilities import outside, registry, ui
from modhost._capabilities.context import Capability, Context
from modhost._dispatch.cores import bottom_for, call_embedder
from modhost._dispatch.defaults import completed
from modhost._errors import CallError
from modhost._grants import remedy
from modhost_abi.chain.records import Lineage, Rejection
from modhost_abi.events import Event
from modhost_abi.kinds import INVOKE
from modhost_abi.values import Misfit, Value, encode

_DEFAULT_TOKENS = 1024
_VARIABLE_CHARACTERS = 32_768
_MOST_VARIABLES = 1024


def capability_for(context: Context, event: Event) -> Capability:
    household, name = context.copy.household, context.name
    if capability := SEALED.get(name):
        return capability
    if not event.op:
        return partial(_engine_event, event)
    if provider := household.provider_of(name):
        return partial(_provided, provider)
    if core := household.cores.get(name):
        return partial(_from_core, core)
    if name in context.cause.roster.added:
        return _added
    return _DEFAULTS.get(name, _unserved)


def complete(context: Context, e: dict[str, Any]) -> dict[str, Any]:
    """Hold the call to what was scanned, and fill in the fields that only the host may write."""
    copy, name = context.copy, context.name
    noun = name.partition(".")[0]
    if noun == "store":
        return e
    household, scan = copy.household, None if copy.program.unscanned else copy.program.scan
    if noun == "fs" and isinstance(path := e.get("path"), str):
        e["path"] = os.path.normpath("/" + os.path.join(household.cwd, path).lstrip("/"))
    elif noun == "env" and scan is not None:
        if e["name"] not in (scan.env_reads if name == "env.get" else scan.env_writes):
            raise CallError(f"$.{name} takes a literal name as its first argument")
    elif name == "state.get" and scan is not None and e["plugin"] != copy.name:
        if (e["plugin"], e["key"]) not in scan.state_reads:
            raise CallError("another mod's state is read by a literal plugin and key")
    elif name == "state.set" and (cell := household.state.current(e)):
        e["previous"] = cell[0].data
    elif name == "tool.call" or name == "ui.ask":
        e.pop("tool_use_id", None)
        e.pop("agentId", None)
        e = completed(household, "tool.call", e)
    elif name in ("prompt.submit", "command.run", "session.append", "session.send"):
        origin = {"kind": "plugin", "name": copy.name}
        e["origin"] = origin | {"asUser": True} if e.pop("asUser", None) else origin
        if name == "session.append":
            e.pop("uuid", None)
            e["door"] = "note"
        e = completed(household, name, e)
    elif name == "session.compact":
        e["trigger"] = "plugin"
    if name in ("prompt.submit", "command.run") and context.flight is not None:
        if context.flight.event.name == "command.run":
            raise CallError("it waits for an idle session, so a command.run hook cannot call it")
    return e


def resolution(context: Context, event: Event, e: dict[str, Any], result: Value) -> Value | None:
    """What the call resolves to, given what its chain answered."""
    if context.name != "ui.ask" and not event.op:
        return result
    answer = result.data
    if answer.get("deny") is not None:
        raise CallError(answer["deny"], "denied")
    if event.op:
        absent = answer.get("isAbsent") and answer["value"] is None
        return None if absent else encode(answer["value"])
    try:
        return encode(str(answer["result"]["answers"][e["questions"][0]["question"]]))
    except (KeyError, TypeError):
        raise CallError("the question was not answered", "denied") from None


async def _engine_event(event: Event, context: Context, e: dict[str, Any]) -> Value:
    copy = context.copy
    if event.name == "tool.call" and not copy.resident.grants.allows_tool(e["tool"]):
        grant = remedy("tool.call", scope=e["tool"][:100])
        raise CallError(f"that tool is not granted; it needs {grant}", "ungranted")
    return await bottom_for(copy.household, event, None, context.cause)(encode(e), None)


async def _provided(
    provider: Callable[..., Any], context: Context, e: dict[str, Any]
) -> Value | None:
    household = context.copy.household
    limits = household.limits
    if context.name == "model.complete":
        e.setdefault("maxTokens", min(_DEFAULT_TOKENS, limits.model_tokens))
        if not 0 < (e["maxTokens"] or 0) <= limits.model_tokens:
            raise CallError(f"maxTokens is past Limits.model_tokens ({limits.model_tokens:,})")
    value = await call_embedder(household, provider, context.copy.caller, e)
    if context.name in ("model.complete", "model.fork") and isinstance(value, str):
        usage = {"input_tokens": 0, "output_tokens": 0}
        answer = {"text": value} if value else {"reason": "empty-reply"}
        value = {"isAnswered": bool(value), **answer, "usage": usage}
    elif context.name == "session.messages" and isinstance(value, list):
        value = value[-limits.session_messages :]
    return context.value(value)


async def _from_core(core: Callable[..., Any], context: Context, e: dict[str, Any]) -> Value | None:
    """A core answers as a hook would, with {value} or {deny}."""
    answer = await call_embedder(context.copy.household, core, e)
    if not isinstance(answer, dict) or ("value" in answer) == ("deny" in answer):
        raise TypeError(f'the core of {context.name} must return {{"value": …}} or {{"deny": …}}')
    if "deny" in answer:
        raise CallError(str(answer["deny"]), "denied")
    return context.value(answer["value"])


async def _added(context: Context, e: dict[str, Any]) -> Value | None:
    """A method that a mod added runs in that mod, and its own calls are that mod's."""
    owner, above = context.cause.roster.added[context.name], context.cause.lineage
    lineage = Lineage(0, above.depth, above.managed)
    outcome = await owner.errand(INVOKE, encode([e]), lineage, owner.methods[context.name])
    if isinstance(outcome, Rejection):
        raise CallError(owner.hide(outcome.message), "failed")
    answer = outcome.data if outcome else None
    if not isinstance(answer, dict) or "value" not in answer:
        raise Misfit(f"{owner.name} gave no value")
    return None if answer.get("isAbsent") else encode(answer["value"])


def _unserved(context: Context, e: dict[str, Any]) -> None:
    raise CallError(f'this host does not serve it; see Host.provide("{context.name}")', "unserved")


async def _wait(context: Context, e: dict[str, Any]) -> None:
    await anyio.sleep(max(e["ms"], context.name == "clock.every") / 1000)


def _variables(context: Context, e: dict[str, Any]) -> dict[str, str]:
    if not context.copy.resident.grants.allows_env(e["name"]):
        grant = remedy("env.get", scope=e["name"][:100])
        raise CallError(f"that name is not granted; it needs {grant}", "ungranted")
    return context.copy.household.env


def _env_set(context: Context, e: dict[str, Any]) -> Value:
    variables = _variables(context, e)
    if (value := e.get("value")) is None:
        variables.pop(e["name"], None)
    elif len(value) > _VARIABLE_CHARACTERS or len(variables) >= _MOST_VARIABLES:
        raise CallError(f"a session holds {_MOST_VARIABLES:,} variables of 32,768 characters")
    else:
        variables[e["name"]] = value
    return encode({})


# The host checks these calls' scopes, or owns their data, so no provider can take their place.
SEALED: dict[str, Capability] = {
    "store.get": outside.store_get,
    "store.set": outside.store_set,
    "store.delete": outside.store_delete,
    "store.keys": outside.store_keys,
    "state.get": lambda context, e: context.copy.household.state.get(context, e),
    "state.set": lambda context, e: context.copy.household.state.set(context, e),
    **{f"fs.{op}": outside.file for op in ("read", "write", "list", "exists", "stat")},
    "http.fetch": outside.fetch,
    "process.run": outside.run,
    "process.spawn": outside.spawn,
    "env.get": lambda context, e: context.value(_variables(context, e).get(e["name"])),
    "env.set": _env_set,
    "command.register": registry.register_command,
    "tool.register": registry.register_tool,
    "ui.ask": ui.ask,
}

_DEFAULTS: dict[str, Capability] = {
    "clock.now": lambda context, e: encode(time.time_ns() // 1_000_000),
    **dict.fromkeys(("clock.sleep", "clock.after", "clock.every"), _wait),
    **dict.fromkeys(("ui.log", "ui.toast", "ui.status", "ui.notify"), ui.show),
    "ui.invalidate": ui.invalidate,
    "command.list": registry.list_commands,
    "tool.list": registry.list_tools,
    "session.id": lambda context, e: encode(context.copy.household.id),
    "session.cwd": lambda context, e: encode(context.copy.household.cwd),
    "session.root": lambda context, e: encode(context.copy.household.cwd),
    "session.version": lambda context, e: encode({"version": version("modhost")}),
    "session.surfaces": lambda context, e: encode([]),
    "session.surface": lambda context, e: Value(b"null"),
}
