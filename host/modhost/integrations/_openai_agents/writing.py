"""Makes a stream's events from the chunks that mods let through.

A client finds an item by its id or its place, so each keeps the provider's id, and has one place
from its first event to its last. Places count up as items appear, since mods add and drop some.
"""

from collections.abc import Hashable, Iterator, Mapping
from itertools import count
from typing import Any

from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses as api

from modhost.integrations._openai_agents.replies import emptied, item_for
from modhost.integrations._steps import Chunk, Parts
from modhost.turns import Block

# For each name that events have for a text: the events around it, its part, and that part's field.
_TEXTS = {
    "output_text": ("content_part", "output_text", "text"),
    "refusal": ("content_part", "refusal", "refusal"),
    "reasoning_text": ("content_part", "reasoning_text", "text"),
    "reasoning_summary_text": ("reasoning_summary_part", "summary_text", "text"),
}
_NAMES = {part: name for name, (_, part, _) in _TEXTS.items()}
_USUAL = {"text": "output_text", "thinking": "reasoning_summary_text"}


class Writer:
    def __init__(self, parts: Parts) -> None:
        self.firsts: Mapping[Hashable, Any] = {}  # The reader's.
        self._parts = parts
        self._places: dict[Hashable, int] = {}  # By the provider's place, or by a mod's block.
        self._open: dict[int, Any] = {}  # By place, the items that have been added.
        self._blocks: dict[tuple[str, int], tuple[str, dict[str, Any]]] = {}
        self._numbers = count()

    def events(self, chunk: Chunk) -> Iterator[Any]:
        kind = "tool" if chunk["kind"] == "input" else chunk["kind"]
        if kind == "engine" and (event := self._parts.passed(chunk)) is not None:
            yield self._passed(event)
        if kind in ("engine", "stop"):
            return
        if (key := (kind, chunk["index"])) not in self._blocks:
            yield from self._begin(Block(*key, chunk.get("id", ""), chunk.get("name", "")))
        if chunk["kind"] != "tool":
            name, at = self._blocks[key]
            yield self._event(
                f"{name}.delta", delta=chunk["json" if kind == "tool" else "text"], **at
            )

    def ending(self, last: Any, output: list[Any], model: str) -> Iterator[Any]:
        """`last` is None if the model was not asked, or not read to its end."""
        for item in output:
            yield from self._end(item)
        for item in [each for each in self._open.values() if each.type == "message"]:
            yield from self._end(emptied(item))  # Its text has joined a later message.
        if last is None:
            response = api.Response.model_construct(id=FAKE_RESPONSES_ID, model=model, usage=None)
            last = self._event("completed", response=response)
        response = last.response.model_copy(update={"output": output})
        yield last.model_copy(update={"response": response, "sequence_number": next(self._numbers)})

    def _passed(self, event: Any) -> Any:
        update = {"sequence_number": next(self._numbers)}
        if hasattr(event, "output_index"):
            update["output_index"] = place = self._place(event.output_index)
            if event.type == "response.output_item.added":
                self._open[place] = event.item
        return event.model_copy(update=update)

    def _begin(self, block: Block) -> Iterator[Any]:
        key = (block.kind, block.index)
        first = self.firsts.get(source := self._parts.key_of(*key))
        messages = [place for place, item in self._open.items() if item.type == "message"]
        if block.kind == "text" and messages and not first:  # As `rebuilt` has it.
            place = messages[-1]
        elif (place := self._place(first.output_index if first else key)) not in self._open:
            item = emptied(item_for(block))
            if first:
                item.id = first.item.id if block.kind == "tool" else first.item_id
            yield self._added(place, item)
        at = self._at(place)
        if block.kind == "tool":
            self._blocks[key] = "function_call_arguments", at
            return
        name = source[0] if isinstance(source, tuple) else _USUAL[block.kind]
        around, part, field = _TEXTS[name]
        earlier = sum(each["output_index"] == place for _, each in self._blocks.values())
        at[_index(name)] = getattr(first, _index(name), earlier)
        self._blocks[key] = name, at
        empty: dict[str, Any] = {"type": part, field: ""}
        if part == "output_text":
            empty["annotations"] = []
        yield self._event(f"{around}.added", part=empty, **at)

    def _end(self, item: Any) -> Iterator[Any]:
        alike = [place for place, each in self._open.items() if each.type == item.type]
        same = [place for place in alike if _identity(self._open[place]) == _identity(item)]
        # A reply that a hook cut short has been made anew, without the provider's ids.
        if same or (alike and _identity(item) == FAKE_RESPONSES_ID):
            place = (same or alike)[0]
        else:
            yield self._added(place := self._place(object()), emptied(item))
        at = self._at(place)
        if item.type in ("message", "reasoning"):
            for pieces in (getattr(item, "summary", None), item.content):
                for index, piece in enumerate(pieces or ()):
                    if name := _NAMES.get(piece.type):
                        around, _, field = _TEXTS[name]
                        within = at | {_index(name): index}
                        yield self._event(f"{name}.done", **{field: getattr(piece, field)} | within)
                        yield self._event(f"{around}.done", part=piece, **within)
        elif item.type == "function_call":
            yield self._event(
                "function_call_arguments.done", arguments=item.arguments, name=item.name, **at
            )
        if id := getattr(self._open.pop(place), "id", None):
            item = item.model_copy(update={"id": id})
        yield self._event("output_item.done", output_index=place, item=item)

    def _place(self, key: Hashable) -> int:
        return self._places.setdefault(key, len(self._places))

    def _added(self, place: int, item: Any) -> Any:
        self._open[place] = item
        return self._event("output_item.added", output_index=place, item=item)

    def _at(self, place: int) -> dict[str, Any]:
        id = getattr(self._open[place], "id", None)
        return {"output_index": place, "item_id": id or FAKE_RESPONSES_ID}

    def _event(self, name: str, /, **fields: Any) -> Any:
        if name.startswith("output_text."):
            fields["logprobs"] = []
        words = name.replace("output_text", "text").replace(".", "_").title().replace("_", "")
        kind = getattr(api, f"Response{words}Event")
        # As lenient as the client is with a provider's own events.
        return kind.model_construct(
            type=f"response.{name}", sequence_number=next(self._numbers), **fields
        )


def _index(name: str) -> str:
    return "summary_index" if name == "reasoning_summary_text" else "content_index"


def _identity(item: Any) -> object:
    return getattr(item, "call_id", None) or getattr(item, "id", None)
