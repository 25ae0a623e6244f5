"""A response's output and stream events as the chunks that mods know, and its output back."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses as api

from modhost.integrations._steps import Parts, tokens
from modhost.turns import Block, Reply

_READ = ("message", "reasoning", "function_call")
# The names that stream events have for the texts of a response.
_KINDS = {
    "output_text": "text",
    "refusal": "text",
    "reasoning_summary_text": "thinking",
    "reasoning_text": "thinking",
}
_COPIES = (*_KINDS, "content_part", "reasoning_summary_part", "function_call_arguments")


def usage_of(usage: Any) -> dict[str, int] | None:
    if usage is None:
        return None
    cached = getattr(usage.input_tokens_details, "cached_tokens", 0) or 0
    return tokens(usage.input_tokens, usage.output_tokens, cached)


def text_of(output: Sequence[Any]) -> str:
    return "".join(getattr(p, field) for kind, _, p, field in _texts(output) if kind == "text")


async def emit_rest(parts: Parts, output: Sequence[Any]) -> None:
    for kind, key, piece, field in _texts(output):
        await parts.whole(kind, key, getattr(piece, field))
    for item in output:
        if item.type == "function_call":
            await parts.whole("tool", item.call_id, item.arguments, (item.call_id, item.name))


def rebuilt(output: Sequence[Any], parts: Parts, reply: Reply) -> list[Any]:
    """The output with the mods' edits. What they left alone is as the provider sent it."""
    items = [item.model_copy(deep=True) if item.type in _READ else item for item in output]
    for kind, key, piece, field in _texts(items):
        if (text := parts.text(reply, kind, key)) != getattr(piece, field):
            setattr(piece, field, text)
            if piece.type == "output_text":  # These quote the old text.
                piece.annotations, piece.logprobs = [], []
    kept = []
    for item, original in zip(items, output, strict=True):
        if item.type == "reasoning" and item != original:
            _drop_signed_thinking(item)
        if item.type == "function_call":
            if (call := parts.edited(reply, "tool", item.call_id)) is None:
                continue
            item.call_id, item.name, item.arguments = call.id, call.name, call.text
        kept.append(item)
    for item in map(item_for, parts.added(reply)):
        messages = [each for each in kept if each.type == item.type == "message"]
        if messages:  # The run's output is the text of the last message alone.
            messages[-1].content = [*(messages[-1].content or ()), *item.content]
        else:
            kept.append(item)
    return kept


def _drop_signed_thinking(item: Any) -> None:
    """The SDK keeps a copy of Claude's thinking to send back, and Claude takes none that is
    altered. So only the summary stays."""
    if (getattr(item, "provider_data", None) or {}).pop("thinking_blocks", None):
        item.content = item.encrypted_content = None


class Reader:
    """Emits a stream's events as chunks. Its texts are numbered as `_texts` will number them."""

    def __init__(self, parts: Parts) -> None:
        self.last: Any = None  # The event that holds the whole response.
        self.firsts: dict[Hashable, Any] = {}  # By a part's key, the event with which it began.
        self._parts = parts
        self._numbers: dict[str, dict[Hashable, int]] = {name: {} for name in _KINDS}
        self._calls: dict[int, str] = {}
        self._done: list[Any] = []

    @property
    def output(self) -> list[Any]:
        return (self.last and self.last.response.output) or self._done

    async def read(self, event: Any) -> None:
        name, _, stage = event.type.removeprefix("response.").partition(".")
        if name in ("completed", "incomplete", "failed"):
            self.last = event
        elif name in _KINDS and stage == "delta" and event.delta:
            within = getattr(event, "content_index", None), getattr(event, "summary_index", None)
            numbers = self._numbers[name]
            number = numbers.setdefault((event.output_index, within), len(numbers))
            self.firsts.setdefault((name, number), event)
            await self._parts.more(_KINDS[name], (name, number), event.delta)
        elif name == "function_call_arguments" and stage == "delta":
            if event.output_index in self._calls:
                await self._parts.more("tool", self._calls[event.output_index], event.delta)
        elif name == "output_item" and stage == "done":
            self._done.append(event.item)
        elif name == "output_item" and (item := event.item).type == "function_call":
            self._calls[event.output_index] = item.call_id
            self.firsts[item.call_id] = event
            await self._parts.more("tool", item.call_id, "", (item.call_id, item.name))
        elif name == "output_item" and event.item.type in _READ:
            await self._parts.pass_on(event.model_copy(update={"item": emptied(event.item)}))
        elif name not in _COPIES:
            await self._parts.pass_on(event)


def emptied(item: Any) -> Any:
    """An item as it begins, with nothing that mods may change. It shares no list with `item`,
    which the SDK goes on to fill."""
    empty = {"content": [], "summary": [], "arguments": ""}
    held = {name: empty[name] for name in empty if getattr(item, name, None) is not None}
    return item.model_copy(update=held, deep=True)


def _texts(output: Sequence[Any]) -> Iterator[tuple[str, Hashable, Any, str]]:
    """Each text of the output: its kind, its key, and the object and field that hold it."""
    seen: Counter[str] = Counter()
    for item in output:
        if item.type not in ("message", "reasoning"):
            continue
        for piece in (*(getattr(item, "summary", None) or ()), *(item.content or ())):
            name = "reasoning_summary_text" if piece.type == "summary_text" else piece.type
            field = "refusal" if name == "refusal" else "text"
            if name in _KINDS and getattr(piece, field):
                yield _KINDS[name], (name, seen[name]), piece, field
                seen[name] += 1


def item_for(block: Block) -> Any:
    if block.kind == "thinking":
        return api.ResponseReasoningItem(type="reasoning", id=FAKE_RESPONSES_ID, summary=[])
    if block.kind == "tool":
        return api.ResponseFunctionToolCall(
            type="function_call", call_id=block.id, name=block.name, arguments=block.text
        )
    text = api.ResponseOutputText(type="output_text", text=block.text, annotations=[])
    return api.ResponseOutputMessage(
        type="message", id=FAKE_RESPONSES_ID, role="assistant", status="completed", content=[text]
    )
