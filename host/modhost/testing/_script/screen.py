"""The surface that a test draws on."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import msgspec

from modhost._dispatch.chain import ROOT, Chain
from modhost._dispatch.dispatcher import Sender
from modhost._dispatch.host_dispatch import Emit, constant
from modhost._dispatch.member import Member
from modhost._lifecycle.parts import SessionParts
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.drawings import ELEMENTS, SURFACES, check_tree
from modhost_abi.events.event import Event
from modhost_abi.events.patterns import selects
from modhost_abi.values import Value, encode

_RENDER, _RESOLVE = EVENTS["ui.render"], EVENTS["ui.resolve"]
_ROW = msgspec.structs.replace(_RENDER, owned=True)  # A hook draws its own mod's row.
_HOST_DRAWING = {"type": "engine", "ref": 0}
_HOST = constant(_HOST_DRAWING)
_COMPONENTS = """Pane AbovePrompt AbovePromptList UserMessage AssistantMessage ToolUse ToolResult
    ToolGroup ToolProgress CommandOutput AskUserQuestion Spinner TurnDuration InfoNotice SessionMode
    PromptHint AgentRow ContextMenu Placed Backdrop"""

_Fields = dict[str, Any]


class Drawings:
    """It redraws nothing by itself. The test does, before it reads, if `epoch` has moved."""

    def __init__(self, ids: Iterator[int]) -> None:
        self.epoch = 0
        self._ids = ids
        self._rows: tuple[Chain, Chain] | None = None

    def invalidate(self, mod: str, event: str) -> None:
        self.epoch += event == _RENDER.name

    def close(self) -> None:
        if self._rows is not None:
            self._rows[1].retire()
        self._rows = None

    def chain_for_rows(self, chain: Chain) -> Chain:
        """The same mods. A chain keeps one route for each name, and a row needs another."""
        if self._rows is None or self._rows[0] is not chain:
            self.close()
            self._rows = chain, Chain(chain.members, self._ids)
        return self._rows[1]


async def render(parts: SessionParts, screen: Drawings, e: _Fields) -> Value:
    check_tree(_HOST_DRAWING, str(e.get("surface")))
    if e.get("component") == "AbovePrompt":
        tree = await _band(parts, screen, e)
    else:
        tree = await _drawn(parts, parts.mod_order.chain, _RENDER, e)
    return encode(parts.drawings.keep(e, tree))


async def _band(parts: SessionParts, screen: Drawings, e: _Fields) -> Any:
    """Each mod is asked for a row of its own, and hooks on `AbovePromptList` arrange the rows."""
    chain = screen.chain_for_rows(parts.mod_order.chain)
    members = chain.members
    rows = []
    for member in members:
        if any(selects(hook.pattern, _RENDER.name) for hook in member.hooks):
            tree = await _drawn(parts, chain, _ROW, e | {"plugin": member.name})
            if tree["type"] != "engine":
                rows.append({"plugin": member.name, "tree": tree})
    listing = e | {"component": "AbovePromptList", "props": e.get("props", {}) | {"rows": rows}}
    arrangers = list(filter(_arranges, members))
    return (await parts.dispatcher.raise_among(arrangers, _RENDER, encode(listing), _stack)).data


def _arranges(member: Member) -> bool:
    return any(
        "AbovePromptList" in str((hook.matcher or {}).get("component")) for hook in member.hooks
    )


async def _stack(e: Value, emit: Emit | None) -> Value:
    trees = [row["tree"] for row in e.data["props"]["rows"]] or [_HOST_DRAWING]
    column = {"type": "Box", "props": {"flexDirection": "column"}, "children": trees}
    return encode(column if len(trees) > 1 else trees[0])


async def _drawn(parts: SessionParts, chain: Chain, event: Event, e: _Fields) -> Any:
    return (await parts.dispatcher.raise_event(event, encode(e), _HOST, Sender(chain))).data


async def announce_tables(parts: SessionParts) -> None:
    """Raise `ui.resolve` for every site, as a load does. Its hooks only watch."""

    async def table(e: Value, emit: Emit | None) -> Value:
        surface = e.data["surface"]
        return encode({name: True for name, each in ELEMENTS.items() if surface in each.surfaces})

    if parts.mod_order.chain.route(_RESOLVE, None, ROOT).stops:
        for surface, component in product(SURFACES, _COMPONENTS.split()):
            e = encode({"surface": surface, "component": component})
            await parts.dispatcher.raise_event(_RESOLVE, e, table, Sender(parts.mod_order.chain))
