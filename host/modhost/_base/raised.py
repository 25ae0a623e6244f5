"""Which events an integration raises, and so which of a guard's hooks can ever run."""

from collections.abc import Collection, Iterable
from functools import lru_cache

from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.classic import RAISED_BY
from modhost_abi.events.patterns import selects

# What `Session.offer_tools` and `Session.call_tool` raise.
TOOL_EVENTS = frozenset({"tool.offer", "tool.describe", "tool.call"})
# What those and `Session.turn` raise.
TURN_EVENTS = TOOL_EVENTS | {
    *("prompt.submit", "prompt.compose", "prompt.section", "prompt.context"),
    *("turn.start", "turn.step", "turn.complete", "session.append", "history.result"),
}
# In a test or at a prompt, any event may come.
RAISED_BY_HAND = frozenset({"*"})
# What FastMCP and the MCP proxy raise.
MCP_EVENTS = TOOL_EVENTS | {"mcp.readResource", "mcp.getPrompt", "mcp.askClient", "mcp.tellClient"}
# What some adapter raises.
ADAPTER_EVENTS = TURN_EVENTS | MCP_EVENTS
# The events that the host raises by itself, each with the one that makes it do so, if any.
_BY_THE_HOST = {
    **dict.fromkeys(("session.start", "session.end", "engine.create", "plugin.register"), ""),
    **dict.fromkeys(("tool.check", "tool.run"), "tool.call"),
    **RAISED_BY,
    **dict.fromkeys(("classic.SessionStart", "classic.SessionEnd"), ""),
}


def unraised(patterns: Iterable[str], raised: Collection[str]) -> list[str]:
    """The patterns that would guard something, and that select none of the events raised.

    A mod's `$` call is always raised, and an embedder's own event is taken to be.
    """
    known = {"", *raised}
    return [
        each
        for each in dict.fromkeys(patterns)
        if (needed := _needs(each))
        and known.isdisjoint(needed)
        and known.isdisjoint(map(_BY_THE_HOST.get, needed))
    ]


@lru_cache(1024)  # Every load asks, and a glob is a search of the catalogue.
def _needs(pattern: str) -> frozenset[str]:
    """The events of which an integration must raise one, or none if the hook needs no such."""
    selected = [event for name, event in EVENTS.items() if selects(pattern, name)]
    if any(event.op for event in selected) or not any(event.guardable for event in selected):
        return frozenset()
    return frozenset(event.name for event in selected)
