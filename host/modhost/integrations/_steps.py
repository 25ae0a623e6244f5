"""What the adapters share to send a framework's model stream through `Turn.step`."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Hashable
from typing import Any

from modhost.turns import Block, Reply

Chunk = dict[str, Any]
Emit = Callable[[Chunk], Awaitable[None]]


class Parts:
    """Emits the parts of one reply as chunks, and finds each again in what mods made of them.

    An adapter names a part by a key of its own. `call` is a tool call's id and name.
    `answers` names the tools through which the model gives structured output.
    """

    _emit: Emit

    def __init__(self, answers: Container[str] = ()) -> None:
        self._answers = answers
        self._opaque: list[Any] = []  # By the `ref` of an engine chunk.
        self._blocks: dict[tuple[str, Hashable], Block] = {}

    def begin(self, emit: Emit) -> None:
        """A request begins. A hook may make several, of which the last is the reply."""
        self._emit, self._blocks = emit, {}

    async def more(
        self, kind: str, key: Hashable, text: str, call: tuple[str, str] = ("", "")
    ) -> None:
        if (block := self._blocks.get((kind, key))) is None:
            block = self._blocks[kind, key] = Block(kind, len(self._blocks), *call)
            if kind == "tool":
                await self._emit(
                    {"kind": kind, "index": block.index, "id": block.id, "name": block.name}
                )
        if text:
            block.pieces.append(text)
            body: Chunk = {"kind": kind, "text": text}
            if kind == "tool":
                body = {"kind": "input", "json": text}
                if block.name in self._answers:
                    body["isAnswer"] = True
            await self._emit(body | {"index": block.index})

    async def whole(
        self, kind: str, key: Hashable, text: str, call: tuple[str, str] = ("", "")
    ) -> None:
        """Emit what the stream has not yet carried of a finished part."""
        sent = block.text if (block := self._blocks.get((kind, key))) else ""
        await self.more(kind, key, text[len(sent) :] if text.startswith(sent) else "", call)

    async def pass_on(self, part: Any) -> None:
        self._opaque.append(part)
        await self._emit({"kind": "engine", "ref": len(self._opaque) - 1})

    def passed(self, chunk: Chunk) -> Any:
        """The part behind an engine chunk, or None if a mod made the chunk up."""
        ref = chunk.get("ref")
        return self._opaque[ref] if type(ref) is int and 0 <= ref < len(self._opaque) else None

    async def stop(self, reason: str | None, usage: dict[str, int] | None) -> None:
        calls = any(kind == "tool" for kind, _ in self._blocks)
        reason = _STOP_REASONS.get(reason or "", "tool_use" if calls else "end_turn")
        await self._emit({"kind": "stop", "stopReason": reason, "usage": usage})

    def key_of(self, kind: str, index: int) -> Hashable:
        """None for a block that a mod wrote itself."""
        found = (key for (_, key), b in self._blocks.items() if (b.kind, b.index) == (kind, index))
        return next(found, None)

    def edited(self, reply: Reply, kind: str, key: Hashable) -> Block | None:
        """None if mods dropped the part."""
        block = self._blocks.get((kind, key))
        return block and reply.block(kind, block.index)

    def text(self, reply: Reply, kind: str, key: Hashable) -> str:
        return block.text if (block := self.edited(reply, kind, key)) else ""

    def added(self, reply: Reply) -> list[Block]:
        """The texts and tool calls that mods wrote themselves."""
        known = {(block.kind, block.index) for block in self._blocks.values()}
        return [b for b in reply.blocks if b.kind != "thinking" and (b.kind, b.index) not in known]


def tokens(read: int, written: int, cache_read: int = 0, cache_written: int = 0) -> dict[str, int]:
    """The frameworks count cached tokens among those read, and mods expect them apart."""
    return {
        "input_tokens": max(0, read - cache_read - cache_written),
        "output_tokens": written,
        "cache_read_input_tokens": cache_read,
        "cache_creation_input_tokens": cache_written,
    }


async def pulled(push: Callable[[Emit], Awaitable[object]]) -> AsyncGenerator[Chunk, None]:
    """Yield what `push(into)` gives to `into`. It has a task of its own, since a framework may
    read and close its stream from any task."""
    queue: asyncio.Queue[Chunk | None] = asyncio.Queue(1)

    async def run() -> None:
        try:
            await push(queue.put)
        finally:
            if not closed:
                await queue.put(None)

    closed, task = False, asyncio.create_task(run())
    try:
        while (chunk := await queue.get()) is not None:
            yield chunk
        await task
    finally:
        closed = True
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


_STOP_REASONS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "max_tokens"),
    **dict.fromkeys(("content_filter", "refusal"), "refusal"),
    "stop_sequence": "stop_sequence",
    "pause_turn": "pause_turn",
}
