"""`hold_back`: rewrite a model's streamed text, wherever its chunks happen to be cut."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from typing import Any

_Chunk = Mapping[str, Any]
_SPACES = " \t\r\n"


async def hold_back(
    chunks: AsyncIterable[_Chunk], rewrite: Callable[[str], str], size: int = 100
) -> AsyncIterator[_Chunk]:
    """The chunks of `turn.step`, with their text and thinking passed through `rewrite`.

    The last `size` characters, and the word that they begin in, wait until more has come. So make
    `size` as long as `rewrite` needs to recognise the start of a secret. It is called often, on
    overlapping stretches, and must have no effects.
    """
    block: _Chunk = {}
    held, due = "", 0
    async for chunk in chunks:
        kind = chunk.get("kind")
        prose = kind in ("text", "thinking")
        if prose and not chunk["text"]:  # It is no sign that the block in hand has ended.
            continue
        another = prose and (kind, chunk.get("index")) != (block.get("kind"), block.get("index"))
        if another or kind in ("tool", "stop"):
            if held:
                yield {**block, "text": rewrite(held)}
            held, due = "", size
        if not prose:
            yield chunk
            continue
        block = chunk
        held += chunk["text"]
        if len(held) > due:
            head = held[: _cut(held, len(held) - size)]
            shown, rest = rewrite(head) if head else "", held[len(head) :]
            # A match that spans the cut shows in that the halves come out unlike the whole.
            if head and shown + rewrite(rest) == rewrite(held):
                held = rest
                yield {**block, "text": shown}
            due = len(held) + max(size, len(held)) // 4
    if held:
        yield {**block, "text": rewrite(held)}


def _cut(text: str, most: int) -> int:
    """After a space, or in a script that needs none."""
    while most > 0 and text[most - 1] not in _SPACES and text[most - 1] < "\u0e00":
        most -= 1
    return max(most, 0)
