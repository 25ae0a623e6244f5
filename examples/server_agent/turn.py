"""The agent's loop. The prompt, each step of the model, each tool call and each stored row go
through the tenant's mods, and the loop goes on with what comes out of them."""

import json
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
from anyio.to_thread import run_sync
from pydantic import ValidationError

from modhost import Session

from .accounts import History
from .channel import Channel
from .messages import Block, Message, Text, ToolResult, ToolSpec, ToolUse
from .models import Chunk, Model
from .tools import SPECS, ToolError

_MOST_STEPS = 16
_MOST_BLOCKS = 32
_MOST_CHUNKS = 20_000
_REPLY_CHARACTERS = 256_000


class TurnError(Exception):
    """Ends a turn. Its message goes to the client."""


@dataclass
class Turn:
    session: Session
    history: History
    run_tool: Callable[[str, dict[str, Any]], Awaitable[str]]
    channel: Channel
    model: Model
    model_name: str
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    _earlier: list[Message] = field(default_factory=list)
    _rows: list[Message] = field(default_factory=list)

    async def run(self, text: str) -> str:
        """Returns the answer."""
        began = time.monotonic()
        prompt = await self.session.dispatch("prompt.submit", {"text": text})
        if "drop" in prompt:
            raise TurnError(f"The prompt was dropped: {prompt['drop']}")
        self._earlier = await run_sync(self.history.transcript)
        await self.session.dispatch("turn.start", {"text": prompt["text"], "turnId": self.id})
        texts = [Text(text=each) for each in (prompt["text"], *(prompt.get("context") or ()))]
        self._rows.append(await self._row("prompt", Message(role="user", content=[*texts])))
        try:
            answer = await self._steps()
        finally:
            # Tools may have run, so even a turn that fails is kept, up to its last whole step.
            with anyio.CancelScope(shield=True):
                await run_sync(self.history.add_turn, self._rows)
        e = {"answer": answer, "turnId": self.id, "reason": "answer", "isAborted": False}
        ended = await self.session.dispatch(
            "turn.complete", e | {"durationMs": (time.monotonic() - began) * 1000}
        )
        return str(ended["text"])

    async def _steps(self) -> str:
        for index in range(_MOST_STEPS):
            if not (blocks := await self._ask_model(index)):
                return ""
            reply = await self._row("response", Message(role="assistant", content=blocks))
            if not (uses := [block for block in reply.content if isinstance(block, ToolUse)]):
                self._rows.append(reply)
                return "\n".join(block.text for block in reply.content if isinstance(block, Text))
            results = Message(role="user", content=[await self._use(use) for use in uses])
            results = await self._row("tool-result", results)
            self._rows += [reply, results]
            for block in results.content:
                await self.channel.send(**block.model_dump())
        raise TurnError(f"The model was not done after {_MOST_STEPS} steps")

    async def _ask_model(self, index: int) -> list[Block]:
        messages, reply = [*self._earlier, *self._rows], Reply()

        async def core(e: Chunk, emit: Callable[[Chunk], Awaitable[None]]) -> Chunk:
            # A mod may have rewritten e["model"], but the operator pays, and so chooses.
            texts = []
            async with aclosing(self.model(messages, self._tools())) as chunks:
                async for chunk in chunks:
                    texts.append(chunk.get("text", ""))
                    await emit(chunk)
            return {"answer": "".join(texts)}

        async def into(chunk: Chunk) -> None:
            reply.add(chunk)
            if chunk.get("kind") == "text":
                await self.channel.send("text", text=chunk.get("text"))

        e = {"model": self.model_name, "turnId": self.id, "index": index}
        result = await self.session.stream(
            "turn.step", e | {"messageCount": len(messages)}, core, into=into
        )
        if not reply.chunks and result["answer"]:  # A mod answered in the model's place.
            await into({"kind": "text", "index": 0, "text": result["answer"]})
        return reply.blocks()

    def _tools(self) -> list[ToolSpec]:
        added = [
            ToolSpec(
                name=tool.name,
                description=tool.description,
                input_schema=tool.details.get("inputSchema") or {"type": "object"},
            )
            for tool in self.session.tools
        ]
        return [*SPECS, *added]

    async def _use(self, use: ToolUse) -> ToolResult:
        schema = next((each.input_schema for each in self._tools() if each.name == use.name), None)
        await self.channel.send(**use.model_dump())
        try:
            answer = await self.session.call_tool(
                use.name,
                use.input,
                partial(self.run_tool, use.name),
                id=use.id,
                schema=schema,
                shown_errors=(ToolError,),
            )
        except ToolError as error:
            answer = {"deny": str(error)}
        denied = "deny" in answer
        output = answer["deny" if denied else "result"]
        texts = [output if isinstance(output, str) else json.dumps(output)]
        content = "\n".join([*texts, *(answer.get("context") or ())])
        return ToolResult(tool_use_id=use.id, content=content, is_error=denied)

    async def _row(self, door: str, message: Message) -> Message:
        """The row as it reaches the bottom of the chain, which is what gets stored."""
        arrived = []

        async def core(e: dict[str, Any]) -> dict[str, Any]:
            arrived.append(e["message"])
            return {"message": e["message"], "uuid": e["uuid"]}

        row = {"type": message.role, **message.model_dump()}
        await self.session.dispatch("session.append", {"message": row, "door": door}, core)
        try:
            return Message.model_validate(arrived[-1])
        except (IndexError, ValidationError):
            raise TurnError("A mod withheld a row of the transcript, or broke its form") from None


class Reply:
    """Puts a message together from chunks. A mod may have written any of them."""

    def __init__(self) -> None:
        self.chunks = 0
        self._characters = 0
        self._parts: dict[int, list[str]] = {}
        self._tools: dict[int, tuple[str, str]] = {}

    def add(self, chunk: Chunk) -> None:
        self.chunks += 1
        match chunk:
            case {"kind": "tool", "index": int(index), "id": str(id), "name": str(name)}:
                self._tools[index] = (id, name)
                self._extend(index, "")
            case {"kind": "text", "index": int(index), "text": str(text)}:
                self._extend(index, text)
            # A mod cancels a call by dropping its `tool` chunk, which orphans the input.
            case {"kind": "input", "index": int(index), "json": str(text)} if index in self._tools:
                self._extend(index, text)
        if (
            self.chunks > _MOST_CHUNKS
            or self._characters > _REPLY_CHARACTERS
            or len(self._parts) > _MOST_BLOCKS
        ):
            raise TurnError("The model's reply is too long")

    def _extend(self, index: int, text: str) -> None:
        self._characters += len(text)
        self._parts.setdefault(index, []).append(text)

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for index, parts in self._parts.items():
            text = "".join(parts)
            if index in self._tools:
                id, name = self._tools[index]
                try:
                    blocks.append(ToolUse(id=id, name=name, input=json.loads(text or "{}")))
                except (ValueError, RecursionError):
                    raise TurnError(f"The input of {name:.80} is not a JSON object") from None
            elif text:
                blocks.append(Text(text=text))
        return blocks
