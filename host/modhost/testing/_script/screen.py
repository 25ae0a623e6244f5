"""The surface that a test draws on."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import msgspec

from modhost._dispatch.chain import ROOT
from modhost._dispatch.dispatcher import Sender
from modhost._dispatch.host_dispatch import Bottom, Emit, constant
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


class Screen:
    """It redraws nothing by itself. The test does, before it reads, if `epoch` has moved."""

    epoch = 0

    def invalidate(self, mod: str, event: str) -> None:
        self.epoch += event == _RENDER.name

    def close(self) -> None:
        pass


async def render(parts: SessionParts, e: _Fields) -> Value:
    check_tree(_HOST_DRAWING, str(e.get("surface")))
    if e.get("component") == "AbovePrompt":
        tree = await _band(parts, e)
    else:
        tree = await _among(parts, parts.lineup.chain.members, _RENDER, e, _HOST)
    return encode(parts.drawings.keep(e, tree))


async def _band(parts: SessionParts, e: _Fields) -> Any:
    """Each mod is asked for a row of its own, and hooks on `AbovePromptList` arrange the rows."""
    members = parts.lineup.chain.members
    rows = []
    for member in members:
        if any(selects(hook.pattern, _RENDER.name) for hook in member.hooks):
            tree = await _among(parts, members, _ROW, e | {"plugin": member.name}, _HOST)
            if tree["type"] != "engine":
                rows.append({"plugin": member.name, "tree": tree})
    listing = e | {"component": "AbovePromptList", "props": e.get("props", {}) | {"rows": rows}}
    return await _among(parts, list(filter(_arranges, members)), _RENDER, listing, _stack)


def _arranges(member: Member) -> bool:
    return any(
        "AbovePromptList" in str((hook.matcher or {}).get("component")) for hook in member.hooks
    )


async def _stack(e: Value, emit: Emit | None) -> Value:
    trees = [row["tree"] for row in e.data["props"]["rows"]] or [_HOST_DRAWING]
    column = {"type": "Box", "props": {"flexDirection": "column"}, "children": trees}
    return encode(column if len(trees) > 1 else trees[0])


async def _among(
    parts: SessionParts, members: Sequence[Member], event: Event, e: _Fields, bottom: Bottom
) -> Any:
    return (await parts.dispatcher.raise_among(members, event, encode(e), bottom)).data


async def announce_tables(parts: SessionParts) -> None:
    """Raise `ui.resolve` for every site, as a load does. Its hooks only watch."""

    async def table(e: Value, emit: Emit | None) -> Value:
        surface = e.data["surface"]
        return encode({name: True for name, each in ELEMENTS.items() if surface in each.surfaces})

    if parts.lineup.chain.route(_RESOLVE, None, ROOT).stops:
        for surface, component in product(SURFACES, _COMPONENTS.split()):
            e = encode({"surface": surface, "component": component})
            await parts.dispatcher.raise_event(_RESOLVE, e, table, Sender(parts.lineup.chain))
