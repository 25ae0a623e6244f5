"""What happens at the bottom of an engine event's chain: the embedder's core, or the host's."""

import inspect
from functools import partial
from typing import TYPE_CHECKING, Any

from modhost._dispatch.flight import Bottom, Emit
from modhost._dispatch.raising import Cause, Record, raise_event
from modhost._errors import CallError, InvalidValue, ModhostError
from modhost._records import Question
from modhost_abi.catalogue import EVENTS
from modhost_abi.events import Event
from modhost_abi.values import Misfit, Value, checked, encode

if TYPE_CHECKING:
    from modhost._mods.household import Function, Household

_ENVELOPE = ("tool", "tool_use_id", "agentId", "requestMeta")
_CHECK, _RUN = EVENTS["tool.check"], EVENTS["tool.run"]
_ALLOW = encode({"decision": "allow"})
# With no core, any other event answers with itself, which is what those that only inform expect.
_NEED_A_CORE = ("tool.call", "tool.run", "turn.step")


def from_embedder(household: "Household", data: object, name: str, what: str) -> Value:
    limits = household.limits
    try:
        return checked(data, limits.message_bytes, limits.message_depth)
    except Misfit as misfit:
        raise InvalidValue(f"the {name} {what} cannot be sent to mods: {misfit}") from None


def bottom_for(
    household: "Household", event: Event, core: "Function | None", cause: Cause
) -> Bottom:
    core = core or household.cores.get(event.name)
    if core is not None:
        bottom: Bottom = partial(_run_core, household, event, core, cause)
    else:
        bottom = partial(_host_core, household, event, cause)
    return partial(_run_tool, household, bottom, cause) if event.name == "tool.call" else bottom


async def call_embedder(household: "Household", function: "Function", *arguments: object) -> Any:
    """A plain function runs in a thread, so that it holds up nobody else."""
    if _is_async(function):
        return await function(*arguments)
    async with household.tenant.threads:
        result = await household.tasks.in_thread(function, *arguments)
    return await result if inspect.isawaitable(result) else result


def _is_async(function: "Function") -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


async def _run_core(
    household: "Household",
    event: Event,
    core: "Function",
    cause: Cause,
    e: Value,
    emit: Emit | None,
) -> Value:
    if cause.record is not None:
        cause.record.core_runs += 1
    if emit is not None:

        async def send(chunk: object) -> None:
            if not isinstance(chunk, dict):
                raise InvalidValue(f"a {event.name} chunk must be a dict")
            await emit(from_embedder(household, chunk, event.name, "chunk"))

        result = await core(e.copy(), send)
    elif cause.origin is not None:
        result = await call_embedder(household, core, e.copy())
    elif type(result := core(e.copy())) is not dict and inspect.isawaitable(result):
        result = await result
    return from_embedder(household, result, event.name, "result")


async def _host_core(
    household: "Household", event: Event, cause: Cause, e: Value, emit: Emit | None
) -> Value:
    name, fields = event.name, e.data
    if name == "tool.check":
        return _ALLOW
    if name == "ui.render":
        return encode({"type": "engine", "ref": 0})
    if name in ("ui.press", "ui.input", "ui.select"):
        return await household.drawings.act(name, fields)
    for copy in cause.roster.copies:
        if name == "command.run" and (command := fields.get("command")) in copy.commands:
            text = f"{copy.name} registered /{command} but no command.run hook answered it"
            return encode({"text": text, "exitCode": 1})
        if name == "tool.call" and (tool := fields.get("tool")) in copy.tools:
            return encode({"deny": f"{copy.name} registered {tool} but no hook answered it"})
    if name == "command.run" and cause.origin is None:
        return encode({"text": f"/{fields.get('command')} is not a command", "exitCode": 1})
    if cause.origin is not None:
        raise CallError(f"this host has no core for {name}", "unserved")
    if name in _NEED_A_CORE or event.op:
        raise ModhostError(f"{name} reached the bottom of its chain, but was given no core")
    if name == "turn.complete":
        return encode({"text": fields.get("answer", "")})
    return encode({"isOffered": True}) if name.endswith(".offer") else e


async def _run_tool(
    household: "Household", core: Bottom, cause: Cause, e: Value, emit: Emit | None
) -> Value:
    """`tool.check` on the final arguments, then `tool.run`, then the tool."""
    roster, origin, lineage, _ = cause
    if "tool.check" in household.cores or roster.plan(_CHECK, origin, lineage).stops:
        if (denial := await _denial(household, e.data, cause)) is not None:
            return encode(denial)
    if not roster.plan(_RUN, origin, lineage).stops:
        return await core(e, None)
    ran = False

    async def once(e: Value, emit: Emit | None) -> Value:
        nonlocal ran
        if ran:
            return encode({"deny": "the tool has already run for this call"})
        ran = True
        return await core(e, None)

    return await raise_event(household, _RUN, e, once, cause)


async def _denial(
    household: "Household", call: dict[str, Any], cause: Cause
) -> dict[str, Any] | None:
    question = {name: call[name] for name in _ENVELOPE[:3] if name in call}
    question["input"] = {name: value for name, value in call.items() if name not in _ENVELOPE}
    # Its core is not the tool's, so it must not count as a run.
    bottom = bottom_for(household, _CHECK, None, cause._replace(record=Record()))
    answer = (await raise_event(household, _CHECK, encode(question), bottom, cause)).data
    verdict = answer if isinstance(answer, dict) else {}
    tool, reason = call.get("tool"), verdict.get("reason")
    if verdict.get("decision") == "allow":
        return None
    if verdict.get("decision") == "ask":
        if household.ask is None:
            return {"deny": f"{reason or f'{tool} needs approval'} (there is nobody to ask)"}
        text = f"Allow {tool} with {encode(question['input']).decode()}?"
        text = f"{reason}\n{text}" if reason else text
        asked = Question(text, ("Yes", "No"), "Permission", False, household.tenant.name, None)
        if await call_embedder(household, household.ask, asked) in ("Yes", True):
            return None
        return {"deny": f"{tool} was not approved"}
    denial = {"deny": str(reason or f"{tool} is not allowed")}
    return denial | {"failure": verdict["failure"]} if "failure" in verdict else denial
