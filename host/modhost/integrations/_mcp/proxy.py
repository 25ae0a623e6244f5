"""Relays between an MCP client and server. What mods cannot hook passes through."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup

from modhost import ModhostError, Session
from modhost.integrations._mcp import listing, notifications, reads, server_questions, telling
from modhost.integrations._mcp.broken import BrokenReplies
from modhost.integrations._mcp.messages import (
    BAD_PARAMS,
    INTERNAL,
    INVALID,
    NOT_JSON,
    PARSE_ERROR,
    REFUSED,
    Json,
    error,
    for_the_client,
    key_of,
    object_at,
    parsed,
)
from modhost.integrations._mcp.pipes import Peer
from modhost.integrations._mcp.questions import Questions, ServedRequest
from modhost.integrations._mcp.requests import OwnRequests
from modhost.integrations._mcp.serving import reply_to
from modhost.integrations._mcp.tool_list import ToolList
from modhost.tools import folded

_ENVELOPE = ("jsonrpc", "id", "method", "params")
_HOOKED = ("tools/call", *reads.EVENTS)
_PARAMETERS = ("name", "uri", "arguments", "task", "_meta")
_LISTEN = "subscriptions/listen"


class Proxy:
    """`stray` gets each line from the server that is not a message, and the proxy's own faults."""

    def __init__(self, client: Peer, server: Peer, stray: Callable[[str], None]) -> None:
        self.changes = listing.Changes(client)
        self._calls: list[ServedRequest] = []
        self._to_client, self._to_server = OwnRequests(client), OwnRequests(server)
        self.questions = Questions(client, self._calls, self._to_client.make)
        self._client = client
        self._server = server
        self._stray = stray
        self._withholds = False  # Whether the server has had a request that mods hook.
        self._relayed: dict[str, Json] = {}  # The client's requests that the server has yet to end.
        self._amending = 0  # Relayed replies that are with the mods.
        self._tools = ToolList(partial(self._to_server.make, "tools/list"))
        self._broken = BrokenReplies(self._waiting, self._fail)

    @property
    def is_busy(self) -> bool:
        """Whether the client still waits for an answer."""
        return bool(self._calls or self._amending or self._waiting())

    # From the client

    async def serve_client(self, session: Session, group: TaskGroup) -> None:
        async for line in self._client.lines():
            message = parsed(line)
            if message is NOT_JSON:
                await self._client.send(error(None, PARSE_ERROR, "The line is not JSON"))
            elif not isinstance(message, dict):  # A batch could carry a call past the mods.
                await self._client.send(error(None, INVALID, "Send one message on each line"))
            elif why := self._fault_in(message):
                await self._client.send(error(message.get("id"), INVALID, why))
            elif not self._to_client.take(message) and not self._cancels(message):
                await self._pass_on(session, message, group)

    def _fault_in(self, message: Json) -> str | None:
        if (key := _lookalike(message)) is not None:
            return f"{key:.100} differs only in case from a name that the protocol uses"
        if "method" in message and self._to_server.owns(message.get("id")):
            return "The proxy has used this id itself; send the request with another"
        return None

    def _cancels(self, message: Json) -> bool:
        if message.get("method") != "notifications/cancelled":
            return False
        id = object_at(message, "params").get("requestId")
        self._relayed.pop(key_of(id), None)
        self.changes.unsubscribe(id)
        calls = [call for call in self._calls if call.id == id]
        for call in calls:
            call.scope.cancel()
        return bool(calls)

    async def _pass_on(self, session: Session, message: Json, group: TaskGroup) -> None:
        method, params = message.get("method"), object_at(message, "params")
        if is_request := method is not None and "id" in message:
            self._to_server.numeric = self._to_client.numeric = not isinstance(message["id"], str)
        if method == "tools/call" or (
            method in _HOOKED
            and (reads.is_heard(session, method, params) or session.hears(server_questions.EVENT))
        ):
            if why := _bad_parameters(message):
                await self._client.send(error(message.get("id"), BAD_PARAMS, why))
            elif not self.questions.resume(message):
                # A log line names no request, and may follow its reply, so this is never undone.
                self._withholds |= method != "tools/call" or session.hears("tool.call")
                self._calls.append(call := ServedRequest(message["id"], method, params))
                group.start_soon(self._serve, session, call)
            return
        if is_request:
            self._relayed[key_of(message["id"])] = {"id": message["id"], "method": method}
            if method == "initialize":
                self.questions.capabilities = object_at(params, "capabilities")
                self.changes.has_handshake = True
            elif method == _LISTEN:
                self.changes.subscribe(message)
        await self._server.send(message)

    async def _serve(self, session: Session, call: ServedRequest) -> None:
        try:
            with call.scope:
                try:
                    reply = await reply_to(session, call, self._tools, self._to_server.make)
                except Exception:
                    self._stray(traceback.format_exc())
                    reply = error(call.id, INTERNAL, "The call failed; see modhost's log")
                async with call.open:
                    call.capabilities = None  # It can carry no more questions.
                    with anyio.CancelScope(shield=True):
                        await self._client.send(reply | {"id": call.id})
                    self._calls.remove(call)
        finally:
            if call in self._calls:
                self._calls.remove(call)

    # From the server

    async def serve_server(self, session: Session, group: TaskGroup) -> None:
        async for line in self._server.lines():
            value = parsed(line)
            for message in value if isinstance(value, list) and value else [value]:
                if isinstance(message, dict) and await self._take(session, message, group):
                    continue
                if suspects := self._broken.suspects(line, message):
                    # Not its text, which may hold what a mod would have hidden.
                    self._stray("The server sent a reply that cannot be read")
                    group.start_soon(self._broken.give_up, suspects)
                elif not (isinstance(message, dict) and message.keys() & {"result", "error"}):
                    self._stray(line.decode(errors="replace"))
                    break

    async def fail_all(self) -> None:
        """Answer every request that waits for a server which has gone."""
        for key in self._waiting():
            await self._fail(key, "The server ended without answering")

    async def _take(self, session: Session, message: Json, group: TaskGroup) -> bool:
        """False if it is no request, no notification, and no reply that anyone waits for."""
        if "method" in message:
            if "jsonrpc" not in message:
                return False
            if "id" in message and server_questions.is_heard(session, message["method"]):
                group.start_soon(self._ask_client, session, message)
                return True
            if message["method"] == listing.CHANGED:
                self._tools.forget()
            elif message["method"] == listing.ACKNOWLEDGED:
                self.changes.amend_acknowledgement(message)
            elif self._withholds and message["method"] in notifications.WITH_TEXT:
                params = object_at(message, "params")
                message["params"] = notifications.without_text(message["method"], params)
            if "id" not in message and telling.is_heard(session, message["method"]):
                await self._notify(session, message)  # In line, so that it keeps its place.
                return True
        elif "jsonrpc" not in message and not message.keys() & {"result", "error"}:
            return False  # A line of a log may have an "id" too.
        elif self._to_server.take(message):
            return True
        elif "id" not in message or not (request := self._relayed.pop(key_of(message["id"]), None)):
            return False
        else:
            message["id"] = request["id"]
            if not message.keys() & {"result", "error"}:
                message = error(request["id"], INTERNAL, "The server's reply is malformed")
            elif (method := request["method"]) == _LISTEN:
                message = self.changes.on_ended(message)
            else:
                if method in telling.HANDSHAKES:
                    listing.amend_capabilities(object_at(message, "result"))
                told = method not in _HOOKED and telling.is_heard(session, method)
                if told or method == "tools/list":
                    self._amending += 1
                    group.start_soon(self._amend, session, method, message)
                    return True
        await self._client.send(message)
        return True

    async def _ask_client(self, session: Session, request: Json) -> None:
        asked = object_at(request, "params")
        try:
            params = await server_questions.reviewed(session, request["method"], asked)
        except ModhostError as failure:
            await self._server.send(error(request["id"], REFUSED, str(failure)))
        else:
            await self._client.send(request if params is asked else request | {"params": params})

    async def _notify(self, session: Session, message: Json) -> None:
        said = object_at(message, "params")
        with suppress(ModhostError):  # Nobody waits for it, so a refusal only drops it.
            params = await telling.told(session, message["method"], said)
            await self._client.send(message if params is said else message | {"params": params})

    async def _amend(self, session: Session, method: str, reply: Json) -> None:
        try:
            if method == "tools/list":
                self.changes.listed = True
                try:
                    reply = await listing.amended_list(session, self._tools, reply)
                except ModhostError as failure:
                    reply = error(reply["id"], INTERNAL, for_the_client(failure))
            if telling.is_heard(session, method):
                reply = {"id": reply["id"]} | await telling.told_reply(session, method, reply)
            await self._client.send(reply)
        finally:
            self._amending -= 1

    def _waiting(self) -> set[str]:
        # A subscription is not answered while it lasts.
        relayed = (key for key, request in self._relayed.items() if request["method"] != _LISTEN)
        return {*relayed, *self._to_server.awaited}

    async def _fail(self, key: str, why: str = "The server's reply is malformed") -> None:
        if request := self._relayed.pop(key, None):
            await self._client.send(error(request["id"], INTERNAL, why))
        else:
            self._to_server.take(error(key, INTERNAL, why))


def _bad_parameters(request: Json) -> str | None:
    method, params = request["method"], object_at(request, "params")
    subject = "uri" if method == "resources/read" else "name"
    objects = all(isinstance(params.get(name), dict | None) for name in ("arguments", "_meta"))
    if "id" in request and isinstance(params.get(subject), str) and objects:
        return None
    return f"{method} needs an id and a {subject}, and its arguments must be an object"


def _lookalike(message: Json) -> str | None:
    """Go and .NET match keys whatever their case, so `Method` or `Arguments` could carry a call
    that no mod saw."""
    names: list[tuple[str, tuple[str, ...]]] = [(key, _ENVELOPE) for key in message]
    if isinstance(method := message.get("method"), str):
        names.append((method, _HOOKED))
    if method in _HOOKED:
        names += [(key, _PARAMETERS) for key in object_at(message, "params")]
    return next((key for key, known in names if key not in known and folded(key) in known), None)
