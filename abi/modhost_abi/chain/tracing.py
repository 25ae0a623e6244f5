"""What a trace says of a mod's link."""

from typing import TYPE_CHECKING

from modhost_abi.events.shapes import is_refusal
from modhost_abi.wire.records import TRACED_WITH_VALUES, UNCHANGED, Entry, Outcome, Rejection

if TYPE_CHECKING:
    from modhost_abi.chain.mod_link import ModLink

_REASON_CHARACTERS = 1_000


def entry_of(link: "ModLink", outcome: Outcome) -> Entry:
    dispatch, permissions, runs = link.dispatch, link.stop.permissions, link.runs
    awaited = sum(run.awaited for run in runs if run.outer is None)
    # While one of its hooks waits for another, the mod is not waiting.
    awaited -= sum(run.cpu + run.idle for run in runs if run.outer is not None)
    action = _action(link, outcome)
    return Entry(
        link.stop.index,
        permissions.name,
        permissions.tier,
        _word(link, outcome),
        str(link.failure or "")[:_REASON_CHARACTERS],
        cpu=sum(run.cpu for run in runs),
        awaited=max(0, awaited),
        idle=sum(run.idle for run in runs),
        action=action,
        received=dispatch.traced_value(link.e, action not in UNCHANGED),
        returned=dispatch.traced_value(outcome, action not in UNCHANGED),
        chunks=link.chunks,
        detour=detour_of(link, action),
        native=not link.stop.environment.confined,
    )


def detour_of(link: "ModLink", action: str) -> str:
    """Why a link had to be built."""
    if link.dispatch.traced == TRACED_WITH_VALUES:
        return "a mod on this event may read next.trace"
    if link.dispatch.event.stream:
        return "the event streams"
    if len(link.runs) > 1:
        return "several of its hooks are asked, or its handler"
    if any(run.requests is not None for run in link.runs):
        return "it calls $"
    if action not in UNCHANGED:
        return "its answer or its rewrite has to be checked"
    return "it logs, calls $ or sets a timer, or its sandbox was parked or busy"


def _word(link: "ModLink", outcome: Outcome) -> str:
    if isinstance(outcome, Rejection) and link.given_up != "refused":
        return "rejected"
    return link.given_up or ("returned" if link.failure is None else "caught")


def _action(link: "ModLink", outcome: Outcome) -> str:
    last = link.last
    if last is None or outcome is not last.outcome:
        if isinstance(outcome, Rejection) or is_refusal(link.dispatch.event, outcome.data):
            return "refused"
        return "answered" if last is None else "rewrote"
    if all(run.missed for run in link.runs):
        return "missed"
    return "passed" if last.e == link.e else "rewrote"
