"""Sends one event down a session's chain, whoever raised it."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

import anyio

from modhost._base.records import Trace, TracedLink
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


class Sender(NamedTuple):
    """Who raises an event, which decides who hears it."""

    chain: Chain
    origin: Instance | None = None  # The mod whose `$` call it is.
    ancestry: Ancestry = ROOT
    findings: Findings | None = None
    # Waits out a respawn and gives the chain after it. Without this, a dead worker is a failure.
    recovered: Callable[[], Awaitable[Chain]] | None = None


class Dispatcher:
    """One session's."""

    __slots__ = ("_ids", "_limits", "_tracer", "running", "watcher")

    def __init__(self, limits: Limits, ids: Iterator[int], tracer: Tracer | None) -> None:
        self.running: dict[int, HostDispatch] = {}
        self.watcher: Watcher | None = None
        self._limits = limits
        self._ids = ids
        self._tracer = tracer

    async def raise_event(
        self, event: Event, e: Value, bottom: Bottom, sender: Sender, into: Emit | None = None
    ) -> Value:
        """Raises what the bottom raised, if no hook handled it, or `Rejected`."""
        chain, origin, ancestry, findings, recovered = sender
        route = chain.route(event, origin, ancestry)
        trace = None if findings is None else findings.trace
        watcher, tap, traced = self.watcher, None, route.traced
        if watcher is not None and origin is None and (tap := watcher.tap(event, e, bottom)):
            bottom, traced = tap, traced or TRACED_CHANGES
        if not route.stops or (trace is None and not route.matchers.may_match(e.data)):
            try:
                return await bottom(e, into)
            finally:
                if tap is not None:
                    tap.end(None)
        id = next(self._ids)
        self.running[id] = dispatch = HostDispatch(
            event,
            route,
            Ancestry(id, ancestry.depth, ancestry.managed, ancestry.left_out),
            traced if trace is None and watcher is None else traced or TRACED,
            findings or Findings(),
            self._limits.core_runs,
            recovered and partial(_route_after_respawn, event, sender),
        )
        abortable = origin is not None or (findings is not None and findings.checks_first)
        result = None
        try:
            run = dispatch.run(e, bottom, into, abortable)
            result = await (run if trace is None else self._traced(dispatch, trace, run))
            return result
        finally:
            del self.running[id]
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
            running.findings.refusals.append(failure)

    def endings(self) -> list[anyio.Event]:
        """One for each dispatch under way, set when it ends."""
        endings = []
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
                named = {each.name: each for each in dispatch.route.instances.values()}
                entries = sorted(dispatch.log, key=lambda entry: entry.index)
                links += [_link(dispatch.event, each, named.get(each.mod)) for each in entries]
                trace.links[place:place] = links


async def _route_after_respawn(event: Event, sender: Sender) -> Route:
    assert sender.recovered is not None
    return (await sender.recovered()).route(event, sender.origin, sender.ancestry)


def _link(event: Event, entry: Entry, instance: Instance | None) -> TracedLink:
    return TracedLink(
        event.name,
        entry.mod,
        TIERS[entry.tier],
        entry.action,
        entry.outcome,
        instance.reporter.hide(entry.reason) if entry.reason and instance is not None else "",
        entry.cpu / 1e6,
        entry.awaited / 1e6,
        entry.idle / 1e6,
    )
