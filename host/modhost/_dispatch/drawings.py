"""The drawings that the embedder is showing: their handlers, and the pace of redraws."""

from sys import getsizeof
from typing import Any, Protocol

import anyio

from modhost._base.callbacks import Callbacks
from modhost._base.errors import CallError, HookFailed, ModhostError
from modhost._base.records import Notice
from modhost._base.shares import Allowance
from modhost._dispatch.chain import ROOT, Chain
from modhost_abi.events.drawings import check_tree, controls
from modhost_abi.values import InvalidShape, Value, encode
from modhost_abi.wire.kinds import INVOKE
from modhost_abi.wire.records import Rejection

_MOST_DRAWINGS = 1024
_HANDLER_BYTES = 288
_HANDLERS = {
    ("ui.press", "Button"): "onPress",
    ("ui.press", "Markdown"): "onLinkPress",
    ("ui.input", "Input"): "onSubmit",
    ("ui.select", "Select"): "onSelect",
}

_Site = tuple[str, str, str]
_Handlers = dict[tuple[str, str], tuple[str, int]]  # Each kind and handle, by its mod and its key.


class Redraws(Protocol):
    def invalidate(self, mod: str, event: str) -> None:
        """Note that what the embedder last got from this event is out of date."""

    def close(self) -> None: ...


class Drawings:
    """The handlers in the latest tree at each site."""

    __slots__ = ("_held", "_sites")

    def __init__(self, held: Allowance) -> None:
        self._held = held
        self._sites: dict[_Site, _Handlers] = {}

    def keep(self, e: dict[str, Any], tree: Any) -> Any:
        try:
            check_tree(tree, e["surface"])
            handlers = {
                (press["plugin"], node["props"].get("key")): (node["type"], press["handle"])
                for node in controls(tree)
                if (press := node["press"]) and node.get("props")
            }
            self._held.take(_size(handlers) - _size(self._sites.get(_site(e), {})))
        except (InvalidShape, CallError) as error:
            raise HookFailed(f"the ui.render tree cannot be drawn: {error}") from None
        self._sites.pop(_site(e), None)
        self._sites[_site(e)] = handlers
        if len(self._sites) > _MOST_DRAWINGS:
            self._held.take(-_size(self._sites.pop(next(iter(self._sites)))))
        return dict(tree)

    async def act(self, chain: Chain, name: str, e: dict[str, Any]) -> Value:
        """The core of `ui.press`, `ui.input` and `ui.select`: the element's own handler."""
        plugin, element = e.get("plugin", ""), e.get("element", "")
        kind, handle = self._sites.get(_site(e), {}).get((plugin, element), ("", 0))
        owner = chain.named(plugin)
        if not (handler := _HANDLERS.get((name, kind))) or owner is None:
            raise ModhostError(f"{plugin!r:.70} has drawn no {element!r:.70} that takes {name}")
        if e.get("kind") == "change":
            handler = "onInput"
        outcome = await owner.instance.invoke(INVOKE, encode([handler, e]), ROOT, handle)
        if isinstance(outcome, Rejection) and outcome.failure is not None:
            why = owner.instance.reporter.hide(str(outcome.failure))
            raise HookFailed(f"{plugin}: its {handler} {why}", plugin, outcome.failure.cause)
        return encode({field: e[field] for field in ("element", "value") if field in e})

    def has_handlers_of(self, mod: str) -> bool:
        return any(plugin == mod for handlers in self._sites.values() for plugin, _ in handlers)


class PacedRedraws:
    """Tells the embedder of invalidations, at most `per_second` times a second."""

    __slots__ = ("_callbacks", "_pacing", "_per_second", "_stale")

    def __init__(self, callbacks: Callbacks, per_second: int) -> None:
        self._callbacks = callbacks
        self._per_second = per_second
        self._stale: dict[str, str] = {}  # Each event to announce, and a mod that asked for that.
        self._pacing: anyio.CancelScope | None = None

    def invalidate(self, mod: str, event: str) -> None:
        """Tell the embedder at once, or when the rate allows. The last word is never lost."""
        self._stale[event] = mod
        if self._pacing is None:
            self._pacing = anyio.CancelScope()
            self._announce()
            self._callbacks.tasks.spawn(self._pace, self._pacing)

    def close(self) -> None:
        if self._pacing is not None:
            self._pacing.cancel()

    def _announce(self) -> bool:
        stale, self._stale = self._stale, {}
        for event, mod in stale.items():
            self._callbacks.notify(Notice("invalidate", mod, event))
        return bool(stale)

    async def _pace(self, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await anyio.sleep(1 / self._per_second)
                if not self._announce():
                    break
        self._pacing = None


def _site(e: dict[str, Any]) -> _Site:
    return (e["surface"], e.get("component", ""), e["requestId"])


def _size(handlers: _Handlers) -> int:
    return sum(_HANDLER_BYTES + getsizeof(mod) + getsizeof(key) for mod, key in handlers)
