"""Sends one event down a session's chain, whoever raised it."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from operator import attrgetter

import anyio
from msgspec import Struct

from modhost._base.records import Trace, TracedLink
from modhost._base.shares import Allowance
from modhost._dispatch.chain import ROOT, Chain
from modhost._dispatch.host_dispatch import Bottom, Emit, Findings, HostDispatch
from modhost._dispatch.member import Member
from modhost._dispatch.route import Route
from modhost._dispatch.tracer import Tracer
from modhost._dispatch.watcher import Watcher
from modhost._instances.instance import Instance
from modhost_abi.events.event import Event
from modhost_abi.limits import Limits
from modhost_abi.values import Value
from modhost_abi.wire.records import TIERS, TRACED, TRACED_CHANGES, Ancestry, Entry, Failure

# A provider may dispatch an event of its own. This carries the depth through the embedder's code.
above: ContextVar[Ancestry] = ContextVar("modhost_above", default=ROOT)


class Sender(Struct, frozen=True):
    """Who raises an event, which decides who hears it."""

    chain: Chain
    origin: Instance | None = None  # The mod whose `$` call it is.
    ancestry: Ancestry = ROOT
    findings: Findings | None = None
    # Waits out a respawn and gives the chain after it. Without this, a dead worker is a failure.
    recovered: Callable[[], Awaitable[Chain]] | None = None


_Ahead = tuple[Ancestry, int]  # Of a dispatch that has been sent, with how it is traced.


class Dispatcher:
    """One session's."""

    __slots__ = ("_added", "_ids", "_limits", "_tracer", "_under_way", "running", "watcher")

    def __init__(
        self, limits: Limits, added: Allowance, ids: Iterator[int], tracer: Tracer | None
    ) -> None:
        self.running: dict[int, HostDispatch] = {}
        self.watcher: Watcher | None = None
        self._limits = limits
        self._added = added
        self._ids = ids
        self._tracer = tracer
        self._under_way: dict[Findings, anyio.Event | None] = {}

    def begin(self, key: Findings) -> None:
        """An event may raise others down the same chain, as `tool.call` does before and after the
        tool. Until `end`, its mods are needed even while none of their hooks is running."""
        self._under_way[key] = None

    def end(self, key: Findings) -> None:
        if key.added:
            self._give_back(key)
        if (ended := self._under_way.pop(key)) is not None:
            ended.set()

    def _give_back(self, findings: Findings) -> None:
        self._added.take(-findings.added)
        findings.added = 0

    def send_ahead(self, route: Route, e: Value, trace: Trace | None, name: str) -> _Ahead | None:
        """Send an event of the embedder's to its worker at once, if it is sure to go there. The
        caller must then give the result to `raise_event`, with no wait in between."""
        if route.head is None:
            return None
        parent, traced = above.get(), route.traced
        if parent.managed or parent.left_out:
            return None
        if not traced and (trace is not None or self.watcher is not None):
            traced = TRACED_CHANGES if self.is_watched(name) else TRACED
        ancestry = Ancestry(next(self._ids), parent.depth)
        return (ancestry, traced) if route.head.send_ahead(e, ancestry, traced) else None

    async def raise_event(
        self,
        event: Event,
        e: Value,
        bottom: Bottom,
        sender: Sender,
        into: Emit | None = None,
        ahead: _Ahead | None = None,
    ) -> Value:
        """Raises what the bottom raised, if no hook handled it, or `Rejected`."""
        origin, parent, findings = sender.origin, sender.ancestry, sender.findings
        route = sender.chain.route(event, origin, parent)
        trace = None if findings is None else findings.trace
        watcher, tap, traced = self.watcher, None, route.traced
        if watcher is not None and origin is None and (tap := watcher.tap(event, e, bottom)):
            bottom, traced = tap, traced or TRACED_CHANGES
        if ahead is not None:
            ancestry, traced = ahead
        elif route.stops and (trace is not None or route.matchers.may_match(e.data)):
            ancestry = Ancestry(next(self._ids), parent.depth, parent.managed, parent.left_out)
            traced = traced if trace is None and watcher is None else traced or TRACED
        else:
            try:
                return await bottom(e, into)
            finally:
                if tap is not None:
                    tap.end(None)
        self.running[id := ancestry.dispatch] = dispatch = HostDispatch(
            event,
            route,
            ancestry,
            traced,
            findings or Findings(),
            self._limits.core_runs,
            self._added,
            sender.recovered and partial(_route_after_respawn, event, sender),
            ahead is not None,
        )
        abortable = origin is not None or (findings is not None and findings.checks_first)
        result = None
        try:
            run = dispatch.run(e, bottom, into, abortable)
            result = await (run if trace is None else self._traced(dispatch, trace, run))
            return result
        finally:
            del self.running[id]
            if dispatch.findings.added and dispatch.findings not in self._under_way:
                self._give_back(dispatch.findings)
            if watcher is not None:
                watcher.record(dispatch, e, result)
                if tap is not None:
                    tap.end(dispatch)
            if dispatch.ended is not None:
                dispatch.ended.set()

    async def raise_among(
        self,
        members: Sequence[Member],
        event: Event,
        e: Value,
        bottom: Bottom,
        trace: Trace | None = None,
    ) -> Value:
        """Raise an event of the host's for these mods alone, which need have no place yet."""
        chain = Chain(members, self._ids)
        try:
            sender = Sender(chain, findings=Findings(trace))
            return await self.raise_event(event, e, bottom, sender)
        finally:
            chain.retire()

    def is_watched(self, name: str) -> bool:
        """Whether an event has to be raised even if no hook hears it."""
        return self.watcher is not None and self.watcher.wants(name)

    def is_raising(self, name: str) -> bool:
        return any(dispatch.event.name == name for dispatch in self.running.values())

    def note_refusal(self, dispatch: int, failure: Failure) -> None:
        if running := self.running.get(dispatch):
            running.findings.note_refusal(failure)

    def endings(self) -> list[anyio.Event]:
        """One for each dispatch under way, set when it ends."""
        self._under_way = {key: ended or anyio.Event() for key, ended in self._under_way.items()}
        endings = list(filter(None, self._under_way.values()))
        for dispatch in self.running.values():
            # A pending timer is a dispatch too, if a mod hooks it, and may never end.
            if not dispatch.event.name.startswith("clock."):
                dispatch.ended = dispatch.ended or anyio.Event()
                endings.append(dispatch.ended)
        return endings

    async def _traced(self, dispatch: HostDispatch, trace: Trace, run: Awaitable[Value]) -> Value:
        place = len(trace.links)  # Ahead of whatever is raised beneath it.
        links: list[TracedLink] = []
        tracer, id = self._tracer, dispatch.ancestry.dispatch
        with nullcontext() if tracer is None else tracer.hooks(id, links):
            try:
                return await run
            finally:
                links += _links(dispatch)
                trace.links[place:place] = links


async def _route_after_respawn(event: Event, sender: Sender) -> Route:
    assert sender.recovered is not None
    return (await sender.recovered()).route(event, sender.origin, sender.ancestry)


def _links(dispatch: HostDispatch) -> list[TracedLink]:
    event, instances = dispatch.event.name, dispatch.route.instances.values()
    return [
        TracedLink(
            event,
            each.mod,
            TIERS[each.tier],
            each.action,
            each.outcome,
            each.reason and _hidden(instances, each),
            each.cpu / 1e6,
            each.awaited / 1e6,
            each.idle / 1e6,
        )
        for each in sorted(dispatch.log, key=attrgetter("index"))
    ]


def _hidden(instances: Iterable[Instance], entry: Entry) -> str:
    found = (each.reporter.hide(entry.reason) for each in instances if each.name == entry.mod)
    return next(found, "")
