"""Relays between an MCP client and server. Only tool calls and the list of tools are touched."""

import json
import os
import traceback
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import anyio
from anyio.abc import TaskGroup

from modhost import ModhostError, Session
from modhost.integrations._mcp import results
from modhost.integrations._mcp.pipes import Peer
from modhost.integrations._mcp.questions import CAPABILITIES, Call, Questions
from modhost.integrations._mcp.results import Json
from modhost.integrations._mcp.tool_list import ToolList
from modhost.tools import Shown, folded

_PARSE_ERROR, _INVALID, _NO_METHOD, _BAD_PARAMS, _INTERNAL = -32700, -32600, -32601, -32602, -32603
_ENVELOPE = ("jsonrpc", "id", "method", "params")
_CALL = ("name", "arguments", "task", "_meta")
_TASKS = "io.modelcontextprotocol/tasks"


class _InputRequired(Exception):
    """The server asks the client something, and the client will make the call again."""


class Proxy:
    """`stray` gets each line from the server that is not a message, and the proxy's own faults."""

    def __init__(self, client: Peer, server: Peer, stray: Callable[[str], None]) -> None:
        self.calls: list[Call] = []
        self.questions = Questions(client, self.calls, partial(self._request, client))
        self.relayed: dict[str, Json] = {}  # The client's requests that await the server.
        self._client = client
        self._server = server
        self._stray = stray
        self._prefix = f"modhost-{os.urandom(4).hex()}-"
        self._ids = count(1)
        self._awaited: dict[str, Callable[[Json], None]] = {}
        self._tools = ToolList(partial(self._request, server, "tools/list"))

    async def serve_client(self, session: Session, group: TaskGroup) -> None:
        async for line in self._client.lines():
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                await self._client.send(_error(None, _PARSE_ERROR, "The line is not JSON"))
                continue
            if not isinstance(message, dict):  # A batch could carry a call past the mods.
                await self._client.send(_error(None, _INVALID, "Send one message on each line"))
            elif (key := _lookalike(message)) is not None:
                why = f"{key:.100} differs only in case from a name that the protocol uses"
                await self._client.send(_error(message.get("id"), _INVALID, why))
            elif message.get("method") == "tools/call":
                await self._begin(session, message, group)
            elif not self._is_ours(message) and not self._cancels(message):
                self._note(message)
                await self._server.send(message)

    async def serve_server(self, session: Session) -> None:
        async for line in self._server.lines():
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                message = None
            if not isinstance(message, dict) or "jsonrpc" not in message:
                self._stray(line.decode(errors="replace"))
            elif not self._is_ours(message):
                if message.get("method") == "notifications/tools/list_changed":
                    self._tools.forget()
                id = repr(message.get("id"))
                if "method" not in message and id in self.relayed:
                    message = self._amend(session, self.relayed.pop(id), message)
                await self._client.send(message)

    def _is_ours(self, message: Json) -> bool:
        """Take the reply to a request of the proxy's own. A late one is dropped."""
        id = message.get("id")
        if "method" in message or not (isinstance(id, str) and id.startswith(self._prefix)):
            return False
        if deliver := self._awaited.pop(id, None):
            deliver(message)
        return True

    def _cancels(self, message: Json) -> bool:
        if message.get("method") != "notifications/cancelled":
            return False
        id = _params(message).get("requestId")
        self.relayed.pop(repr(id), None)
        calls = [call for call in self.calls if call.id == id]
        for call in calls:
            call.scope.cancel()
        return bool(calls)

    def _note(self, message: Json) -> None:
        # A subscription is never answered, so nobody should wait for that.
        if message.get("method") not in (None, "subscriptions/listen") and "id" in message:
            self.relayed[repr(message["id"])] = message
        if message.get("method") == "initialize":
            self.questions.capabilities = _params(message).get("capabilities") or {}

    def _amend(self, session: Session, request: Json, reply: Json) -> Json:
        """Add the mods' tools to what the server offers, even if it has none of its own."""
        method, result = request["method"], reply.get("result")
        added = [results.listing(tool) for tool in session.tools]
        if method in ("initialize", "server/discover") and result and added:
            result.setdefault("capabilities", {}).setdefault("tools", {})
        elif method == "tools/list" and result:
            tools = result.setdefault("tools", [])
            self._tools.note(tools)
            if result.get("nextCursor") is None:
                tools += [tool for tool in added if tool["name"] not in self._tools.known]
        elif method == "tools/list" and added and reply.get("error", {}).get("code") == _NO_METHOD:
            fresh = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            return {"id": reply["id"], "result": {"tools": added, **fresh}}
        return reply

    async def _request(self, peer: Peer, method: str, params: Json) -> Json:
        id, replied, reply = f"{self._prefix}{next(self._ids)}", anyio.Event(), {}

        def deliver(message: Json) -> None:
            reply.update(message)
            replied.set()

        self._awaited[id] = deliver
        try:
            with anyio.CancelScope(shield=True):  # Half a line would break every later one.
                await peer.send({"id": id, "method": method, "params": params})
            await replied.wait()
        finally:
            if self._awaited.pop(id, None):
                with anyio.move_on_after(1, shield=True):
                    await peer.send(
                        {"method": "notifications/cancelled", "params": {"requestId": id}}
                    )
        return reply

    async def _begin(self, session: Session, request: Json, group: TaskGroup) -> None:
        params = _params(request)
        objects = all(isinstance(params.get(name), dict | None) for name in ("arguments", "_meta"))
        if "id" not in request or not isinstance(params.get("name"), str) or not objects:
            why = "tools/call needs an id, a name, and an object of arguments"
            await self._client.send(_error(request.get("id"), _BAD_PARAMS, why))
        elif not self.questions.resume(request):
            self.calls.append(call := Call(request["id"], params))
            group.start_soon(self._serve, session, call)

    async def _serve(self, session: Session, call: Call) -> None:
        try:
            with call.scope:
                try:
                    reply = await self._mediate(session, call)
                except Exception:
                    self._stray(traceback.format_exc())
                    reply = _error(call.id, _INTERNAL, "The call failed; see modhost's log")
                async with call.open:
                    call.capabilities = None  # It can carry no more questions.
                    with anyio.CancelScope(shield=True):
                        await self._client.send(reply | {"id": call.id})
                    self.calls.remove(call)
        finally:
            if call in self.calls:
                self.calls.remove(call)

    async def _mediate(self, session: Session, call: Call) -> Json:
        name, params = call.params["name"], _in_the_foreground(call.params)

        async def run(arguments: dict[str, Any]) -> Shown:
            reply = await self._request(
                self._server, "tools/call", params | {"arguments": arguments}
            )
            if (reply.get("result") or {}).get("resultType") == "input_required":
                raise _InputRequired(reply)
            return results.shown(reply)

        try:
            own = any(tool.name == name for tool in session.tools)
            checked = not own and session.hears("tool.call")
            tool = await self._tools.find(name, params.get("_meta")) if checked else {}
            answer = await session.call_tool(
                name,
                params.get("arguments") or {},
                run,
                schema=(tool.get("inputSchema") or {}) if checked else None,
                signals=(_InputRequired,),
            )
            reply = results.answered(answer, tool.get("outputSchema"))
        except _InputRequired as required:
            return dict(required.args[0])
        except ModhostError as error:
            reply = {"result": results.failure(str(error))}
        if "result" in reply and call.capabilities is not None:
            return reply | {"result": {"resultType": "complete"} | reply["result"]}
        return reply


def _lookalike(message: Json) -> str | None:
    """Go and .NET match keys whatever their case, so `Method` or `Arguments` could carry a call
    that no mod saw."""
    names: list[tuple[str, tuple[str, ...]]] = [(key, _ENVELOPE) for key in message]
    if isinstance(method := message.get("method"), str):
        names.append((method, ("tools/call",)))
    if method == "tools/call":
        names += [(key, _CALL) for key in _params(message)]
    return next((key for key, known in names if key not in known and folded(key) in known), None)


def _in_the_foreground(params: Json) -> Json:
    """The result of a background task would reach the client without passing the mods."""
    meta = params.get("_meta") or {}
    (meta.get(CAPABILITIES) or {}).get("extensions", {}).pop(_TASKS, None)
    return {name: value for name, value in params.items() if name != "task"}


def _params(message: Json) -> Json:
    params = message.get("params")
    return params if isinstance(params, dict) else {}


def _error(id: object, code: int, message: str) -> Json:
    return {"id": id, "error": {"code": code, "message": message}}
