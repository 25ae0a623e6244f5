"""Sends one event down a session's chain, whoever raised it."""

from collections.abc import Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from modhost._base.records import Trace, TracedLink
from modhost._dispatch.flight import Bottom, Emit, Flight, Receipt
from modhost._dispatch.roster import Roster
from modhost_abi.events.event import Event
from modhost_abi.values import Value
from modhost_abi.wire.records import TIERS, TRACED, Ancestry, Entry

if TYPE_CHECKING:
    from modhost._mods.copy import Copy
    from modhost._mods.household import Household

ROOT = Ancestry()
# A provider may dispatch an event of its own. This carries the depth through the embedder's code.
above: ContextVar[Ancestry] = ContextVar("modhost_above", default=ROOT)


class Cause(NamedTuple):
    """Where an event comes from, which decides who hears it."""

    roster: Roster
    origin: "Copy | None" = None
    ancestry: Ancestry = ROOT
    receipt: Receipt | None = None


async def raise_event(
    household: "Household",
    event: Event,
    e: Value,
    bottom: Bottom,
    cause: Cause,
    into: Emit | None = None,
) -> Value:
    """Raises what the bottom raised, if no hook handled it, or `Rejected`."""
    roster, origin, ancestry, receipt = cause
    plan = roster.plan(event, origin, ancestry)
    trace = None if receipt is None else receipt.trace
    if not plan.stops or (trace is None and not plan.sieve.may_match(e.data)):
        return await bottom(e, into)
    ancestry = Ancestry(
        next(household.supervisor.ids), ancestry.depth, ancestry.managed, ancestry.left_out
    )
    traced = plan.traced or (trace is not None and TRACED)
    flight = Flight(household, plan, ancestry, int(traced), receipt or Receipt())
    abortable = origin is not None or (receipt is not None and receipt.checks_first)
    if trace is None:
        return await flight.run(e, bottom, into, abortable)
    place = len(trace.links)  # Ahead of whatever is raised beneath it.
    links: list[TracedLink] = []
    telemetry = household.supervisor.telemetry
    with nullcontext() if telemetry is None else telemetry.flight(ancestry.dispatch, links):
        try:
            return await flight.run(e, bottom, into, abortable)
        finally:
            copies = {copy.name: copy for copy in roster.copies}
            entries = sorted(flight.log, key=lambda entry: entry.index)
            links += [_link(event, entry, copies.get(entry.mod)) for entry in entries]
            trace.links[place:place] = links


async def raise_among(
    household: "Household",
    copies: Sequence["Copy"],
    event: Event,
    e: Value,
    bottom: Bottom,
    trace: Trace | None = None,
) -> Value:
    """Raise an event of the host's for these copies alone, which need not be seated yet."""
    roster = Roster(copies, household.supervisor.ids)
    try:
        return await raise_event(household, event, e, bottom, Cause(roster, receipt=Receipt(trace)))
    finally:
        roster.retire()


def _link(event: Event, entry: Entry, copy: "Copy | None") -> TracedLink:
    return TracedLink(
        event.name,
        entry.mod,
        TIERS[entry.tier],
        entry.action,
        entry.outcome,
        "" if copy is None else copy.hide(entry.reason),
        cpu_ms=entry.cpu / 1e6,
        await_ms=entry.awaited / 1e6,
        idle_ms=entry.idle / 1e6,
    )
