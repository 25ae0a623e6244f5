"""Puts mods' questions to an MCP client, as elicitations."""

import os
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from modhost import Question
from modhost.integrations._mcp.messages import Json, object_at
from modhost.integrations._mcp.pipes import Peer

CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_ABANDONED_SECONDS = 20 * 60


class ServedRequest:
    """A request that the mods are serving. From protocol 2026-07-28 on, a question is sent as its
    answer, and the client makes the request again, under a new id, with its reply."""

    def __init__(self, id: object, method: str, params: Json) -> None:
        self.id = id
        self.method = method
        self.params = params
        self.scope = anyio.CancelScope()
        self.open = anyio.Lock(fast_acquire=True)  # Held while no request awaits an answer.
        # None in the older protocols, where they come with the handshake.
        self.capabilities = object_at(params, "_meta", CAPABILITIES) if _is_modern(params) else None


class Questions:
    def __init__(
        self,
        client: Peer,
        calls: list[ServedRequest],
        request: Callable[[str, Json], Awaitable[Json]],
    ) -> None:
        self.capabilities: Json = {}  # From the handshake, in the protocols that have one.
        self._client = client
        self._calls = calls
        self._request = request
        self._parked: dict[str, Callable[[Json], None]] = {}

    async def ask(self, question: Question) -> Any:
        """With a client that cannot ask, every question is dismissed."""
        if _can_ask(self.capabilities):
            reply = await self._request("elicitation/create", _form(question))
            return _answer(reply.get("result"))
        # A question does not say which call it is for, but any open one can carry it.
        while calls := [call for call in self._calls if _can_ask(call.capabilities or {})]:
            call = min(calls, key=lambda call: call.open.locked())
            async with call.open:
                if call in self._calls:
                    return _answer(await self._ask_through(call, question))
        return None

    def resume(self, request: Json) -> bool:
        """Take a repeated request if it brings the reply to a question."""
        state = request["params"].get("requestState")
        resume = self._parked.pop(str(state), None)
        if resume is not None:
            resume(request)
        return resume is not None

    async def _ask_through(self, call: ServedRequest, question: Question) -> object:
        state, resumed = f"modhost-{os.urandom(16).hex()}", anyio.Event()
        replies: Json = {}

        def resume(request: Json) -> None:
            call.id = request["id"]
            replies.update(object_at(request, "params", "inputResponses"))
            resumed.set()

        self._parked[state] = resume
        asked = {"answer": {"method": "elicitation/create", "params": _form(question)}}
        result = {"resultType": "input_required", "inputRequests": asked, "requestState": state}
        try:
            await self._client.send({"id": call.id, "result": result})
            with anyio.move_on_after(_ABANDONED_SECONDS):
                await resumed.wait()
        finally:
            if not resumed.is_set():
                self._parked.pop(state, None)
                call.scope.cancel()
        return replies.get("answer")


def _is_modern(params: Json) -> bool:
    return CAPABILITIES in object_at(params, "_meta")


def _can_ask(capabilities: Json) -> bool:
    modes = capabilities.get("elicitation")
    return isinstance(modes, dict) and (not modes or "form" in modes)


def _form(question: Question) -> Json:
    field: Json = {"type": "string"}
    if question.options:
        field["enum"] = list(question.options)
        if question.multi_select:
            field = {"type": "array", "items": field}
    properties = {"answer": field | {"title": question.header}}
    return {
        "message": f"[{question.mod}] {question.text}" if question.mod else question.text,
        "requestedSchema": {"type": "object", "properties": properties, "required": ["answer"]},
    }


def _answer(reply: object) -> object:
    if isinstance(reply, dict) and reply.get("action") == "accept":
        return object_at(reply, "content").get("answer")
    return None
