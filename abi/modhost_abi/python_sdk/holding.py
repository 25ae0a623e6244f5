"""`hold_back`: rewrite a model's streamed text, wherever its chunks happen to be cut."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping
from typing import Any

_Chunk = Mapping[str, Any]
_Test = Callable[[str], bool]
_SPACES = " \t\r\n"
_SEAM = 4  # The characters on each side by which the place where two blocks meet is known.
_JOINED_CHARS = 4096
_RESCANS = 4  # The characters of passed thinking that may be looked at again for each that comes.


async def hold_back(
    chunks: AsyncIterable[_Chunk],
    rewrite: Callable[[str], str],
    size: int = 100,
    finished: _Test | None = None,
) -> AsyncIterator[_Chunk]:
    """The chunks of `turn.step`, with text, thinking and structured output put through `rewrite`.

    The last `size` characters, and the word that they begin in, wait until more has come. So make
    `size` as long as `rewrite` needs to recognise the start of a secret. It is called often, on
    overlapping stretches, and must have no effects.

    An answer cannot wait for more thinking, so it overtakes the end of a thought, unless `finished`
    says of that end that no match can go on from it.
    """
    waiting = _Waiting(rewrite, size, finished)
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

    def __init__(self, rewrite: Callable[[str], str], size: int, finished: _Test | None) -> None:
        self._rewrite, self._size, self._finished = rewrite, size, finished
        self._blocks: dict[tuple[object, object], _Block] = {}
        self._queue: deque[_Block | _Chunk] = deque()
        self._passed: list[_Block] = []  # Thinking that may go on, though it holds nothing up.
        self._came = {"text": 0, "thinking": 0, "input": 0}  # In characters.
        self._since_thinking = 0
        self._allowance = 0  # Taking up thinking spends it, so a long match costs linear time.
        self._is_resting = False  # It is overspent, so new thinking joins `_passed` unread.

    def take(self, chunk: _Chunk) -> bool:
        """False for a chunk that need not wait."""
        kind, queue = chunk.get("kind"), self._queue
        if field := "text" if kind in ("text", "thinking") else chunk.get("isAnswer") and "json":
            if chunk[field]:
                self._add(chunk, field)
            return True
        if len(queue) < 2 and kind not in ("tool", "input", "stop"):
            return False
        self._since_thinking += len(chunk.get("json", ""))
        if kind == "input" and queue and (joined := _joined(queue[-1], chunk)):
            queue[-1] = joined
        else:
            queue.append(chunk)
        return True

    def _add(self, chunk: _Chunk, field: str) -> None:
        kind, size = chunk["kind"], len(chunk[field])
        if kind == "thinking":
            self._allowance += _RESCANS * (self._since_thinking + size)
            self._is_resting = self._allowance < 0 and bool(self._passed)
            if not self._is_resting:
                self._take_up_thinking()
        self._since_thinking = 0 if kind == "thinking" else self._since_thinking + size
        if (block := self._blocks.get(key := (kind, chunk.get("index")))) is None:
            block = self._blocks[key] = _Block(kind, field, self._rewrite, self._size)
        if not block.is_waiting:
            block.is_waiting = True
            self._queue.append(block)
        if field == "text":  # Structured output goes on in no other block, so it awaits the end.
            self._came[kind] += size
        block.add(chunk, self._came[kind])

    def _take_up_thinking(self) -> None:
        for block in reversed(self._passed):
            self._allowance -= len(block.held)
            self._queue.appendleft(block)
        self._passed, self._is_resting = [], False

    def ready(self, ended: bool) -> Iterator[_Chunk]:
        if ended:
            self._take_up_thinking()
        while self._queue:
            if not isinstance(first := self._queue[0], _Block):
                yield first
            elif first.kind == "thinking" and self._is_resting:
                self._passed.append(first)
            elif self._is_over(first, ended):
                if first.kind == "thinking" and first.held and self._passed:
                    self._passed.append(first)  # It may not overtake an earlier thought.
                else:
                    first.is_waiting = False
                    yield from first.release()
            elif first.kind == "thinking" and self._since_thinking >= self._size:
                yield from self._pass(first)
            else:
                yield from first.show_start()
                return
            self._queue.popleft()

    def _is_over(self, first: "_Block", ended: bool) -> bool:
        """A match may go on in the next block of its kind, whatever comes between them."""
        while first.held:
            if not ended and self._came[first.kind] - first.grew_at < first.wanted():
                return False
            if not first.take_match_from(self._later(first)):
                break
        return True

    def _later(self, first: "_Block") -> "list[_Block]":
        later, wanted = [], first.wanted()
        for each in () if first.kind == "input" else self._queue:
            if isinstance(each, _Block) and each.may_continue(first):
                later.append(each)
                if (wanted := wanted - len(each.held)) <= 0:
                    break
        return later

    def _pass(self, thought: "_Block") -> Iterator[_Chunk]:
        """Let what follows a thought be shown."""
        thought.take_match_from(self._later(thought))
        thoughts = [*self._passed, thought]
        # Only `True` counts, since an async function's coroutine would pass for a yes.
        if self._finished and self._finished("".join(each.held for each in thoughts)) is True:
            for each in thoughts:
                each.is_waiting = each is thought
                yield from each.release()
            self._passed = []
        self._passed.append(thought)


def _joined(earlier: "_Block | _Chunk", later: _Chunk) -> _Chunk | None:
    """Two pieces of a call's arguments as one, since thousands may wait behind a text."""
    if isinstance(earlier, _Block) or any(
        earlier.get(k) != later.get(k) for k in ("kind", "index")
    ):
        return None
    json = earlier["json"] + later["json"]
    return {**later, "json": json} if len(json) < _JOINED_CHARS else None


class _Block:
    def __init__(self, kind: str, field: str, rewrite: Callable[[str], str], size: int) -> None:
        self.kind = kind
        self.held = ""
        self.grew_at = 0  # How many characters of its kind had come by then.
        self.is_waiting = False  # In the queue, or passed.
        self._field, self._rewrite, self._size = field, rewrite, size
        self._chunk: _Chunk = {}
        self._due = size
        self._begun = False  # Whether any of it has been shown.
        self._released = ""  # What has been shown for the start of `held`.

    def add(self, chunk: _Chunk, count: int) -> None:
        self._chunk, self.grew_at = chunk, count
        self.held += chunk[self._field]

    def wanted(self) -> int:
        """How many later characters show whether a match goes on from its end."""
        return max(self._size, len(self.held) // 4)  # So a long match costs linear time.

    def may_continue(self, other: "_Block") -> bool:
        return self.kind == other.kind and self is not other and not self._begun and bool(self.held)

    def take_match_from(self, later: "list[_Block]") -> bool:
        """If a match may span the seam, the text of `later` moves here. Other blocks stay apart,
        since to join them could undo a match, such as one that must end a word."""
        after = "".join(each.held for each in later)
        if not (after and self._may_match_with(after)):
            return False
        self.held += after
        for each in later:
            each.held, self.grew_at = "", max(self.grew_at, each.grew_at)
        return True

    def _may_match_with(self, after: str) -> bool:
        held, rewrite = self.held, self._rewrite
        whole, left, right = rewrite(joined := held + after), rewrite(held), rewrite(after)
        if whole == left + right:  # A long word, such as a JWT, may match only once it has ended.
            return len(after) >= self.wanted() and not _cut(held[-1] + after, len(after) + 1)
        if whole.count(seam := held[-_SEAM:] + after[:_SEAM]) < joined.count(seam):
            return True
        # A match may leave the seam as it is, in a name such as "password=" before what it hides.
        return rewrite(left + right) != rewrite(left) + rewrite(right)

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
