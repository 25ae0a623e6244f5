"""Puts a model's reply together from the chunks of `turn.step`."""

import json
from dataclasses import dataclass, field
from typing import Any

from modhost._base.errors import HookFailed

Chunk = dict[str, Any]

_BLOCK_WEIGHT = 4096
_REASON_CHARACTERS = 256


@dataclass(slots=True)
class Block:
    """`kind` is text, thinking or tool. A tool call's `text` is its input, as JSON."""

    kind: str
    index: int
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def json(self) -> bytes:
        return self.text.encode(errors="replace")

    @property
    def input(self) -> dict[str, Any] | None:
        """A tool call's arguments, or None if they are not a JSON object."""
        try:
            value = json.loads(self.text or "{}")
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


class Reply:
    """What left the outermost hook. `usage` is as the model reported it."""

    def __init__(self) -> None:
        self.stop_reason: str | None = None
        self.usage: dict[str, Any] | None = None
        self.size = 0  # Its characters, and more for each chunk and block.
        self._blocks: dict[tuple[str, int], Block] = {}

    @property
    def blocks(self) -> list[Block]:
        return sorted(self._blocks.values(), key=lambda block: block.index)

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if block.kind == "text")

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.blocks if block.kind == "tool"]

    def block(self, kind: str, index: int) -> Block | None:
        return self._blocks.get((kind, index))

    def add(self, chunk: Chunk) -> bool:
        """False for a chunk that adds nothing, and so is not to be shown."""
        self.size += 16
        kind, index = chunk.get("kind"), chunk.get("index", 0)
        if kind == "stop":
            reason, self.usage = chunk.get("stopReason"), chunk.get("usage")
            self.stop_reason = reason[:_REASON_CHARACTERS] if isinstance(reason, str) else None
        if kind in ("stop", "engine"):
            return True
        if kind not in ("text", "thinking", "tool", "input"):
            return False
        fields = ("id", "name") if kind == "tool" else ("json",) if kind == "input" else ("text",)
        if type(index) is not int or not all(type(chunk.get(name)) is str for name in fields):
            wanted = " and ".join(fields)
            raise HookFailed(
                f"a {kind} chunk of turn.step needs a whole index, and {wanted} as text"
            )
        chunk["index"] = index
        block = self._blocks.get(("tool" if kind == "input" else kind, index))
        if kind == "tool":
            self.size += _BLOCK_WEIGHT + len(chunk["id"]) + len(chunk["name"])
            self._blocks.setdefault((kind, index), Block(kind, index, chunk["id"], chunk["name"]))
            return block is None
        if block is None:
            if kind == "input":  # A mod cancels a call by dropping its `tool` chunk.
                return False
            block = self._blocks[kind, index] = Block(kind, index)
            self.size += _BLOCK_WEIGHT
        block.pieces.append(piece := chunk[fields[0]])
        self.size += len(piece)
        return True

    def reword(self, texts: list[str]) -> None:
        """Give the text blocks new texts, which need not be as many."""
        blocks = [block for block in self.blocks if block.kind == "text" and block.text]
        if len(texts) != len(blocks):
            blocks = blocks or [self._blocks.setdefault(("text", -1), Block("text", -1))]
            texts = ["\n".join(texts), *[""] * (len(blocks) - 1)]
        for block, text in zip(blocks, texts, strict=True):
            block.pieces = [text]
