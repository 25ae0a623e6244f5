"""The agent's loop. The prompt, each step of the model, each tool call and each stored row go
through the tenant's mods, and the loop goes on with what comes out of them."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from anyio.to_thread import run_sync

from modhost import Session
from modhost.tools import Tool
from modhost.turns import Block, Reply, Turn

from .accounts import History
from .channel import Channel
from .messages import Message
from .models import Chunk, Model
from .tools import TOOLS, ToolError

_MOST_STEPS = 16
_MOST_CALLS = 32
_REPLY_CHARACTERS = 256_000


class TurnError(Exception):
    """Ends a turn. Its message goes to the client."""


@dataclass
class Agent:
    session: Session
    history: History
    run_tool: Callable[[str, dict[str, Any]], Awaitable[str]]
    channel: Channel
    model: Model
    model_name: str

    async def answer(self, prompt: str) -> str:
        rows = [message.model_dump() for message in await run_sync(self.history.transcript)]
        earlier = whole = len(rows)
        try:
            async with self.session.turn(model=self.model_name, history=rows) as turn:
                await turn.submit(prompt)
                for _ in range(_MOST_STEPS):
                    whole = len(rows)
                    tools = await self.session.offer_tools(TOOLS)
                    reply = await self._step(turn, rows, tools)
                    for call in reply.calls:
                        await self._use(turn, call)
                    whole = len(rows)
                    if not reply.calls:
                        if not turn.hears_stop:
                            return await turn.complete()
                        if await turn.go_on() is None:
                            return reply.text
                raise TurnError(f"The model was not done after {_MOST_STEPS} steps")
        finally:
            # Tools may have run, so even a turn that fails is kept, up to its last whole step.
            if added := _messages(rows[earlier:whole]):
                with anyio.CancelScope(shield=True):
                    await run_sync(self.history.add_turn, added)

    async def _step(self, turn: Turn, rows: list[dict[str, Any]], tools: list[Tool]) -> Reply:
        async def ask(e: Chunk, emit: Callable[[Chunk], Awaitable[None]]) -> None:
            # A mod may have rewritten e["model"], but the operator pays, and so chooses.
            async with aclosing(self.model(_messages(rows), tools)) as chunks:
                async for chunk in chunks:
                    await emit(chunk)

        async def show(chunk: Chunk) -> None:
            if chunk["kind"] == "text":
                await self.channel.send("text", text=chunk["text"])

        reply = await turn.step(ask, show)
        if reply.size > _REPLY_CHARACTERS or len(reply.calls) > _MOST_CALLS:
            raise TurnError("The model's reply is too long")
        return reply

    async def _use(self, turn: Turn, call: Block) -> None:
        if (arguments := call.input) is None:
            raise TurnError(f"The input of {call.name:.80} is not a JSON object")
        await self.channel.send("tool_use", id=call.id, name=call.name, input=arguments)
        try:
            answer = await self.session.call_tool(
                call.name,
                arguments,
                partial(self.run_tool, call.name),
                id=call.id,
                shown_errors=(ToolError,),
            )
        except ToolError as error:
            answer = {"deny": str(error)}
        content = "\n".join(await turn.append_result(call.id, answer))
        failed = "deny" in answer or bool(answer.get("isError"))
        await self.channel.send(
            "tool_result", tool_use_id=call.id, content=content, is_error=failed
        )


def _messages(rows: list[dict[str, Any]]) -> list[Message]:
    return [Message.model_validate(row) for row in rows if row["content"]]
