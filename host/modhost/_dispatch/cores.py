"""What happens at the bottom of an engine event's chain: the embedder's core, or the host's."""

import inspect
import threading
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio.lowlevel

from modhost._base.errors import CallError, InvalidValue, ModhostError
from modhost._base.records import Question
from modhost._dispatch.arguments import check_for
from modhost._dispatch.flight import Bottom, Emit, Receipt
from modhost._dispatch.raising import Cause, raise_event
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event
from modhost_abi.values import InvalidShape, Value, checked, encode

if TYPE_CHECKING:
    from modhost._mods.household import Function, Household

_CHECK, _RUN = EVENTS["tool.check"], EVENTS["tool.run"]
# With no core, any other event answers with itself, which is what those that only inform expect.
_NEED_A_CORE = ("tool.call", "tool.run", "turn.step")


def from_embedder(household: "Household", data: object, name: str, what: str) -> Value:
    limits = household.limits
    try:
        return checked(data, limits.message_bytes, limits.message_depth)
    except InvalidShape as invalid:
        raise unsendable(name, what, invalid) from None


def unsendable(name: str, what: str, invalid: InvalidShape) -> InvalidValue:
    return InvalidValue(f"the {name} {what} cannot be sent to mods: {invalid}")


def bottom_for(
    household: "Household", event: Event, core: "Function | None", cause: Cause
) -> Bottom:
    core = core or household.cores.get(event.name)
    if core is not None:
        bottom: Bottom = partial(_run_core, household, event, core, cause)
    else:
        bottom = partial(_host_core, household, event, cause)
    if event.name != "tool.call" or not checks_tools(household, cause):
        return bottom
    if cause.receipt is not None:
        cause.receipt.checks_first = True
    return partial(_run_tool, household, bottom, cause)


def checks_tools(household: "Household", cause: Cause) -> bool:
    """Whether anything stands between the end of `tool.call`'s chain and the tool."""
    roster, origin, ancestry, _ = cause
    return "tool.check" in household.cores or bool(
        roster.plan(_CHECK, origin, ancestry).stops or roster.plan(_RUN, origin, ancestry).stops
    )


async def call_embedder(household: "Household", function: "Function", *arguments: object) -> Any:
    """A plain function runs in a thread, so that it holds up nobody else."""
    if _is_async(function):
        return await function(*arguments)
    result = await in_tenant_thread(household, function, *arguments)
    return await result if inspect.isawaitable(result) else result


async def in_tenant_thread(household: "Household", work: "Function", *arguments: object) -> Any:
    """A thread counts against its tenant until it ends, even once nobody waits for it. Otherwise
    a mod could take every thread by giving up on one slow call after another."""
    threads = household.tenant.threads
    claim = threading.Lock()  # Whoever takes it gives the tenant's place back.

    def run() -> Any:
        if not claim.acquire(blocking=False):
            return None
        try:
            return work(*arguments)
        finally:
            household.tasks.from_thread(threads.release)

    await threads.acquire()
    try:
        return await household.tasks.in_thread(run)
    finally:
        if claim.acquire(blocking=False):
            threads.release()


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
    receipt = cause.receipt or Receipt()
    receipt.core_runs += 1
    if emit is not None:

        async def send(chunk: object) -> None:
            if not isinstance(chunk, dict):
                raise InvalidValue(f"a {event.name} chunk must be a dict")
            await emit(from_embedder(household, chunk, event.name, "chunk"))

        result = await core(e.copy(), send)
    elif cause.origin is not None:
        result = await call_embedder(household, core, e.copy())
    else:
        receipt.in_core = True
        try:
            if type(result := core(e.copy())) is not dict and inspect.isawaitable(result):
                result = await result
        finally:
            receipt.in_core = False
    return from_embedder(household, result, event.name, "result")


async def _host_core(
    household: "Household", event: Event, cause: Cause, e: Value, emit: Emit | None
) -> Value:
    name, fields = event.name, e.data
    if name == "tool.check":
        return encode({"decision": "allow"})
    if name == "ui.render":
        return encode({"type": "engine", "ref": 0})
    if name in ("ui.press", "ui.input", "ui.select"):
        return await household.drawings.act(name, fields)
    if (unanswered := _unanswered(name, fields, cause)) is not None:
        return encode(unanswered)
    if name == "command.run" and cause.origin is None:
        return encode({"text": f"/{fields.get('command')} is not a command", "exitCode": 1})
    if cause.origin is not None:
        why = f"this host has no core for {name}; see Host.session(cores=...)"
        raise CallError(why, "unserved")
    if name in _NEED_A_CORE or event.op:
        raise ModhostError(f"{name} reached the bottom of its chain, but was given no core")
    if name == "turn.complete":
        return encode({"text": fields.get("answer", "")})
    if name == "prompt.compose":
        return encode({"sections": []})
    return encode({"isOffered": True}) if name.endswith(".offer") else e


def _unanswered(name: str, e: dict[str, Any], cause: Cause) -> dict[str, Any] | None:
    """The answer for a mod's own command or tool, which has no core."""
    hint = "" if cause.origin is None else "; see Grants.intercept if it is another mod's"
    for copy in cause.roster.copies:
        if name == "command.run" and (command := e.get("command")) in copy.commands:
            text = f"{copy.name} registered /{command} but no command.run hook answered it"
            return {"text": text + hint, "exitCode": 1}
        if name == "tool.call" and (tool := e.get("tool")) in copy.tools:
            return {"deny": f"{copy.name} registered {tool} but no hook answered it{hint}"}
    return None


async def _run_tool(
    household: "Household", core: Bottom, cause: Cause, e: Value, emit: Emit | None
) -> Value:
    """`tool.check` on the final arguments, then `tool.run`, then the tool."""
    if (denial := await _denial(household, e.data, cause)) is not None:
        return encode(denial)
    ran = False

    async def once(e: Value, emit: Emit | None) -> Value:
        nonlocal ran
        if ran:
            return encode({"deny": "the tool has already run for this call"})
        ran = True
        await anyio.lowlevel.checkpoint_if_cancelled()  # A hook may have given up meanwhile.
        return await core(e, None)

    return await raise_event(household, _RUN, e, once, cause)


async def _denial(
    household: "Household", call: dict[str, Any], cause: Cause
) -> dict[str, Any] | None:
    question = check_for(call)
    # Its core is not the tool's: it does not count as a run, and may be cancelled.
    bottom = bottom_for(household, _CHECK, None, cause._replace(receipt=Receipt()))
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
