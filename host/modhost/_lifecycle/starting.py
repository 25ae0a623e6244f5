"""Raises `session.start` for one instance, or gives it the outcome that is known already.

Most mods use that event only to register commands and tools. A guest is deterministic, so such a
start ends the same way whenever the event and the answers are the same. The worker then keeps the
state after it in the template, and a session needs no sandbox for the mod until another hook runs.
"""

from modhost._base.errors import CallError
from modhost._base.records import Trace
from modhost._capabilities.registry import check_room, copy_of, size_of
from modhost._dispatch.defaults import completed
from modhost._dispatch.host_dispatch import Rejected, constant
from modhost._dispatch.member import member_of
from modhost._instances.instance import Instance
from modhost._lifecycle.parts import SessionParts
from modhost._process.templates import KeptStart
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.values import encode
from modhost_abi.wire import frames
from modhost_abi.wire.guest import REGISTERING_CALLS

_START = EVENTS["session.start"]
# A hook on one of these can change what a registration answers.
_INFLUENCES = (*REGISTERING_CALLS, "engine.create")


async def raise_start(instance: Instance, parts: SessionParts) -> list[str]:
    """Why its hooks failed, if they did."""
    folder = {"cwd": parts.cwd_for(instance.spec.grants)}
    e = encode(completed(parts.facts, _START.name, folder))
    template, watched = instance.template, False
    if template is not None and _is_repeatable(instance, parts):
        spec = instance.spec
        terms = bytes(e), spec.grants, spec.tier, spec.reference
        if (kept := template.starts.kept_for(terms)) and _repeat(kept, instance, parts):
            return []
        if watched := template.starts.is_worth_watching(terms):
            instance.send_later(frames.WatchStart(instance.number))
    alone, trace = [member_of(instance)], Trace()
    try:
        await parts.dispatcher.raise_among(alone, _START, e, constant(folder), trace)
    except Rejected as rejected:
        return [str(rejected) or "it was rejected"]
    faults = [link.reason for link in trace.links if link.reason and link.outcome != "caught"]
    if watched and template is not None:
        # What decides the answers may have changed while the hook ran.
        same = not (faults or parts.mod_order.reserved_tools) and _is_repeatable(instance, parts)
        if same:
            template.starts.offered[instance.number] = _outcome_of(instance)
        instance.send(frames.KeepStart(instance.number, same))
    return faults


def _is_repeatable(instance: Instance, parts: SessionParts) -> bool:
    """Whether nothing but the event and the mod's own terms can affect how its start ends."""
    if not (instance.is_clone and parts.is_real) or instance.spec.program.scan.reads_trace:
        return False
    order = parts.mod_order
    return not any(instance.has_hook_on(name) or order.is_hooked(name) for name in _INFLUENCES)


def _outcome_of(instance: Instance) -> KeptStart:
    commands, tools = (
        tuple(map(copy_of, each.values())) for each in (instance.commands, instance.tools)
    )
    return KeptStart(commands, tools, sum(map(size_of, commands + tools)), instance.tool_values)


def _repeat(kept: KeptStart, instance: Instance, parts: SessionParts) -> bool:
    """False, with nothing changed, if a registration would not succeed in this session."""
    commands, tools = ({each.name: copy_of(each) for each in kind} for kind in kept[:2])
    if not parts.mod_order.reserved_tools.isdisjoint(tools):
        return False
    others = [each.instance for each in parts.mod_order.loaded if each.name != instance.name]
    if any(commands.keys() & other.commands or tools.keys() & other.tools for other in others):
        return False
    try:
        check_room(kept.tool_values + sum(other.tool_values for other in others), parts.limits)
        parts.held_by(instance).take(kept.bytes)
    except CallError:
        return False
    instance.commands, instance.tools = commands, tools
    instance.tool_values = kept.tool_values
    instance.send_later(frames.SkipStart(instance.number))
    return True
