"""One request to a model, as the event `turn.step`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from modhost._base.errors import LimitExceeded
from modhost._base.json_cost import cost_in_values
from modhost._base.records import Registration
from modhost._base.tasks import awaited
from modhost._tools.growth import Outgrown
from modhost._tools.large_results import OnLarge
from modhost._tools.views import View
from modhost._turns.added_calls import added_calls
from modhost._turns.reply import Block, Chunk, Reply
from modhost_abi.limits import Limits

Emit = Callable[[Chunk], Awaitable[None]]
Ask = Callable[[dict[str, Any], Emit], Awaitable[object]]
Into = Callable[[Chunk], Awaitable[object]]

_MOST_ADDED = 4 << 20  # The characters that mods may add to one reply.
_CALL_VALUES = 150  # A call costs a framework about as much as this many values.


class Mods(Protocol):
    """The part of a session that a turn uses."""

    @property
    def tools(self) -> list[Registration]: ...

    @property
    def limits(self) -> Limits: ...

    def hears(self, event: str) -> bool: ...

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any],
        run: Callable[[Any], Any],
        *,
        id: str,
        on_large: OnLarge,
    ) -> dict[str, Any]: ...

    async def dispatch(
        self, event: str, e: Mapping[str, Any], core: Callable[[dict[str, Any]], Any] | None = None
    ) -> Any: ...

    async def stream(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Callable[[dict[str, Any], Emit], Awaitable[Any]],
        *,
        into: Into,
    ) -> Any: ...


class Step:
    """`count` gets the usage of each request, of which a hook may make several. `added` counts
    the values that mods have added to the turn's calls."""

    def __init__(
        self,
        ask: Ask,
        into: Into | None,
        count: Callable[[dict[str, Any] | None], None],
        added: int,
    ) -> None:
        self.added = added
        self.added_calls: list[Block] = []
        self._ask = ask
        self._into = into
        self._count = count
        self._reply = Reply()
        self._sent: list[Reply] = []  # What the model said to each request.

    async def direct(self, e: dict[str, Any]) -> Reply:
        await self._ask(e, self._show)
        self._count(self._reply.usage)
        return self._reply

    async def through(self, mods: Mods, e: dict[str, Any]) -> Reply:
        reply = self._reply
        result = await mods.stream("turn.step", e, self._core, into=self._show_within_limit)
        if not self._sent and not reply.blocks and result["answer"]:  # A mod answered alone.
            await self._show({"kind": "text", "index": 0, "text": result["answer"]})
        # A framework parses the inputs in one go, and begins all the calls in another.
        self.added += max(0, _values_in(reply) - 2 * sum(map(_values_in, self._sent)))
        if self.added > (most := mods.limits.added_values):
            raise LimitExceeded(f"{Outgrown(most)} to a turn's calls")
        self.added_calls = added_calls(reply, self._sent)
        reply.usage = self._sent[-1].usage if self._sent else None
        return reply

    async def _core(self, e: dict[str, Any], emit: Emit) -> Any:
        self._sent.append(sent := Reply())

        async def send(chunk: Chunk) -> None:
            sent.add(chunk)
            await emit(View(chunk).shown)

        await self._ask(e, send)
        self._count(sent.usage)
        uses = [{"name": call.name, "input": call.input or {}} for call in sent.calls]
        result = {"turnId": e["turnId"], "index": e["index"], "answer": sent.text, "toolUses": uses}
        return View(result | {"stopReason": sent.stop_reason, "usage": sent.usage}).shown

    async def _show(self, chunk: Chunk) -> None:
        if self._reply.add(chunk) and self._into is not None:
            await awaited(self._into(chunk))

    async def _show_within_limit(self, chunk: Chunk) -> None:
        adds = self._reply.add(chunk)
        self._reply.usage = None  # Only the model's counts, and a mod's may be of any size.
        if self._reply.size > _MOST_ADDED + sum(each.size for each in self._sent):
            raise LimitExceeded(
                f"mods added over {_MOST_ADDED:,} characters to one reply, or as much in blocks"
            )
        if adds and self._into is not None:
            await awaited(self._into(chunk))


def _values_in(reply: Reply) -> int:
    return sum(_CALL_VALUES + cost_in_values(call.json) for call in reply.calls)
