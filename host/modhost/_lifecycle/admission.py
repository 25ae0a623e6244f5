"""Asks the mods that are there already, by `plugin.register`, whether another may load."""

from typing import Any

from modhost._base.errors import LoadError
from modhost._base.records import Trace
from modhost._base.text import printable
from modhost._dispatch.dispatcher import Dispatcher
from modhost._dispatch.host_dispatch import Emit, Rejected
from modhost._dispatch.member import Member
from modhost._dispatch.mod_order import ModOrder
from modhost._instances.program import ModSpec
from modhost._lifecycle import checks
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.values import Value, encode
from modhost_abi.wire.records import USER

_REGISTER = EVENTS["plugin.register"]


async def admit(spec: ModSpec, mod_order: ModOrder, dispatcher: Dispatcher) -> bool:
    """Raise `LoadError` if a judge refuses, and return whether the mod may run its code: a judge
    can take that out of `provides`. A user mod judges only later user mods."""
    if not mod_order.is_hooked(_REGISTER.name):
        return True
    earlier = mod_order.loaded_before(spec.name) if spec.tier == USER else []
    judges = [
        other
        for other in mod_order.peers(spec, mod_order.chain.members)
        if other.name != spec.name and (other.tier != USER or other.name in earlier)
        if other.hooks.on(_REGISTER.name)
    ]
    if not judges:
        return True
    trace, keeps_code = await _ask(spec, judges, dispatcher)
    if any(link.tier == "user" and link.action not in ("passed", "missed") for link in trace.links):
        # It may have answered for the tiers below it, or overruled them.
        _, agreed = await _ask(spec, [each for each in judges if each.tier != USER], dispatcher)
        return keeps_code and agreed
    return keeps_code


async def _ask(spec: ModSpec, judges: list[Member], dispatcher: Dispatcher) -> tuple[Trace, bool]:
    trace, keeps_code = Trace(), True

    async def core(final: Value, emit: Emit | None) -> Value:
        nonlocal keeps_code
        keeps_code = keeps_code and bool(final.data["provides"].get("modules"))
        return encode({"allow": True})

    try:
        answer = await dispatcher.raise_among(judges, _REGISTER, _application(spec), core, trace)
    except Rejected as rejected:
        raise LoadError(f"{spec.name}: it could not be judged: {rejected}") from None
    if (why := answer.data.get("refuse")) is None:
        return trace, keeps_code
    refusers = {link.mod for link in trace.links if link.action == "refused"}
    judge = next((each for each in judges if each.name in refusers), judges[0]).instance
    raise LoadError(f"{spec.name}: refused by {judge.name}: {printable(judge.reporter.hide(why))}")


def _application(spec: ModSpec) -> Value:
    program, package = spec.program, spec.program.package
    e: dict[str, Any] = {
        "name": package.name,
        "tier": spec.tier_name,
        "root": program.root,
        "provenance": f"{package.name}@{'inline' if program.register is None else 'builtin'}",
        "uses": checks.uses(program.scan),
        "unread": [],
        "hosts": {"named": [], "unread": "http.fetch" in program.scan.calls},
        "provides": {"modules": [package.source.entry]},
    }
    return encode(e if package.version is None else e | {"version": package.version})
