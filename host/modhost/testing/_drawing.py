"""A drawing that a test can read and use."""

from collections.abc import Callable, Mapping
from typing import Any

from modhost._base.actions import action_on
from modhost_abi.events.drawings import Node, shown_text, walk


class Drawing:
    """Made by `Kit.draw`. Each read draws it afresh."""

    def __init__(self, dispatch: Callable[[str, Any], Any], site: Mapping[str, Any]) -> None:
        self._dispatch = dispatch
        self._site = site

    @property
    def tree(self) -> Node:
        tree: Node = self._dispatch("ui.render", self._site)
        return tree

    @property
    def text(self) -> str:
        """All that it shows, run together."""
        return shown_text(self.tree)

    def find(
        self, *, type: str | None = None, key: str | None = None, text: str = ""
    ) -> list[Node]:
        """The elements that fit all that is given, in document order. `text` may be a part."""
        return [
            node
            for node in walk(self.tree)
            if type in (None, node["type"])
            if key in (None, (node.get("props") or {}).get("key"))
            if text in shown_text(node)
        ]

    def press(self, key: str) -> None:
        """Press a Button. Its key is its label, unless it was given one."""
        self._dispatch(*action_on(self.tree, self._site, key))

    def enter(self, key: str, value: str) -> None:
        """Submit an Input, or choose in a Select."""
        self._dispatch(*action_on(self.tree, self._site, key, value))
