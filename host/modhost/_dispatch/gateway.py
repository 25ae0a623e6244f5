"""An event from the embedder: check it, complete it, raise it, and hand back plain data."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from modhost._base.callbacks import Callbacks, Function
from modhost._base.errors import HookFailed, InvalidValue, LimitExceeded
from modhost._base.records import Trace
from modhost._base.slices import AT_ONCE_BYTES, copied, decoded, in_turns
from modhost._base.text import printable
from modhost._dispatch.chain import ROOT, Chain
from modhost._dispatch.classic import Classic
from modhost._dispatch.cores import Cores, from_embedder
from modhost._dispatch.defaults import SessionFacts, completed
from modhost._dispatch.dispatcher import Dispatcher, Sender, above
from modhost._dispatch.drawings import Drawings
from modhost._dispatch.ending import Ending
from modhost._dispatch.host_dispatch import Emit, Findings, Rejected
from modhost._dispatch.mod_order import ModOrder
from modhost._dispatch.route import Route
from modhost_abi.events.catalogue import EVENTS, suggest
from modhost_abi.events.drawings import checking
from modhost_abi.events.event import Event, op
from modhost_abi.events.fields import check_types
from modhost_abi.events.index import Prefilter
from modhost_abi.events.shapes import check_event, refusal
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value, checked, flat_text
from modhost_abi.wire.large import LARGE_BYTES
from modhost_abi.wire.records import Failure

Into = Callable[[Any], Awaitable[object]]

# The host has more to do for these than to run their core.
_NEVER_OPTIONAL = ("ui.render", "session.end", "engine.create", "plugin.register")


class Way(Struct, frozen=True):
    """What is known in advance of one event from the embedder."""

    chain: Chain  # It holds for as long as this is the session's.
    event: Event
    streams: bool
    route: Route
    matchers: Prefilter | None  # The route's, if it has any stops.
    is_optional: bool  # If no hook matches, there is nothing to do but run core.


@dataclass(frozen=True, kw_only=True, slots=True)
class Gateway:
    """One session's."""

    limits: Limits
    facts: SessionFacts
    declared: Mapping[str, Event]  # The embedder's own events.
    callbacks: Callbacks
    mod_order: ModOrder
    dispatcher: Dispatcher
    cores: Cores
    classic: Classic
    drawings: Drawings
    ids: Iterator[int]
    _ways: dict[str, Way] = field(default_factory=dict)

    @property
    def dispatched(self) -> Iterable[str]:
        """The events that the embedder has raised so far."""
        return self._ways.keys()

    def find_event(self, name: str) -> Event | None:
        if event := EVENTS.get(name) or self.declared.get(name):
            return event
        return op(name) if self.callbacks.provider_of(name) else None

    def event_to_raise(self, name: str, streaming: bool) -> Event:
        event = self.find_event(name)
        if event is None:
            hint = f'Did you mean "{close}"?' if (close := suggest(name)) else "See Host.declare()."
            raise ValueError(f'"{name}" is not an event. {hint}')
        if name in ("engine.create", "plugin.register"):
            raise ValueError(f'"{name}" is raised by Session.load(), not by hand')
        if event.stream != streaming:
            method = "stream" if event.stream else "dispatch"
            raise ValueError(f'Use Session.{method}() for "{name}"')
        return event

    def hears(self, name: str, fields: Mapping[str, Any] | None = None) -> bool:
        """Whether a hook may run for the event that has these fields, or without them for any."""
        chain, event = self.mod_order.chain, self.find_event(name)
        if event is None or name in self.callbacks.cores or self.dispatcher.is_watched(name):
            return True
        if name in chain.unheard:
            return False
        route, sender = chain.route(event, None, ROOT), Sender(chain)
        e = None if fields is None else completed(self.facts, name, fields)
        if route.stops and (e is None or route.matchers.may_match(e)):
            return True
        if name != "tool.call":
            if not (heard := bool(self.classic.hearers(name, sender))) and not route.stops:
                chain.unheard.add(name)
            return heard
        return self.cores.checks_tools(sender) and (e is None or self.cores.may_check(sender, e))

    def way_of(self, name: str, streaming: bool) -> Way:
        way = self._ways.get(name)
        if way is None or way.chain is not self.mod_order.built or way.streams is not streaming:
            chain, event = self.mod_order.chain, self.event_to_raise(name, streaming)
            route = chain.route(event, None, ROOT)
            is_optional = self._is_optional(Sender(chain), event, route)
            matchers = route.matchers if route.stops else None
            way = self._ways[name] = Way(chain, event, streaming, route, matchers, is_optional)
        return way

    def unmatched(self, way: Way, e: dict[str, Any]) -> dict[str, Any] | None:
        """The event for core if no hook can match it. None sends it through the mods, be it
        only to be refused."""
        matchers, limits = way.matchers, self.limits
        if matchers is not None and matchers.may_match(e):
            return None
        try:
            if not flat_text(e, limits.message_bytes):
                e = checked(e, limits.message_bytes, limits.message_depth).data
                # A subclass of str or dict may compare in its own way, and core gets this copy.
                if matchers is not None and matchers.may_match(e):
                    return None
            check_types(way.event.fields, e)
        except InvalidShape:
            return None
        return e

    def checked_event(self, event: Event, e: dict[str, Any]) -> Value:
        value = from_embedder(self.limits, e, event.name, "event")
        try:
            check_event(event, value.data)
        except InvalidShape as invalid:
            raise InvalidValue(str(invalid)) from None
        return value

    async def through_mods(
        self,
        way: Way,
        e: Value,
        core: Function | None,
        trace: Trace | None,
        into: Into | None,
        recovered: Callable[[], Awaitable[Chain]],
    ) -> Any:
        event, chain = way.event, way.chain
        name = event.name
        ahead = (
            None if name == "session.end" else self.dispatcher.send_ahead(way.route, e, trace, name)
        )
        findings = Findings(trace)
        sender = Sender(chain, None, above.get(), findings, recovered)
        bottom = self.cores.bottom_for(event, core, sender)
        self.dispatcher.begin(findings)
        try:
            if name == "session.end":
                ending = Ending(self.facts, self.classic, bottom, self.ids)
                result = await ending.run(self.dispatcher, self.callbacks.tasks, e, sender)
            else:
                emit = into and _handing_to(into)
                result = await self.dispatcher.raise_event(event, e, bottom, sender, emit, ahead)
                if name == "turn.complete" and self.classic.hearers(name, sender):
                    result = await self.classic.complete_turn(sender, e.data, result)
                elif findings.tool_ran:
                    result = await self.cores.after_tool(sender, e, result)
        except Rejected as rejected:
            raise _error(chain, event, rejected, findings) from None
        finally:
            self.dispatcher.end(findings)
            if trace is not None:
                trace.core_runs = findings.core_runs
        if name == "ui.render":
            tree = await copied(result)
            if len(result) > LARGE_BYTES:
                tree = await in_turns(checking(tree))
            return self.drawings.keep(e.data, tree)
        if findings.refusals:
            return _explained(chain, await copied(result), findings)
        return (result if len(result) <= AT_ONCE_BYTES else await decoded(result)).data

    def _is_optional(self, sender: Sender, event: Event, route: Route) -> bool:
        name = event.name
        if event.stream or name in _NEVER_OPTIONAL or route.matchers.always:
            return False
        if self.dispatcher.is_watched(name) or self.classic.hearers(name, sender):
            return False
        return name != "tool.call" or not self.cores.checks_tools(sender)


def refusal_without(event: Event, failure: Failure) -> dict[str, Any]:
    """The answer of a session that lacks a mod, or `HookFailed` if the event cannot be refused."""
    why = f"{failure.mod or 'a mod'} did not load, so the session refuses"
    if not event.gate:
        raise HookFailed(f"{why}: {failure.message}", failure.mod, failure.cause)
    stamp = {"mod": failure.mod, "cause": failure.cause, "coreRan": False}
    return refusal(event, why) | {"failure": stamp | {"message": failure.message}}


def _handing_to(into: Into) -> Emit:
    async def emit(chunk: Value) -> None:
        await into(await copied(chunk))

    return emit


def _explained(chain: Chain, result: Any, findings: Findings) -> Any:
    """Complete a refusal's `failure` with what only the supervisor knows."""
    stamp = result.get("failure") if isinstance(result, dict) else None
    for failure in findings.refusals:
        if isinstance(stamp, dict) and stamp.get("mod") == failure.mod:
            stamp["coreRan"] = findings.core_runs > 0
            if not findings.core_runs:  # Afterwards it could quote the result that is withheld.
                stamp["message"] = _hidden(chain, failure.mod, str(failure))
    return result


def _error(chain: Chain, event: Event, rejected: Rejected, findings: Findings) -> Exception:
    rejection, ran = rejected.rejection, findings.core_runs > 0
    if rejection.code == "limit":
        return LimitExceeded(rejection.message)
    if (failure := rejection.failure) is None:
        return HookFailed(
            f"{event.name} was rejected: {printable(rejection.message)}", core_ran=ran
        )
    why = failure.cause if ran else printable(_hidden(chain, failure.mod, str(failure)))
    message = f"{failure.mod} guards {event.name} and failed: {why}"
    return HookFailed(message, failure.mod, failure.cause, ran)


def _hidden(chain: Chain, mod: str, text: str) -> str:
    member = chain.named(mod)
    return "it was unloaded" if member is None else member.instance.reporter.hide(text)
