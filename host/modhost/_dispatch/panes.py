"""The panes that a session's mods have open. They are data, for the embedder to draw."""

from typing import Any

from modhost._base.callbacks import Callbacks
from modhost._base.errors import ModhostError
from modhost._base.records import Notice

Pane = dict[str, Any]  # id, plugin, title, and the options of `ui.open`.


class Panes:
    """A pane outlasts a reload of its mod. One that opens during a load is shown when that ends,
    since only then can its mod draw it."""

    __slots__ = ("_callbacks", "_open", "_unshown")

    def __init__(self, callbacks: Callbacks) -> None:
        self._callbacks = callbacks
        self._open: dict[str, Pane] = {}
        self._unshown: tuple[str, ...] = ()

    @property
    def shown(self) -> list[Pane]:
        return [dict(pane) for id, pane in self._open.items() if id not in self._unshown]

    def of(self, mod: str) -> list[Pane]:
        return [pane for pane in self._open.values() if pane["plugin"] == mod]

    def owner_of(self, id: str) -> str | None:
        return pane["plugin"] if (pane := self._open.get(id)) else None

    def open(self, pane: Pane, *, is_loaded: bool) -> None:
        before, self._open[pane["id"]] = self._open.get(pane["id"]), pane
        if not is_loaded:
            self._unshown += (pane["id"],) * (before is None)
        elif pane != before:
            self._tell("open", pane)

    def close(self, id: str) -> None:
        pane = self._open.pop(id)
        if id in self._unshown:
            self._unshown = tuple(each for each in self._unshown if each != id)
        else:
            self._tell("close", pane)

    def on_loaded(self, mod: str) -> None:
        for pane in self.of(mod):
            if pane["id"] in self._unshown:
                self._unshown = tuple(id for id in self._unshown if id != pane["id"])
                self._tell("open", pane)

    def on_gone(self, mod: str) -> None:
        for pane in self.of(mod):
            self.close(pane["id"])

    def render_event(self, id: str, surface: str, columns: int, rows: int) -> dict[str, Any]:
        """The `ui.render` event that draws a pane."""
        if (pane := self._open.get(id)) is None:
            raise ModhostError(f"No pane {id!r:.80} is open; see Session.panes")
        props = {"title": pane["title"], "isFocused": False, "placement": "dock", "view": {}}
        props |= {"bodyColumns": columns, "scroll": {"offset": 0, "bodyRows": rows}}
        site = {"surface": surface, "component": "Pane", "requestId": id, "plugin": pane["plugin"]}
        return site | {"viewport": {"columns": columns, "rows": rows}, "props": props}

    def _tell(self, kind: str, pane: Pane) -> None:
        self._callbacks.notify(Notice(kind, pane["plugin"], pane["title"], dict(pane)))
