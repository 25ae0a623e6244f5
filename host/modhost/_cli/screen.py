"""The drawings and panes that `modhost dev` shows. Each is printed again when it changes."""

import sys
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from modhost._api.session import Session
from modhost._base.actions import action_on
from modhost._base.errors import InvalidValue
from modhost._base.text import printable
from modhost._cli.sketch import sketch
from modhost_abi.events.drawings import Node, walk

_FRAME_COLUMNS = 4


@dataclass
class _Drawing:
    site: dict[str, Any]
    tree: Node | None = None
    printed: str = ""


class Screen:
    def __init__(self) -> None:
        self._drawings: dict[tuple[str, str], _Drawing] = {}  # The latest to be shown is last.

    def show(self, component: str, id: str) -> None:
        self.hide(component, id)
        site = {"surface": "terminal", "component": component, "requestId": id}
        self._drawings[component, id] = _Drawing(site)

    def hide(self, component: str, id: str) -> None:
        self._drawings.pop((component, id), None)

    def action_on(self, key: str, value: str | None) -> tuple[str, dict[str, Any]]:
        """The event for the latest drawing that has this key."""
        drawn = [(each.tree, each.site) for each in self._drawings.values() if each.tree]
        if not drawn:
            raise InvalidValue("nothing is drawn yet; type :draw")
        having = [(tree, site) for tree, site in drawn if _has(tree, key)]
        return action_on(*(having or drawn)[-1], key, value)

    async def redraw(self, session: Session) -> None:
        console = Console()
        for (component, id), drawing in list(self._drawings.items()):
            titles = {pane["id"]: pane["title"] for pane in session.panes if component == "Pane"}
            if id in titles:
                tree = await session.draw(id, columns=console.width - _FRAME_COLUMNS)
            else:
                tree = await session.dispatch("ui.render", drawing.site)
            title = f"{titles[id]} ({id})" if id in titles else f"{component} {id}"
            body = Text("No mod draws this.", "dim") if tree["type"] == "engine" else sketch(tree)
            with console.capture() as capture:
                console.print(Panel.fit(body, title=Text(printable(title))))
            drawing.tree, before, drawing.printed = tree, drawing.printed, capture.get()
            if drawing.printed != before:
                sys.stdout.write(drawing.printed)


def _has(tree: Node, key: str) -> bool:
    return any(
        node.get("press") and str((node.get("props") or {}).get("key")) == key
        for node in walk(tree)
    )
