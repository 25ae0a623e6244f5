"""The server's tools, whose schemas say how it will read a call's arguments."""

from collections.abc import Awaitable, Callable

import anyio

from modhost import ModhostError
from modhost.integrations._mcp.messages import Json
from modhost.tools import folded

_LISTING_SECONDS = 60
_PROTOCOL = "io.modelcontextprotocol/"


class ToolList:
    """`request(params)` sends `tools/list` to the server, and returns the reply."""

    def __init__(self, request: Callable[[Json], Awaitable[Json]]) -> None:
        self.known: dict[str, Json] = {}
        self._request = request
        self._listing = anyio.Lock(fast_acquire=True)

    def note(self, tools: object) -> list[Json]:
        """Returns the entries that are tools."""
        entries = tools if isinstance(tools, list) else []
        named = [each for each in entries if type(each) is dict and type(each.get("name")) is str]
        self.known |= {tool["name"]: tool for tool in named}
        return named

    def forget(self) -> None:
        self.known = {}

    async def find(self, name: str, meta: Json | None) -> Json:
        """The tool's entry, or {} if the server lists none. A client need not list before it
        calls, so the proxy may have to. `meta` is that of the call."""
        if name not in self.known:
            async with self._listing:
                if name not in self.known:
                    await self._list(meta or {})
        if name in self.known:
            return self.known[name]
        for listed in self.known:
            if folded(listed) == folded(name):
                raise ModhostError(f"Unknown tool: {name:.200}. Did you mean {listed}?")
        return {}

    async def _list(self, meta: Json) -> None:
        protocol = {key: part for key, part in meta.items() if key.startswith(_PROTOCOL)}
        params: Json = {"_meta": protocol} if protocol else {}
        with anyio.move_on_after(_LISTING_SECONDS):
            while isinstance(page := (await self._request(params)).get("result"), dict):
                self.note(page.get("tools"))
                if page.get("nextCursor") in (None, "", params.get("cursor")):
                    break
                params = params | {"cursor": page["nextCursor"]}
            return
        raise ModhostError("The server did not list its tools, so the call could not be checked")
