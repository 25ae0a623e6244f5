"""An event from the embedder: check it, complete it, raise it, and hand back plain data."""

import math
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from types import CoroutineType
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from modhost._base.errors import HookFailed, InvalidValue, LimitExceeded, ModhostError
from modhost._base.records import Trace
from modhost._base.text import printable
from modhost._dispatch.cores import bottom_for, from_embedder, unsendable
from modhost._dispatch.defaults import completed
from modhost._dispatch.flight import Bottom, Emit, Receipt, Rejected
from modhost._dispatch.raising import Cause, above, raise_event
from modhost._dispatch.unheard import shortcut_for, unheard
from modhost_abi.events.catalogue import suggest
from modhost_abi.events.event import Event
from modhost_abi.events.shapes import check_event
from modhost_abi.values import InvalidShape, Value, encode, screened

if TYPE_CHECKING:
    from modhost._mods.household import Function, Household

_ENDING_SECONDS = 1.5


async def dispatch(
    household: "Household",
    name: str,
    fields: Mapping[str, Any],
    core: "Function | None",
    trace: Trace | None,
    into: Callable[[Any], Awaitable[object]] | None,
) -> Any:
    household.check_open()
    tenant, limits = household.tenant, household.limits
    if household.supervisor.draining and name != "session.end":
        raise ModhostError("The host is draining, and takes no more dispatches")
    if tenant.dispatches >= (most := limits.queued_dispatches):
        raise LimitExceeded(f"{tenant.name} has Limits.queued_dispatches ({most:,}) in flight")
    tenant.dispatches += 1
    try:
        shortcut = household.roster.shortcuts.get(name)
        if (
            shortcut is None
            or core is None
            or trace is not None
            or into is not None
            or (e := unheard(household, shortcut, fields)) is None
        ):
            return await _through_mods(household, name, fields, core, trace, into)
        result = core(e)
        if type(result) is CoroutineType or isawaitable(result):
            result = await result
        try:
            return screened(result, limits.message_bytes, limits.message_depth)
        except InvalidShape as invalid:
            raise unsendable(name, "result", invalid) from None
    finally:
        tenant.dispatches -= 1


async def _through_mods(
    household: "Household",
    name: str,
    fields: Mapping[str, Any],
    core: "Function | None",
    trace: Trace | None,
    into: Callable[[Any], Awaitable[object]] | None,
) -> Any:
    event = _event(household, name, streaming=into is not None)
    e = from_embedder(household, completed(household, name, fields), name, "event")
    try:
        check_event(event, e.data)
    except InvalidShape as invalid:
        raise InvalidValue(str(invalid)) from None
    receipt = Receipt(trace)
    try:
        if household.barrier is not None or not household.worker.process.is_alive():
            await household.ready()
        roster = household.roster
        if name not in roster.shortcuts:
            roster.shortcuts[name] = shortcut_for(household, event)
        cause = Cause(roster, None, above.get(), receipt)
        bottom = bottom_for(household, event, core, cause)
        if name == "session.end":
            result = await _end_in_time(household, event, e, bottom, cause)
        else:
            emit = into and _handing_to(into)
            result = await raise_event(household, event, e, bottom, cause, emit)
    except Rejected as rejected:
        raise _error(household, event, rejected, receipt) from None
    finally:
        if trace is not None:
            trace.core_runs = receipt.core_runs
    if name == "ui.render":
        return household.drawings.keep(e.data, result.copy())
    if receipt.refusals:
        return _explained(household, result.copy(), receipt)
    return result.data


async def observed_dispatch(
    household: "Household",
    name: str,
    fields: Mapping[str, Any],
    core: "Function | None",
    trace: Trace | None,
    into: Callable[[Any], Awaitable[object]] | None,
) -> Any:
    """Takes the place of `dispatch` on a host that has telemetry."""
    telemetry = household.supervisor.telemetry
    assert telemetry is not None
    event = _event(household, name, streaming=into is not None)
    return await telemetry.dispatch(
        household, event, trace, lambda trace: dispatch(household, name, fields, core, trace, into)
    )


def _event(household: "Household", name: str, streaming: bool) -> Event:
    event = household.event_named(name)
    if event is None:
        hint = f'Did you mean "{close}"?' if (close := suggest(name)) else "See Host.declare()."
        raise ValueError(f'"{name}" is not an event. {hint}')
    if name in ("engine.create", "plugin.register"):
        raise ValueError(f'"{name}" is raised by Session.load(), not by hand')
    if event.stream != streaming:
        raise ValueError(f'Use Session.{"stream" if event.stream else "dispatch"}() for "{name}"')
    return event


def _handing_to(into: Callable[[Any], Awaitable[object]]) -> Emit:
    async def emit(chunk: Value) -> None:
        await into(chunk.copy())

    return emit


async def _end_in_time(
    household: "Household", event: Event, e: Value, bottom: Bottom, cause: Cause
) -> Value:
    """The hooks share one deadline. Core is not held to it, and runs even if they miss it."""
    household.ended = True
    results: list[Value] = []

    async def unhurried(e: Value, emit: Emit | None) -> Value:
        await anyio.lowlevel.checkpoint_if_cancelled()
        left, scope.deadline = scope.deadline - anyio.current_time(), math.inf
        try:
            results.append(encode({"sessionId": household.id}))  # In case core raises.
            results.append(await bottom(e, emit))
        finally:
            scope.deadline = anyio.current_time() + left
        return results[-1]

    with anyio.move_on_after(_ENDING_SECONDS) as scope:
        return await raise_event(household, event, e, unhurried, cause)
    return results[-1] if results else await bottom(e, None)


def _explained(household: "Household", result: Any, receipt: Receipt) -> Any:
    """Complete a refusal's `failure` with what only the supervisor knows."""
    stamp = result.get("failure") if isinstance(result, dict) else None
    for failure in receipt.refusals:
        if isinstance(stamp, dict) and stamp.get("mod") == failure.mod:
            stamp["coreRan"] = receipt.core_runs > 0
            if not receipt.core_runs:  # Afterwards it could quote the result that is withheld.
                stamp["message"] = _hidden(household, failure.mod, str(failure))
    return result


def _error(household: "Household", event: Event, rejected: Rejected, receipt: Receipt) -> Exception:
    rejection, ran = rejected.rejection, receipt.core_runs > 0
    if rejection.code == "limit":
        return LimitExceeded(rejection.message)
    if (failure := rejection.failure) is None:
        return HookFailed(
            f"{event.name} was rejected: {printable(rejection.message)}", core_ran=ran
        )
    why = failure.cause if ran else printable(_hidden(household, failure.mod, str(failure)))
    message = f"{failure.mod} guards {event.name} and failed: {why}"
    return HookFailed(message, failure.mod, failure.cause, ran)


def _hidden(household: "Household", mod: str, text: str) -> str:
    for resident in household.residents:
        if resident.name == mod:
            return resident.copy.hide(text)
    return "it was unloaded"
