"""Which capability answers each `$` call, and what the call resolves to."""

import time
from functools import cache, partial
from typing import Any

from modhost._base.errors import CallError
from modhost._base.grants import remedy
from modhost._capabilities import outside, registry, store, ui
from modhost._capabilities.clock import Delay
from modhost._capabilities.context import Capability, Context
from modhost._capabilities.provided import answerer_for, provided
from modhost._dispatch.cores import bottom_for
from modhost_abi.events.calls import plain_note, plain_prompt
from modhost_abi.events.event import Event
from modhost_abi.values import InvalidShape, Value, encode
from modhost_abi.wire.kinds import INVOKE
from modhost_abi.wire.records import Ancestry, Rejection

# Checked when the call was made, and again now that the mod's own hooks have had it.
_RECHECKS = {"prompt.submit": plain_prompt, "session.append": plain_note}
_VARIABLE_BYTES = 64  # What a variable costs besides its name and its value.


def capability_for(context: Context, event: Event) -> Capability:
    name = context.name
    if capability := SEALED.get(name):
        return capability
    if not event.op:
        return partial(_engine_event, event)
    # A mod needs no grant for a method of its own, so that must never lead to the embedder's core.
    if name in context.cause.roster.added and not context.copy.household.provider_of(name):
        return _added
    if answerer := answerer_for(context, name):
        return partial(provided, answerer)
    return _DEFAULTS.get(name, _unserved)


def resolution(context: Context, event: Event, e: dict[str, Any], result: Value) -> Value | None:
    """What the call resolves to, given what its chain answered."""
    if context.name != "ui.ask" and not event.op:
        return result
    answer = result.data
    if answer.get("deny") is not None:
        raise CallError(answer["deny"], "denied")
    if not event.op:
        return encode(ui.answer_in(answer.get("result"), e["questions"][0]["question"]))
    if event.name == "settings.read" and "key" in e and isinstance(answer["value"], dict):
        return context.value(answer["value"].get(str(e["key"])))
    absent = answer.get("isAbsent") and answer["value"] is None
    return None if absent else encode(answer["value"])


async def _engine_event(event: Event, context: Context, e: dict[str, Any]) -> Value:
    if recheck := _RECHECKS.get(event.name):
        try:
            recheck(e)
        except InvalidShape as invalid:
            raise CallError(str(invalid), "invalid") from None
    return await bottom_for(context.copy.household, event, None, context.cause)(encode(e), None)


async def _added(context: Context, e: dict[str, Any]) -> Value | None:
    """A method that a mod added runs in that mod, and its own calls are that mod's."""
    owner, above = context.cause.roster.added[context.name], context.cause.ancestry
    ancestry = Ancestry(0, above.depth, above.managed)
    outcome = await owner.invoke(INVOKE, encode([e]), ancestry, owner.methods[context.name])
    if isinstance(outcome, Rejection):
        raise CallError(owner.hide(outcome.message), "failed")
    answer = outcome.data if outcome else None
    if not isinstance(answer, dict) or "value" not in answer:
        raise CallError(f"{owner.name} gave no value", "failed")
    return None if answer.get("isAbsent") else encode(answer["value"])


def _unserved(context: Context, e: dict[str, Any]) -> None:
    raise CallError(f'this host does not serve it; see Host.provide("{context.name}")', "unserved")


@cache
def _version() -> Value:
    from importlib.metadata import version  # Slow to import.

    return encode({"version": version("modhost")})


def _variables(context: Context, e: dict[str, Any]) -> dict[str, str]:
    if not context.copy.resident.grants.allows_env(e["name"]):
        grant = remedy("env.get", scope=e["name"][:100])
        raise CallError(f"that name is not granted; it needs {grant}", "ungranted")
    return context.copy.household.env


def _env_set(context: Context, e: dict[str, Any]) -> Value:
    variables, name, value = _variables(context, e), e["name"], e.get("value")
    if value is None:
        variables.pop(name, None)
        return encode({})
    most = context.copy.household.limits.env_bytes
    after = (variables | {name: value}).items()
    if sum(_VARIABLE_BYTES + len(key) + len(text) for key, text in after) > most:
        raise CallError(f"past Limits.env_bytes ({most:,})", "limit")
    variables[name] = value
    return encode({})


# The host checks these calls' scopes, or owns their data, so no provider can take their place.
SEALED: dict[str, Capability] = {
    **store.CAPABILITIES,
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

# A provider may answer these instead.
_DEFAULTS: dict[str, Capability] = {
    "clock.now": lambda context, e: encode(time.time_ns() // 1_000_000),
    **dict.fromkeys(("clock.sleep", "clock.after", "clock.every"), Delay),
    **dict.fromkeys(("ui.log", "ui.toast", "ui.status", "ui.notify"), ui.show),
    "ui.invalidate": ui.invalidate,
    "command.list": registry.list_commands,
    "tool.list": registry.list_tools,
    "session.id": lambda context, e: encode(context.copy.household.id),
    "session.cwd": lambda context, e: encode(context.copy.household.cwd),
    "session.root": lambda context, e: encode(context.copy.household.cwd),
    "session.version": lambda context, e: _version(),
    "session.surfaces": lambda context, e: encode([]),
    "session.surface": lambda context, e: Value(b"null"),
}

BUILT_IN = frozenset((*SEALED, *_DEFAULTS))  # Every other op needs a provider.
