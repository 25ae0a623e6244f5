"""The short way for an event that no hook can match: check it, and go straight to core."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from modhost._dispatch.cores import checks_tools
from modhost._dispatch.defaults import completed
from modhost._dispatch.raising import ROOT, Cause
from modhost._dispatch.sieve import Sieve
from modhost_abi.events.event import Event
from modhost_abi.events.fields import check_types
from modhost_abi.values import InvalidShape, screened

if TYPE_CHECKING:
    from modhost._mods.household import Household

# The host has more to do for these than to run their core.
_NEVER = ("ui.render", "session.end", "engine.create", "plugin.register")


class Shortcut(NamedTuple):
    event: Event
    sieve: Sieve | None  # None if no hook hears the event at all.


def shortcut_for(household: "Household", event: Event) -> Shortcut | None:
    roster = household.roster
    plan = roster.plan(event, None, ROOT)
    if event.stream or event.name in _NEVER or plan.sieve.always:
        return None
    if event.name == "tool.call" and checks_tools(household, Cause(roster)):
        return None
    return Shortcut(event, plan.sieve if plan.stops else None)


def unheard(
    household: "Household", shortcut: Shortcut, fields: Mapping[str, Any]
) -> dict[str, Any] | None:
    """The event for core, or None if it has to go the long way, be it only to be refused."""
    event, sieve = shortcut
    e = completed(household, event.name, fields)
    if sieve is not None and sieve.may_match(e):
        return None
    limits = household.limits
    try:
        plain: dict[str, Any] = screened(e, limits.message_bytes, limits.message_depth)
        check_types(event.fields, plain)
    except InvalidShape:
        return None
    return plain
