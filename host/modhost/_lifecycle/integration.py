"""What a session knows of the agent that it serves: the events that it raises, and its tools."""

from collections.abc import Iterable

from modhost._base.log import log
from modhost._base.raised import TURN_EVENTS, unraised
from modhost._base.records import Notice
from modhost._base.text import printable
from modhost._capabilities.registry import reserved
from modhost._dispatch.member import Member
from modhost._lifecycle.parts import SessionParts


class Integration:
    __slots__ = ("_declared", "_parts", "_reported")

    def __init__(self, parts: SessionParts, declared: frozenset[str] | None) -> None:
        self._declared = declared  # None until the embedder or an adapter has said.
        self._parts = parts
        self._reported: frozenset[tuple[str, str]] = frozenset()

    def declare(self, events: frozenset[str]) -> frozenset[str]:
        """Returns all that have been declared."""
        if self._declared is None or not events <= self._declared:
            self._declared = events if self._declared is None else self._declared | events
            self.report()
        return self._declared

    def deaf_hooks(self, name: str) -> list[str]:
        """The events that this mod guards in vain. Until more is known, those that no adapter
        raises. An event that the embedder has dispatched by hand counts as raised."""
        member = self._parts.lineup.chain.named(name)
        if member is None or not member.permissions.refuses:
            return []
        raised = {*(TURN_EVENTS if self._declared is None else self._declared)}
        raised.update(self._parts.gateway.dispatched)
        if member.instance.commands:  # Its hook serves its own command, and guards nothing.
            raised.add("command.run")
        return unraised((hook.pattern for hook in member.hooks), raised)

    def report(self, name: str | None = None) -> None:
        """Tell the embedder, once, of each guard that cannot run, or only of this mod's."""
        for member in self._parts.lineup.chain.members:
            if name in (None, member.name):
                for event in self.deaf_hooks(member.name):
                    self._report(member, event)

    def reserve_tools(self, names: Iterable[str]) -> None:
        """These are the agent's own. A mod that has registered one loses it, since it would
        otherwise answer in that tool's place."""
        lineup = self._parts.lineup
        if not (
            new := {name for name in names if name.startswith("mcp__")} - lineup.reserved_tools
        ):
            return
        lineup.reserved_tools |= new
        for instance in lineup.chain.running:
            if lost := new & instance.tools.keys():
                instance.tools = {n: tool for n, tool in instance.tools.items() if n not in lost}
                lineup.update(instance)
                for name in sorted(lost):
                    instance.reporter.say("output", reserved(name), level="warning")

    def _report(self, member: Member, event: str) -> None:
        if (member.name, event) in self._reported:
            return
        self._reported |= {(member.name, event)}
        text = f"{member.name} guards {event}, which this session's integration does not raise"
        where = {"tenant": self._parts.facts.tenant, "mod": member.name, "on": printable(event)}
        log.warning("guard never runs", **where)
        self._parts.callbacks.notify(Notice("deaf", member.name, text, {"event": event}))
