"""`hold_back`: rewrite a model's streamed text, wherever its chunks happen to be cut."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from typing import Any

_Chunk = Mapping[str, Any]
_SPACES = " \t\r\n"


async def hold_back(
    chunks: AsyncIterable[_Chunk], rewrite: Callable[[str], str], size: int = 100
) -> AsyncIterator[_Chunk]:
    """The chunks of `turn.step`, with text, thinking and structured output put through `rewrite`.

    The last `size` characters, and the word that they begin in, wait until more has come. So make
    `size` as long as `rewrite` needs to recognise the start of a secret. It is called often, on
    overlapping stretches, and must have no effects.
    """
    blocks: dict[tuple[object, object], _Block] = {}
    latest = None
    async for chunk in chunks:
        kind, block = chunk.get("kind"), None
        if field := "text" if kind in ("text", "thinking") else chunk.get("isAnswer") and "json":
            if not chunk[field]:  # It is no sign that the latest block has ended.
                continue
            if (block := blocks.get(key := (kind, chunk.get("index")))) is None:
                block = blocks[key] = _Block(field, rewrite, size)
        if latest is not block and (block or kind in ("tool", "stop")):
            if latest and (rest := latest.release()):
                yield rest
            latest = block
        if shown := block.add(chunk) if block else chunk:
            yield shown
    if latest and (rest := latest.release()):
        yield rest


class _Block:
    def __init__(self, field: str, rewrite: Callable[[str], str], size: int) -> None:
        self._field, self._rewrite, self._size = field, rewrite, size
        self._chunk: _Chunk = {}
        self._held, self._due = "", size
        self._released = ""  # What has been shown for the start of `_held`.

    def add(self, chunk: _Chunk) -> _Chunk | None:
        self._chunk, rewrite, shown = chunk, self._rewrite, None
        self._held = held = self._held + chunk[self._field]
        if len(held) > self._due:
            head = held[: _cut(held, len(held) - self._size)]
            text, rest = rewrite(head) if head else "", held[len(head) :]
            # A match that spans the cut shows in that the halves come out unlike the whole.
            if head and text + rewrite(rest) == rewrite(held):
                self._held = held = rest
                shown = self._unseen(text)
            self._due = len(held) + max(self._size, len(held)) // 4
        return shown

    def release(self) -> _Chunk | None:
        """The text is kept, since the block may go on later with the rest of a match."""
        shown = self._unseen(text := self._rewrite(self._held))
        self._released = text
        return shown

    def _unseen(self, text: str) -> _Chunk | None:
        same, most = 0, min(len(text), len(self._released))
        while same < most and text[same] == self._released[same]:
            same += 1
        self._released = self._released[same:] if same == len(text) else ""
        return {**self._chunk, self._field: text[same:]} if same < len(text) else None


def _cut(text: str, most: int) -> int:
    """After a space, or in a script that needs none."""
    while most > 0 and text[most - 1] not in _SPACES and text[most - 1] < "\u0e00":
        most -= 1
    return max(most, 0)
