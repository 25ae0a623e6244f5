"""Finds the text and the thinking in a model's message, wherever its provider puts them."""

from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk

_THINKING = ("thinking", "reasoning", "reasoning_content")
_WITHIN_THINKING = (*_THINKING, "summary", "content", "text")
# These vouch for the text beside them, or quote it.
_PROOFS = ("signature", "citations", "annotations", "extras", "logprobs")


@dataclass
class Text:
    """`holder[field]`. The pieces of a streamed text have the same kind and key."""

    kind: str
    key: Hashable
    holder: dict[str, Any]
    field: str
    block: dict[str, Any]  # The outermost one that it is in.

    @property
    def value(self) -> str:
        value: str = self.holder[self.field]
        return value


class Prose:
    """A message's `content`, and the `additional_kwargs` that hold text, all as blocks."""

    def __init__(self, message: AIMessage) -> None:
        self._streamed = isinstance(message, AIMessageChunk)
        self._cut_short = isinstance(message, AIMessageChunk) and not message.chunk_position
        content = [message.content] if isinstance(message.content, str) else message.content
        self.blocks: list[dict[str, Any]] = [
            {"type": "text", "text": block, "index": "content"} if isinstance(block, str) else block
            for block in content
            if block
        ]
        self.asides: list[dict[str, Any]] = [
            {"type": name, name: value, "index": name}
            for name, value in message.additional_kwargs.items()
            if name in _THINKING or name == "refusal"
        ]

    def texts(self) -> Iterator[Text]:
        for key, block in (*self._keyed(self.asides), *self._keyed(self.blocks)):
            name = block.get("type")
            if name in _THINKING:
                yield from self._thinking(block, key, block)
            elif name in ("text", "refusal") and isinstance(block.get(name), str):
                yield Text("text", key, block, name, block)

    def edit(self, said: Callable[[str, Hashable], str]) -> set[str]:
        """Give each text the value `said(kind, key)`, and return the kinds that have changed."""
        self.blocks, self.asides = deepcopy((self.blocks, self.asides))
        texts: dict[tuple[str, Hashable], list[Text]] = {}
        for text in self.texts():
            texts.setdefault((text.kind, text.key), []).append(text)
        changed, dropped = set(), set()
        unfinished = self.blocks[-1] if self._cut_short and self.blocks else None
        for (kind, key), pieces in texts.items():
            new = said(kind, key)
            edited = new != "".join(piece.value for piece in pieces)
            # A provider that signs thinking takes none back that is altered or not yet signed.
            if kind == "thinking":
                signed = any(_is_signed(piece.block) for piece in pieces)
                if (signed and edited) or (not signed and pieces[-1].block is unfinished):
                    dropped |= {id(piece.block) for piece in pieces}
                    changed.add(kind)
            for piece in pieces if edited else ():
                piece.holder[piece.field], new = new, ""
                changed.add(kind)
                for name in _PROOFS:
                    piece.holder.pop(name, None)
        self.blocks = [b for b in self.blocks if id(b) not in dropped and b.get("text") != ""]
        self.asides = [aside for aside in self.asides if id(aside) not in dropped]
        return changed

    def kwargs(self, original: dict[str, Any]) -> dict[str, Any]:
        """`original`, the message's `additional_kwargs`, with its texts as they now are."""
        rest = {name: original[name] for name in original if name not in (*_THINKING, "refusal")}
        return rest | {aside["type"]: aside[aside["type"]] for aside in self.asides}

    def _keyed(self, blocks: list[Any]) -> Iterator[tuple[Hashable, dict[str, Any]]]:
        """A place in one chunk is not the place in their sum, so it names nothing in a stream."""
        for place, block in enumerate(blocks):
            if isinstance(block, dict):
                yield block.get("index", None if self._streamed else place), block

    def _thinking(self, holder: Any, key: Hashable, block: dict[str, Any]) -> Iterator[Text]:
        if isinstance(holder, list):
            for index, each in self._keyed(holder):
                yield from self._thinking(each, (key, index), block)
        elif isinstance(holder, dict):
            for field in _WITHIN_THINKING:
                if isinstance(inner := holder.get(field), str):
                    yield Text("thinking", (key, field), holder, field, block)
                elif inner:
                    yield from self._thinking(inner, (key, field), block)


def thinking_in(value: Any) -> str:
    """All the thinking in a provider's own form of it."""
    if isinstance(value, dict):
        return thinking_in([value.get(field) for field in _WITHIN_THINKING])
    if isinstance(value, list):
        return "".join(map(thinking_in, value))
    return value if isinstance(value, str) else ""


def _is_signed(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value.get("signature")) or any(map(_is_signed, value.values()))
    return isinstance(value, list) and any(map(_is_signed, value))
