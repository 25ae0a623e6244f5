"""A session's mods at one moment, and the route that each event takes through them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from modhost._dispatch.hearer import Hearer, RefusingHooks
from modhost._dispatch.member import Member
from modhost._dispatch.route import HookId, Route
from modhost._dispatch.segment import Segment
from modhost._instances.instance import Instance
from modhost._process.process import Process
from modhost_abi.chain.dispatch import Stop
from modhost_abi.chain.mod_link import ModStop
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event
from modhost_abi.events.index import Prefilter, Selection
from modhost_abi.wire.records import (
    TRACED_WITH_VALUES,
    UNTRACED,
    USER,
    Ancestry,
    Failure,
)

ROOT = Ancestry()
_ENGINE = {"plugin": "engine", "tier": "core"}
_BEFORE_A_TOOL = ("classic.PreToolUse", "tool.check", "tool.run")
_MOST_ROUTES = 2048

_NOBODY: frozenset[HookId] = frozenset()


_NO_ROUTE = Route([], Prefilter(()), UNTRACED, {}, {}, None)


class StandIn(NamedTuple):
    """A mod whose `tool.call` hooks play the tool, as a test's stubs do. The tool pipeline then
    has to come before that mod, as a stop, which `pipeline` makes for a chain and an origin."""

    name: str
    pipeline: Callable[["Chain", Instance | None], Stop]


class Chain:
    """Its members never change. Their routes are worked out when first needed, and kept."""

    def __init__(
        self, members: Sequence[Member], ids: Iterator[int], stand_in: StandIn | None = None
    ) -> None:
        self.members = tuple(members)  # Outermost first.
        self.withheld = {noun for member in members for noun in member.instance.withheld}
        self.added = _added(members)
        self.unheard: set[str] = set()  # Events found to have no hook. A turn asks of a dozen.
        self._ids = ids
        self._stand_in = stand_in
        self._routes: dict[tuple[str, str | None, bool, frozenset[HookId]], Route] = {}
        self._segments: list[Segment] = []
        self._retired = False
        self._hooks_before_tools: bool | None = None
        self._may_hook_classic: bool | None = None

    def named(self, name: str) -> Member | None:
        return next((member for member in self.members if member.name == name), None)

    @property
    def running(self) -> list[Instance]:
        return [member.instance for member in self.members if member.failure is None]

    def route(self, event: Event, origin: Instance | None, ancestry: Ancestry) -> Route:
        route = self._cached(event, origin, ancestry.managed, _NOBODY)
        if (hooks := route.hooks) and ancestry.left_out:
            left_out = frozenset(
                each
                for each in ancestry.left_out
                if each[1] >= 0 and hooks.get(each[0], 0) >> each[1] & 1
            )
            if left_out:
                return self._cached(event, origin, ancestry.managed, left_out)
        return route

    def hooks_before_tools(self, origin: Instance | None, ancestry: Ancestry) -> bool:
        """Whether a hook stands between the end of `tool.call`'s chain and the tool."""
        if self._hooks_before_tools is None:  # Asked at each tool call, and nearly always no.
            tables = (member.hooks for member in self.members)
            self._hooks_before_tools = any(
                each.on(name) for each in tables for name in _BEFORE_A_TOOL
            )
        return self._hooks_before_tools and any(
            self.route(EVENTS[name], origin, ancestry).stops for name in _BEFORE_A_TOOL
        )

    @property
    def may_hook_classic(self) -> bool:
        """Whether any pattern can select a `classic.*` event. Few do, which spares their routes."""
        if self._may_hook_classic is None:
            patterns = (hook.pattern for member in self.members for hook in member.hooks)
            self._may_hook_classic = any(
                each.startswith(("classic.", "*", "!")) for each in patterns
            )
        return self._may_hook_classic

    @cached_property
    def tool_hearers(self) -> int:
        """How many mods have a hook that a tool call meets on its way to the tool."""
        events = ("tool.call", *_BEFORE_A_TOOL)
        return sum(any(map(member.hooks.on, events)) for member in self.members)

    def retire(self) -> None:
        """Let the worker drop these routes. Dispatches in flight can still use them."""
        self._retired = True
        self._forget_segments()

    def _forget_segments(self) -> None:
        for segment in self._segments:
            segment.forget()
        self._segments = []

    def _cached(
        self, event: Event, origin: Instance | None, managed: bool, left_out: frozenset[HookId]
    ) -> Route:
        key = (event.name, None if origin is None else origin.name, managed, left_out)
        if (route := self._routes.get(key)) is None:
            if len(self._routes) >= _MOST_ROUTES:
                self._forget_segments()
                self._routes = {}
            route = self._build(event, origin, managed, left_out)
            self._routes[key] = route
        return route

    def _build(
        self, event: Event, origin: Instance | None, managed: bool, left_out: frozenset[HookId]
    ) -> Route:
        members = [
            each
            for each in self.members
            if each.hooks.on(event.name) and _hears(each, event, origin, managed)
        ]
        hooked = [
            (member, found) for member in members if (found := _selection(member, event)).hooks
        ]
        parts = [
            part
            for place, (member, selection) in enumerate(hooked)
            for part in _parts(Hearer(place, member, selection), event, origin, left_out)
        ]
        stand_in = self._stand_in if event.name == "tool.call" else None
        if stand_in and not self.hooks_before_tools(None, ROOT):
            stand_in = None
        if not (parts or stand_in):
            return _NO_ROUTE
        hearers = [part if isinstance(part, Hearer) else part.hearer for part in parts]
        reads_trace = any(each.permissions.reads_trace for each in hearers)
        split = len(parts) - bool(stand_in and parts and hearers[-1].member.name == stand_in.name)
        stops = [
            *self._stops(parts[:split], event, _described(origin)),
            *([stand_in.pipeline(self, origin)] if stand_in else []),
            *self._stops(parts[split:], event, _described(origin)),
        ]
        return Route(
            stops,
            Prefilter((each.selection for each in hearers), always=bool(stand_in)),
            TRACED_WITH_VALUES if reads_trace else UNTRACED,
            {member.permissions.number: selection.hooks for member, selection in hooked},
            {each.permissions.number: each.member.instance for each in hearers},
            next((stop.process for stop in stops if isinstance(stop, Segment)), None),
            stops[0] if isinstance(stops[0], Segment) else None,
        )

    def _stops(
        self, parts: list[Hearer | RefusingHooks], event: Event, origin: dict[str, str]
    ) -> Iterator[Stop]:
        def process_of(part: Hearer | RefusingHooks) -> Process | None:
            return part.member.instance.process if isinstance(part, Hearer) else None

        for process, group in groupby(parts, process_of):
            hearers: list[Hearer] = []
            for part in group:
                if isinstance(part, RefusingHooks):
                    yield part
                elif (native := part.member.instance.native) is not None:
                    yield ModStop(
                        part.place,
                        part.permissions,
                        part.member.hooks,
                        part.selection,
                        part.selective,
                        native,
                        event,
                        origin,
                    )
                else:
                    hearers.append(part)
            if process is not None:
                segment = Segment(hearers, process, event, origin, self._ids)
                if self._retired:
                    segment.forget()
                self._segments.append(segment)
                yield segment


def _described(origin: Instance | None) -> dict[str, str]:
    """A hook's `next.origin`."""
    if origin is None:
        return _ENGINE
    name = origin.name
    return {"plugin": name, "tier": origin.spec.tier_name, "pluginId": f"{name}@inline"}


def _added(members: Sequence[Member]) -> dict[str, Instance]:
    """Who serves each method that mods added. A managed mod takes a noun from a user's."""
    builders = sorted((m for m in members if m.instance.methods), key=lambda m: m.tier != USER)
    owners = {name.partition(".")[0]: each for each in builders for name in each.instance.methods}
    return {
        name: member.instance
        for member in builders
        for name in member.instance.methods
        if member.failure is None and owners[name.partition(".")[0]] is member
    }


def _hears(member: Member, event: Event, origin: Instance | None, managed: bool) -> bool:
    grants, user = member.grants, member.tier == USER
    if not grants.allows_event(event.name, event.privileged and user):
        return False
    if not user or origin is None:
        return True
    return not managed and (origin.name == member.name or grants.intercept)


def _selection(member: Member, event: Event) -> Selection:
    table = member.hooks
    hooks, without_op, own = table.on(event.name), 0, 0
    if event.name == "tool.check":
        without_op = hooks & ~table.naming_op
    elif event.owned or event.own_only:
        # What a person presses or types in a mod's drawing is their answer to that mod.
        overhears = event.owned and (member.tier != USER or member.grants.intercept)
        own = hooks & ~table.naming_plugin if overhears else hooks
    return Selection(table.matchers, hooks, without_op, own, member.name)


def _parts(
    hearer: Hearer, event: Event, origin: Instance | None, left_out: frozenset[HookId]
) -> Iterator[Hearer | RefusingHooks]:
    """Hooks that cannot run are left out, unless that would let something past a guard."""
    member, number = hearer.member, hearer.permissions.number
    guards = member.permissions.refuses and event.guardable
    if member.failure is not None:
        if guards:
            yield RefusingHooks(hearer, member.failure)
        return
    absent = sum(1 << index for each, index in left_out if each == number)
    if absent and guards and origin is not None and origin.name != member.name:
        why = f"{origin.name} made this call from beneath one of the hook's own"
        yield RefusingHooks(hearer.with_only(absent), Failure(member.name, "reentry", why))
    if hearer.selection.hooks & ~absent:
        yield hearer.with_only(~absent) if absent else hearer
