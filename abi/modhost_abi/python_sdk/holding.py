"""`hold_back`: rewrite a model's streamed text, wherever its chunks happen to be cut."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping
from typing import Any

_Chunk = Mapping[str, Any]
_SPACES = " \t\r\n"
_SEAM = 4  # The characters on each side by which the place where two blocks meet is known.


async def hold_back(
    chunks: AsyncIterable[_Chunk], rewrite: Callable[[str], str], size: int = 100
) -> AsyncIterator[_Chunk]:
    """The chunks of `turn.step`, with text, thinking and structured output put through `rewrite`.

    The last `size` characters, and the word that they begin in, wait until more has come. So make
    `size` as long as `rewrite` needs to recognise the start of a secret. It is called often, on
    overlapping stretches, and must have no effects.
    """
    waiting = _Waiting(rewrite, size)
    async for chunk in chunks:
        if not waiting.take(chunk):
            yield chunk
            continue
        for shown in waiting.ready(ended=chunk.get("kind") == "stop"):
            yield shown
    for shown in waiting.ready(ended=True):
        yield shown


class _Waiting:
    """The blocks and the other chunks that have yet to be shown, in their order."""

    def __init__(self, rewrite: Callable[[str], str], size: int) -> None:
        self._rewrite, self._size = rewrite, size
        self._blocks: dict[tuple[object, object], _Block] = {}
        self._queue: deque[_Block | _Chunk] = deque()
        self._count = 0  # The characters that have come.

    def take(self, chunk: _Chunk) -> bool:
        """False for a chunk that need not wait."""
        kind = chunk.get("kind")
        if field := "text" if kind in ("text", "thinking") else chunk.get("isAnswer") and "json":
            if chunk[field]:
                if (block := self._blocks.get(key := (kind, chunk.get("index")))) is None:
                    block = self._blocks[key] = _Block(field, self._rewrite, self._size)
                if not block.is_queued:
                    self._queue.append(block)
                self._count += len(chunk[field])
                block.add(chunk, self._count)
            return True
        if len(self._queue) < 2 and kind not in ("tool", "input", "stop"):
            return False
        self._count += len(chunk.get("json", ""))
        self._queue.append(chunk)
        return True

    def ready(self, ended: bool) -> Iterator[_Chunk]:
        while self._queue:
            if not isinstance(first := self._queue[0], _Block):
                yield first
            elif self._is_over(first, ended):
                yield from first.release()
            else:
                yield from first.show_start()
                return
            self._queue.popleft()

    def _is_over(self, first: "_Block", ended: bool) -> bool:
        """A block may go on after another, and a match may go on in the next of its kind."""
        while first.held:
            wanted = max(self._size, len(first.held) // 4)  # So a long match costs linear time.
            if not ended and self._count - first.grew_at < wanted:
                return False
            later, found = [], 0
            for each in self._queue:
                if isinstance(each, _Block) and each.may_continue(first):
                    later.append(each)
                    if (found := found + len(each.held)) >= wanted:
                        break
            else:
                if not ended and any(self._count - each.grew_at < self._size for each in later):
                    return False
            if not first.take_match_from(later):
                break
        return True


class _Block:
    def __init__(self, field: str, rewrite: Callable[[str], str], size: int) -> None:
        self.held = ""
        self.grew_at = 0  # How many characters of the reply had come by then.
        self.is_queued = False
        self._field, self._rewrite, self._size = field, rewrite, size
        self._chunk: _Chunk = {}
        self._due = size
        self._begun = False  # Whether any of it has been shown.
        self._released = ""  # What has been shown for the start of `held`.

    def add(self, chunk: _Chunk, count: int) -> None:
        self._chunk, self.grew_at, self.is_queued = chunk, count, True
        self.held += chunk[self._field]

    def may_continue(self, other: "_Block") -> bool:
        alike = self._field == "text" and self._chunk["kind"] == other._chunk["kind"]
        return alike and self is not other and not self._begun and bool(self.held)

    def take_match_from(self, later: "list[_Block]") -> bool:
        """If a match spans the seam, the text of `later` moves here. Other blocks stay apart, since
        to join them could undo a match, such as one that must end a word."""
        held, rewrite = self.held, self._rewrite
        if not (after := "".join(each.held for each in later)):
            return False
        whole, seam = rewrite(joined := held + after), held[-_SEAM:] + after[:_SEAM]
        if whole.count(seam) >= joined.count(seam) or whole == rewrite(held) + rewrite(after):
            return False
        self.held = joined
        for each in later:
            each.held, self.grew_at = "", max(self.grew_at, each.grew_at)
        return True

    def show_start(self) -> Iterator[_Chunk]:
        held, rewrite = self.held, self._rewrite
        if len(held) > self._due:
            head = held[: _cut(held, len(held) - self._size)]
            text, rest = rewrite(head) if head else "", held[len(head) :]
            # A match that spans the cut shows in that the halves come out unlike the whole.
            if head and text + rewrite(rest) == rewrite(held):
                self.held = held = rest
                yield from self._unseen(text)
            self._due = len(held) + max(self._size, len(held)) // 4

    def release(self) -> Iterator[_Chunk]:
        """The text is kept, since the block may go on later with the rest of a match."""
        self.is_queued = False
        if self.held:
            yield from self._unseen(text := self._rewrite(self.held))
            self._released = text

    def _unseen(self, text: str) -> Iterator[_Chunk]:
        same, most = 0, min(len(text), len(self._released))
        while same < most and text[same] == self._released[same]:
            same += 1
        self._released = self._released[same:] if same == len(text) else ""
        self._begun = True
        if same < len(text):
            yield {**self._chunk, self._field: text[same:]}


def _cut(text: str, most: int) -> int:
    """After a space, or in a script that needs none."""
    while most > 0 and text[most - 1] not in _SPACES and text[most - 1] < "\u0e00":
        most -= 1
    return max(most, 0)
