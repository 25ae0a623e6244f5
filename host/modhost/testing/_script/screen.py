"""The surface that a test draws on."""

from itertools import product
from typing import TYPE_CHECKING, Any

import msgspec

from modhost._capabilities.ui import Drawings
from modhost._dispatch.flight import Bottom, Emit
from modhost._dispatch.raising import ROOT, Cause, raise_among, raise_event
from modhost._mods.copy import Copy
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.drawings import ELEMENTS, SURFACES, check_tree
from modhost_abi.events.event import Event
from modhost_abi.events.patterns import selects
from modhost_abi.values import Value, encode

if TYPE_CHECKING:
    from modhost.testing._script.rig import Rig

_RENDER, _RESOLVE = EVENTS["ui.render"], EVENTS["ui.resolve"]
_ROW = msgspec.structs.replace(_RENDER, owned=True)  # A hook draws its own mod's row.
_HOST_DRAWING = {"type": "engine", "ref": 0}
_COMPONENTS = """Pane AbovePrompt AbovePromptList UserMessage AssistantMessage ToolUse ToolResult
    ToolGroup ToolProgress CommandOutput AskUserQuestion Spinner TurnDuration InfoNotice SessionMode
    PromptHint AgentRow ContextMenu Placed Backdrop"""

_Fields = dict[str, Any]


class Screen(Drawings):
    """It redraws nothing by itself. The test does, before it reads, if `epoch` has moved."""

    epoch = 0

    def invalidate(self, mod: str, event: str) -> None:
        self.epoch += event == _RENDER.name


async def render(rig: "Rig", e: _Fields) -> Value:
    check_tree(_HOST_DRAWING, str(e.get("surface")))
    if e.get("component") == "AbovePrompt":
        tree = await _band(rig, e)
    else:
        tree = (await raise_event(rig, _RENDER, encode(e), _host, Cause(rig.roster))).data
    return encode(rig.drawings.keep(e, tree))


async def _host(e: Value, emit: Emit | None) -> Value:
    return encode(_HOST_DRAWING)


async def _band(rig: "Rig", e: _Fields) -> Any:
    """Each mod is asked for a row of its own, and hooks on `AbovePromptList` arrange the rows."""
    copies = list(rig.roster.copies)
    rows = []
    for copy in copies:
        if any(selects(hook.pattern, _RENDER.name) for hook in copy.hooks):
            tree = await _among(rig, copies, _ROW, e | {"plugin": copy.name}, _host)
            if tree["type"] != "engine":
                rows.append({"plugin": copy.name, "tree": tree})
    listing = e | {"component": "AbovePromptList", "props": e.get("props", {}) | {"rows": rows}}
    return await _among(rig, list(filter(_arranges, copies)), _RENDER, listing, _stack)


def _arranges(copy: Copy) -> bool:
    return any(
        "AbovePromptList" in str((hook.matcher or {}).get("component")) for hook in copy.hooks
    )


async def _stack(e: Value, emit: Emit | None) -> Value:
    trees = [row["tree"] for row in e.data["props"]["rows"]] or [_HOST_DRAWING]
    column = {"type": "Box", "props": {"flexDirection": "column"}, "children": trees}
    return encode(column if len(trees) > 1 else trees[0])


async def _among(rig: "Rig", copies: list[Copy], event: Event, e: _Fields, bottom: Bottom) -> Any:
    return (await raise_among(rig, copies, event, encode(e), bottom)).data


async def announce_tables(rig: "Rig") -> None:
    """Raise `ui.resolve` for every site, as a load does. Its hooks only watch."""

    async def table(e: Value, emit: Emit | None) -> Value:
        surface = e.data["surface"]
        return encode({name: True for name, each in ELEMENTS.items() if surface in each.surfaces})

    if rig.roster.plan(_RESOLVE, None, ROOT).stops:
        for surface, component in product(SURFACES, _COMPONENTS.split()):
            e = encode({"surface": surface, "component": component})
            await raise_event(rig, _RESOLVE, e, table, Cause(rig.roster))
