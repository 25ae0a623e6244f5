"""What a hook may pass down and hand up, given its permissions."""

from typing import Any

import orjson

from modhost_abi.events import classic
from modhost_abi.events.authorship import AUTHORED, check_authorship
from modhost_abi.events.event import Event
from modhost_abi.events.fields import same
from modhost_abi.events.shapes import check_result, check_rewrite, is_refusal
from modhost_abi.values import InvalidShape, Value, encode
from modhost_abi.wire.records import (
    APPEND,
    CORE,
    PREPEND,
    TIERS,
    USER,
    Bypass,
    Entry,
    Outcome,
    Permissions,
    Rejection,
)

NO_REWRITE = "a change, though its grants have rewrite=False"
_ONLY_MISLEADS = "a change that only the hooks below would see; return updatedInput or the like"
_STRICTNESS = {"allow": 0, "ask": 1}


def rewritten(event: Event, permissions: Permissions, before: Value, after: Value) -> Value:
    """The event for the links below, or `InvalidShape`."""
    if after == before:
        return before
    data = check_rewrite(event, before.data, after.data)
    if classic.is_classic(event.name) and not permissions.loosens and not same(data, before.data):
        raise InvalidShape(_ONLY_MISLEADS)
    if not permissions.rewrites and data != before.data:
        raise InvalidShape(NO_REWRITE)
    if not permissions.rewrites:
        return before
    return after if data is after.data else _encoded(data)


def answered(
    event: Event,
    permissions: Permissions,
    e: Value,
    result: Value,
    below: Value | None,
    generator: bool,
) -> Value:
    """The result for the link above, or `InvalidShape`. `below` is what the last `next` gave."""
    if below is not None and (result == below or (not result and (generator or below == b"null"))):
        return below
    if not result:
        raise InvalidShape("no result")
    data = check_result(event, result.data, None if below is None else below.data)
    if event.name in AUTHORED:
        lower = None if below is None else below.data
        check_authorship(event.name, permissions.name, TIERS[permissions.tier], e.data, data, lower)
    if not (
        permissions.rewrites
        or is_refusal(event, data)
        or _is_own_business(event, permissions, e.data, below)
    ):
        raise InvalidShape(NO_REWRITE)
    if event.name == "ui.render" and (below is None or not same(data, below.data)):
        data = _signed(data, permissions)
    return result if data is result.data else _encoded(data)


def _encoded(data: object) -> Value:
    value = encode(data)
    value.remember(data)
    return value


def _signed(tree: Any, permissions: Permissions) -> Any:
    """A drawing's root names the mod that drew it."""
    unsigned = tree["type"] != "engine" and "part" not in tree
    return tree | {"part": {"plugin": permissions.name}} if unsigned else tree


def check_timely(event: Event, result: Value, below: Outcome | None) -> None:
    """For an event whose effect cannot be taken back."""
    if isinstance(below, Value) and is_refusal(event, result.data):
        if not is_refusal(event, below.data):
            raise InvalidShape("a refusal after next, when it has already taken effect")


def _is_own_business(
    event: Event, permissions: Permissions, e: dict[str, Any], below: Value | None
) -> bool:
    """A name proves nothing: another's tool may bear this mod's prefix, and then answers `next`."""
    if event.name == "tool.call":
        return below is None and e.get("tool") in permissions.tools
    if event.name == "command.run":
        return below is None and e.get("command") in permissions.commands
    return event.name in ("ui.render", "engine.create")


def may_loosen(event: Event, answer: Value) -> bool:
    """Whether this answer could allow what the links below would not."""
    if event.name == "tool.check":
        return not is_refusal(event, answer.data)
    if not classic.is_classic(event.name):
        return False
    return type(answer.data) is dict and not classic.refuses(answer.data)


def updated(event: Event, e: Value, answer: Value, below: Outcome | None) -> Value | None:
    """The event with the input or output that a hook's answer has changed, if it has."""
    lower = below.data if isinstance(below, Value) else None
    data = classic.as_updated(event.name, e.data, answer.data, lower)
    return None if data is None else encode(data)


def stricter(event: Event, answer: Value, below: Outcome) -> Outcome:
    """A hook's decision and the one below it, put together so as to allow no more than either."""
    if isinstance(below, Rejection) or not type(below.data) is type(answer.data) is dict:
        return below
    if event.name != "tool.check":
        return encode(classic.added_to(answer.data, below.data))
    own, lower = (_STRICTNESS.get(str(side.data.get("decision")), 2) for side in (answer, below))
    return answer if own >= lower else below


def may_skip_to(tier: int, target: str) -> bool:
    return target in TIERS[USER:] if tier == PREPEND else (tier, target) == (APPEND, TIERS[CORE])


def bypassing(permissions: Permissions, target: str, inherited: Bypass | None) -> Bypass:
    """The tiers that `next.to(e, target)` rules out, or `InvalidShape`."""
    if not may_skip_to(permissions.tier, target):
        raise InvalidShape(
            f"the tier {target!r:.20}, which a {TIERS[permissions.tier]} mod cannot skip to"
        )
    between = range(permissions.tier + 1, TIERS.index(target)) or [permissions.tier]
    tiers = sum(1 << tier for tier in between)
    return Bypass(tiers | (inherited.tiers if inherited else 0), permissions.name)


def trace_for(viewer: Permissions, event: Event, entries: list[Entry]) -> Value:
    """`next.trace`. A user mod sees no values past a managed link, which may have redacted them."""
    shown = []
    hidden = False
    for entry in entries:
        hidden = hidden or (viewer.tier == USER and entry.tier != USER)
        item: dict[str, Any] = {
            "index": entry.index,
            "plugin": entry.mod,
            "tier": TIERS[entry.tier],
            "event": event.name,
            "outcome": entry.outcome,
            "ms": (entry.cpu + entry.idle) / 1e6,
        }
        if event.stream:
            item["chunks"] = entry.chunks
        if not hidden or viewer.reference:
            if entry.reason and (viewer.reference or not entry.native):
                item["reason"] = entry.reason
            for name, text in (("received", entry.received), ("returned", entry.returned)):
                if text:
                    item[name] = orjson.Fragment(bytes(text))
        shown.append(item)
    return encode(shown)
