"""Asks the mods that are there already, by `plugin.register`, whether another may load."""

from typing import Any

from modhost._base.errors import LoadError
from modhost._base.records import Trace
from modhost._base.text import printable
from modhost._dispatch.flight import Emit, Receipt, Rejected
from modhost._dispatch.raising import Cause, raise_event
from modhost._dispatch.roster import Roster
from modhost._mods import judging
from modhost._mods.copy import Copy
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.values import Value, encode
from modhost_abi.wire.records import USER, Ancestry

_REGISTER = EVENTS["plugin.register"]


async def admit(copy: Copy) -> None:
    """Raise `LoadError` if a judge refuses. A user mod judges only later user mods."""
    household, resident = copy.household, copy.resident
    earlier = household.residents[: household.position_of(resident)]
    judges = [
        other
        for other in household.roster.copies
        if other.resident is not resident
        and (
            other.permissions.tier != USER or (resident.tier == USER and other.resident in earlier)
        )
    ]
    links = (await _hearing(copy, judges)).links
    if any(link.tier == "user" and link.action not in ("passed", "missed") for link in links):
        # It may have answered for the tiers below it, or overruled them.
        await _hearing(copy, [judge for judge in judges if judge.permissions.tier != USER])


async def _hearing(copy: Copy, judges: list[Copy]) -> Trace:
    household, program, trace = copy.household, copy.program, Trace()

    async def core(final: Value, emit: Emit | None) -> Value:
        program.emptied = program.emptied or not final.data["provides"].get("modules")
        return encode({"allow": True})

    roster = Roster(judges, household.supervisor.ids)
    if not roster.plan(_REGISTER, None, Ancestry()).stops:
        return trace
    cause = Cause(roster, receipt=Receipt(trace))
    try:
        answer = await raise_event(household, _REGISTER, encode(_application(copy)), core, cause)
    except Rejected as rejected:
        raise LoadError(f"{copy.name}: it could not be judged: {rejected}") from None
    finally:
        roster.retire()
    if (why := answer.data.get("refuse")) is None:
        return trace
    refusers = {link.mod for link in trace.links if link.action == "refused"}
    judge = next((each for each in judges if each.name in refusers), judges[0])
    raise LoadError(f"{copy.name}: refused by {judge.name}: {printable(judge.hide(why))}")


def _application(copy: Copy) -> dict[str, Any]:
    program, package = copy.program, copy.program.package
    e: dict[str, Any] = {
        "name": package.name,
        "tier": copy.resident.tier_name,
        "root": package.root.encode(errors="replace").decode(),
        "provenance": f"{package.name}@{'inline' if program.register is None else 'builtin'}",
        "uses": judging.uses(program.scan),
        "unread": [],
        "hosts": {"named": [], "unread": "http.fetch" in program.scan.calls},
        "provides": {"modules": [package.source.entry]},
    }
    return e if package.version is None else e | {"version": package.version}
