"""The functions that a mod has given out. The host holds only a number for each."""

import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from modhost_abi.python_sdk.channel import call

Function = Callable[..., Any]

_MOST_HANDLERS = 20_000  # As many as one drawing can have nodes.
# A site's older drawing stays on screen until the newer one arrives, and several hooks of one
# mod may each draw a part.
_DRAWINGS_KEPT = 8
# These handlers get that field of the event first, and then the event.
_FIRST_ARGUMENT = (
    ("onInput", "value"),
    ("onSubmit", "value"),
    ("onSelect", "value"),
    ("onLinkPress", "link"),
)


class Handles:
    def __init__(self) -> None:
        self._functions: dict[int, Function] = {}
        self._handlers: dict[int, Mapping[str, Function]] = {}
        # The handles of each run that drew at a site. The site drawn longest ago is first.
        self._sites: dict[Hashable, dict[int, list[int]]] = {}

    def add_function(self, function: Function) -> int:
        self._functions[handle := _new_handle()] = function
        return handle

    def add_handlers(self, site: Hashable, run: int, handlers: Mapping[str, Function]) -> int:
        drawings = self._sites[site] = self._sites.pop(site, {})
        self._handlers[handle := _new_handle()] = handlers
        drawings.setdefault(run, []).append(handle)
        if len(drawings) > _DRAWINGS_KEPT:
            self._drop_oldest_drawing(site)
        while len(self._handlers) > _MOST_HANDLERS:
            self._drop_oldest_drawing(next(iter(self._sites)))
        return handle

    def _drop_oldest_drawing(self, site: Hashable) -> None:
        drawings = self._sites[site]
        for handle in drawings.pop(next(iter(drawings))):
            del self._handlers[handle]
        if not drawings:
            del self._sites[site]

    async def invoke(self, handle: int, arguments: list[Any]) -> object:
        if handle in self._functions:
            return await call(self._functions[handle], *arguments)
        if handle not in self._handlers:
            raise LookupError("the element is no longer drawn")
        prop, e = arguments
        if handler := self._handlers[handle].get(prop):
            await call(handler, *[e.get(key) for name, key in _FIRST_ARGUMENT if name == prop], e)
        return None


def _new_handle() -> int:
    # Random, so that another mod cannot draw a button that runs this mod's handler.
    return int.from_bytes(os.urandom(7)) % (2**53 - 2) + 2
