"""The requests that the proxy itself makes of one side."""

import secrets
from collections.abc import Callable

import anyio

from modhost.integrations._mcp.messages import Json, key_of
from modhost.integrations._mcp.pipes import Peer

_PREFIX = "modhost-"


class OwnRequests:
    """Ids count up from a random place, far above those of the other side and within 32 bits.
    None is used twice, so a late reply can never pass for that of another request."""

    def __init__(self, peer: Peer) -> None:
        self.numeric = True  # Whether the client's ids are. Some programs read only one type.
        self.awaited: dict[str, Callable[[Json], None]] = {}
        self._peer = peer
        self._first = self._next = (1 << 30) + secrets.randbelow(1 << 29)

    def owns(self, id: object) -> bool:
        number = key_of(id).removeprefix(_PREFIX)
        return len(number) == 10 and number.isdecimal() and self._first <= int(number) < self._next

    def take(self, message: Json) -> bool:
        """Deliver a reply to one of these requests. A late one is dropped."""
        if "method" in message or not self.owns(message.get("id")):
            return False
        if deliver := self.awaited.pop(key_of(message["id"]), None):
            deliver(message)
        return True

    async def make(self, method: str, params: Json) -> Json:
        id = self._next if self.numeric else f"{_PREFIX}{self._next}"
        self._next += 1
        replied, reply = anyio.Event(), {}

        def deliver(message: Json) -> None:
            reply.update(message)
            replied.set()

        self.awaited[key_of(id)] = deliver
        try:
            await self._peer.send({"id": id, "method": method, "params": params})
            await replied.wait()
        finally:
            if self.awaited.pop(key_of(id), None):
                with anyio.move_on_after(1, shield=True):
                    cancel = {"method": "notifications/cancelled", "params": {"requestId": id}}
                    await self._peer.send(cancel)
        return reply
