"""What the client is told of the server and its tools, given the mods."""

import anyio

from modhost import Session
from modhost.integrations._mcp.messages import NO_METHOD, Json, key_of, object_at
from modhost.integrations._mcp.pipes import Peer
from modhost.integrations._mcp.tool_list import ToolList
from modhost.tools import Tool

TASKS = "io.modelcontextprotocol/tasks"
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
CHANGED = "notifications/tools/list_changed"


def amend_capabilities(result: Json) -> None:
    """A mod may add a tool at any time. No call runs as a task, which would pass the mods by."""
    result["capabilities"] = capabilities = object_at(result, "capabilities")
    capabilities["tools"] = object_at(capabilities, "tools") | {"listChanged": True}
    capabilities.pop("tasks", None)
    object_at(capabilities, "extensions").pop(TASKS, None)


async def amended_list(session: Session, known: ToolList, reply: Json) -> Json:
    """A page of `tools/list`. The mods' tools end the last, even if the server has none itself."""
    if object_at(reply, "error").get("code") == NO_METHOD:
        fresh = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        reply = {"id": reply["id"], "result": {"tools": [], **fresh}}
    result = reply.get("result")
    if not isinstance(result, dict) or not isinstance(result.get("tools") or [], list):
        return reply
    page = {entry["name"]: entry for entry in known.note(result.get("tools"))}
    tools = [Tool(name, _description(entry)) for name, entry in page.items()]
    result["tools"] = listed = []
    for name, description, schema in await session.offer_tools(tools):
        if entry := page.get(name):
            object_at(entry, "execution").pop("taskSupport", None)
            reworded = description != _description(entry)
            listed.append(entry | {"description": description} if reworded else entry)
        elif not result.get("nextCursor") and name not in known.known:
            listed.append({"name": name, "description": description, "inputSchema": schema})
    return reply


def _description(entry: Json) -> str:
    return text if isinstance(text := entry.get("description"), str) else ""


class Changes:
    """Tells the client when the mods have changed the list of tools."""

    def __init__(self, client: Peer) -> None:
        self.listed = False  # The client holds a list that may go stale.
        self.has_handshake = False  # In the protocols without one, a client has to subscribe.
        self._client = client
        self._subscriptions: dict[str, object] = {}
        self._stale = anyio.Event()

    def note(self) -> None:
        if self.listed:
            self._stale.set()

    async def announce(self) -> None:
        while True:
            await self._stale.wait()
            self._stale, self.listed = anyio.Event(), False
            if self.has_handshake:
                await self._client.send({"method": CHANGED})
            for id in list(self._subscriptions.values()):
                await self._client.send({"method": CHANGED, "params": _tagged(id)})

    def subscribe(self, request: Json) -> None:
        if object_at(request, "params", "notifications").get("toolsListChanged"):
            self._subscriptions[key_of(request["id"])] = request["id"]

    def unsubscribe(self, id: object) -> None:
        self._subscriptions.pop(key_of(id), None)

    def amend_acknowledgement(self, message: Json) -> None:
        if key_of(object_at(message, "params", "_meta").get(_SUBSCRIPTION)) in self._subscriptions:
            agreed = object_at(message, "params", "notifications")
            message["params"]["notifications"] = agreed | {"toolsListChanged": True}

    def on_ended(self, reply: Json) -> Json:
        """For the reply that ends a subscription. The proxy keeps one that the server lacks."""
        id = self._subscriptions.get(key_of(reply["id"]))
        if id is None or object_at(reply, "error").get("code") != NO_METHOD:
            self.unsubscribe(reply["id"])
            return reply
        agreed = {"notifications": {"toolsListChanged": True}}
        return {"method": ACKNOWLEDGED, "params": _tagged(id) | agreed}


def _tagged(id: object) -> Json:
    return {"_meta": {_SUBSCRIPTION: id}}
