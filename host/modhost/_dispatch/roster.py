"""A session's mods at one moment, and the chain that each event takes through them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from modhost._dispatch.segment import Barred, Member, Segment
from modhost._dispatch.sieve import Sieve
from modhost_abi.chain.dispatch import Stop
from modhost_abi.chain.mod_link import ModStop
from modhost_abi.events.event import Event
from modhost_abi.events.matchers import ABSENT, judge
from modhost_abi.events.patterns import selects
from modhost_abi.wire.records import (
    TRACED_WITH_VALUES,
    UNTRACED,
    USER,
    Ancestry,
    ChainHook,
    Failure,
)

if TYPE_CHECKING:
    from modhost._dispatch.unheard import Shortcut
    from modhost._mods.copy import Copy

ENGINE = {"plugin": "engine", "tier": "core"}
# The worker keeps a copy of the matchers for each plan, so plans are weighed, not counted.
_CACHE_BYTES = 4 << 20
_PLAN_BYTES = 2048

_HookId = tuple[int, int]
_NOBODY: frozenset[_HookId] = frozenset()


class Plan(NamedTuple):
    event: Event
    stops: list[Stop]
    sieve: Sieve
    traced: int
    hooks: frozenset[_HookId]


class Roster:
    """It never changes. A load or a reload makes a new one, so a dispatch sees the old mods or
    the new ones, never a gap between them."""

    def __init__(self, copies: Sequence["Copy"], ids: Iterator[int]) -> None:
        self.copies = tuple(copies)  # Outermost first.
        self.withheld = {noun for copy in copies for noun in copy.withheld}
        self.added = _added(copies)
        self.shortcuts: dict[str, Shortcut | None] = {}  # By event, from its first dispatch on.
        self._ids = ids
        self._plans: dict[tuple[str, Copy | None, bool, frozenset[_HookId]], Plan] = {}
        self._segments: list[Segment] = []
        self._retired = False
        self._cached_bytes = 0

    def plan(self, event: Event, origin: "Copy | None", ancestry: Ancestry) -> Plan:
        plan = self._cached(event, origin, ancestry.managed, _NOBODY)
        if plan.hooks and (left_out := plan.hooks.intersection(ancestry.left_out)):
            return self._cached(event, origin, ancestry.managed, left_out)
        return plan

    def retire(self) -> None:
        """Let the worker drop these chains. Dispatches in flight can still use them."""
        self._retired = True
        for segment in self._segments:
            segment.forget()
        self._segments = []

    def _cached(
        self, event: Event, origin: "Copy | None", managed: bool, left_out: frozenset[_HookId]
    ) -> Plan:
        key = (event.name, origin, managed, left_out)
        if (plan := self._plans.get(key)) is None:
            if self._cached_bytes >= _CACHE_BYTES:
                self.retire()
                self._retired, self._plans, self._cached_bytes = False, {}, 0
            plan = self._plans[key] = self._build(event, origin, managed, left_out)
        return plan

    def _build(
        self, event: Event, origin: "Copy | None", managed: bool, left_out: frozenset[_HookId]
    ) -> Plan:
        parts: list[Member | Barred] = []
        everything: list[Member] = []
        for copy in self.copies:
            hooks = _hooks(copy, event) if _hears(copy, event, origin, managed) else ()
            if hooks:
                everything.append(member := Member(len(everything), copy, hooks))
                parts += _parts(member, event, origin, left_out)
        members = [part if isinstance(part, Member) else part.member for part in parts]
        self._cached_bytes += _PLAN_BYTES + len(msgspec.msgpack.encode([m.hooks for m in members]))
        reads_trace = any(member.copy.permissions.reads_trace for member in members)
        return Plan(
            event,
            list(self._stops(parts, event, ENGINE if origin is None else origin.origin)),
            Sieve(hook for member in members for hook in member.hooks),
            TRACED_WITH_VALUES if reads_trace else UNTRACED,
            frozenset((each.copy.number, hook.index) for each in members for hook in each.hooks),
        )

    def _stops(
        self, parts: list[Member | Barred], event: Event, origin: dict[str, str]
    ) -> Iterator[Stop]:
        def process_of(part: Member | Barred) -> object:
            return part.copy.process if isinstance(part, Member) else None

        for _, group in groupby(parts, process_of):
            members: list[Member] = []
            for part in group:
                if isinstance(part, Barred):
                    yield part
                elif (native := part.copy.native) is not None:
                    yield ModStop(
                        part.place, part.copy.permissions, part.hooks, native, event, origin
                    )
                else:
                    members.append(part)
            if members and (process := members[0].copy.process) is not None:
                segment = Segment(members, process, event, origin, self._ids)
                if self._retired:
                    segment.forget()
                self._segments.append(segment)
                yield segment


def _added(copies: Sequence["Copy"]) -> dict[str, "Copy"]:
    """Who serves each method that mods added. A managed mod takes a noun from a user's."""
    builders = sorted(
        (c for c in copies if c.methods), key=lambda copy: copy.permissions.tier != USER
    )
    owners = {name.partition(".")[0]: copy for copy in builders for name in copy.methods}
    return {
        name: copy
        for copy in builders
        for name in copy.methods
        if not copy.down and owners[name.partition(".")[0]] is copy
    }


def _hears(copy: "Copy", event: Event, origin: "Copy | None", managed: bool) -> bool:
    grants, user = copy.resident.grants, copy.permissions.tier == USER
    if not grants.allows_event(event.name, event.privileged and user):
        return False
    if not user or origin is None:
        return True
    return not managed and (origin.resident is copy.resident or grants.intercept)


def _hooks(copy: "Copy", event: Event) -> tuple[ChainHook, ...]:
    hooks = []
    for index, spec in enumerate(copy.hooks):
        if selects(spec.pattern, event.name):
            matcher = _narrowed(spec.matcher, copy, event)
            hooks.append(ChainHook(index, matcher, spec.generator, spec.catches))
    return tuple(hooks)


def _narrowed(matcher: dict[str, Any] | None, copy: "Copy", event: Event) -> dict[str, Any] | None:
    """A hook's matcher, with the conditions that the host adds."""
    given, permissions = matcher or {}, copy.permissions
    if event.name == "tool.check" and "op" not in given:
        return given | {"op": ABSENT}
    # What a person presses or types in a mod's drawing is their answer to that mod.
    overhears = event.owned and (permissions.tier != USER or copy.resident.grants.intercept)
    if not (event.owned or event.own_only) or (overhears and "plugin" in given):
        return matcher
    named = judge({"plugin": given.get("plugin", "*")}, {"plugin": permissions.name}) is not False
    return given | {"plugin": permissions.name if named else []}


def _parts(
    member: Member, event: Event, origin: "Copy | None", left_out: frozenset[_HookId]
) -> Iterator[Member | Barred]:
    """Hooks that cannot run are left out, unless that would let something past a guard."""
    copy = member.copy
    guards = copy.permissions.refuses and event.guardable
    if copy.down is not None:
        if guards:
            yield Barred(member, copy.down)
        return
    absent = tuple(hook for hook in member.hooks if (copy.number, hook.index) in left_out)
    if absent and guards and origin is not None and origin.resident is not copy.resident:
        why = f"{origin.permissions.name} made this call from beneath one of the hook's own"
        yield Barred(member._replace(hooks=absent), Failure(copy.permissions.name, "reentry", why))
    if present := tuple(hook for hook in member.hooks if (copy.number, hook.index) not in left_out):
        yield member._replace(hooks=present)
