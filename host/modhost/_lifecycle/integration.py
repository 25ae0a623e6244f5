"""What a session knows of the agent that it serves: the events that it raises, and its tools."""

from collections.abc import Iterable

from modhost._base.log import log
from modhost._base.raised import ADAPTER_EVENTS, unraised
from modhost._base.records import Notice
from modhost._base.text import printable
from modhost._capabilities.registry import drop_tools, reserved
from modhost._dispatch.member import Member
from modhost._lifecycle.parts import SessionParts

_NOTHING: frozenset[tuple[str, str]] = frozenset()


class Integration:
    __slots__ = ("_calls_tools", "_declared", "_logged", "_noticed", "_parts")

    def __init__(self, parts: SessionParts, declared: frozenset[str] | None) -> None:
        self._declared = declared  # None until the embedder or an adapter has said.
        self._calls_tools = False
        self._parts = parts
        self._logged = _NOTHING
        self._noticed = _NOTHING

    def declare(self, events: frozenset[str]) -> None:
        if self._declared is None or not events <= self._declared:
            self._declared = events if self._declared is None else self._declared | events
            self.report()

    def note_tool_call(self) -> None:
        """A loop that calls tools and has declared nothing is taken to raise no more than that."""
        if not self._calls_tools:
            self._calls_tools = True
            self.report()

    @property
    def offers_tools(self) -> bool:
        return self._declared is not None and "tool.offer" in self._declared

    def deaf_hooks(self, name: str) -> list[str]:
        """The events that this mod guards in vain. Until more is known, those that no adapter
        raises. An event that the embedder has dispatched by hand counts as raised."""
        member = self._parts.mod_order.named(name)
        if member is None or not member.permissions.refuses or "*" in (self._declared or ()):
            return []
        raised = {*(self._declared or ()), *self._parts.gateway.dispatched}
        if self._calls_tools:
            raised.add("tool.call")
        elif self._declared is None:
            raised |= ADAPTER_EVENTS
        if member.instance.commands:  # Its hook serves its own command, and guards nothing.
            raised.add("command.run")
        return unraised((hook.pattern for hook in member.hooks), raised)

    def report(self, name: str | None = None) -> None:
        """Tell the embedder, once, of each guard that cannot run, or only of this mod's."""
        order = self._parts.mod_order
        for member in list(order.loaded) if name is None else filter(None, [order.named(name)]):
            for event in self.deaf_hooks(member.name):
                self._report(member, event)

    def reserve_tools(self, names: Iterable[str]) -> None:
        """These are the agent's own. A mod that has registered one loses it, since it would
        otherwise answer in that tool's place."""
        mod_order = self._parts.mod_order
        if not (
            new := {name for name in names if name.startswith("mcp__")} - mod_order.reserved_tools
        ):
            return
        mod_order.reserved_tools |= new
        for instance in mod_order.chain.running:
            if lost := new & instance.tools.keys():
                drop_tools(instance, lost, self._parts.held_by(instance))
                mod_order.update(instance)
                for name in sorted(lost):
                    instance.reporter.say("output", reserved(name), level="warning")

    def _report(self, member: Member, event: str) -> None:
        key = member.name, event
        if key not in self._logged:
            self._logged |= {key}
            tenant = self._parts.facts.tenant
            log.warning("guard never runs", tenant=tenant, mod=member.name, on=printable(event))
        # A notice may reach a person, so none is sent on a guess.
        if key not in self._noticed and self._declared is not None:
            self._noticed |= {key}
            text = f"{member.name} guards {event}, which this session's integration does not raise"
            self._parts.callbacks.notify(Notice("deaf", member.name, text, {"event": event}))
