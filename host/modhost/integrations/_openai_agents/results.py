"""The tool results among the SDK's input items, which the embedder may have written itself."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from modhost.integrations._openai_agents.items import block_of, parts_of
from modhost.turns import Turn

_RESULTS = ("function_call_output", "custom_tool_call_output")
_CALLS = ("function_call", "custom_tool_call")
_AFTER_A_REPLY = ("tool_call_output_item", "handoff_output_item", "tool_approval_item")


def is_result(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _RESULTS


class Results:
    """One run's. A run that is `resumed` answers calls that it has not seen the model make."""

    def __init__(self, turn: Turn, resumed: bool) -> None:
        self._turn = turn
        self._resumed = resumed
        self._settled: set[str] = set()  # The calls that need no more `tool.call`.
        self._passed: set[str] = set()  # Those whose results the SDK has yet to put in its form.

    def expect(self, reply: Iterable[Any]) -> None:
        """The SDK answers these calls, in its own words if no tool runs."""
        self._settled.update(item.call_id for item in reply if item.type in _CALLS)

    def passed(self, id: str) -> None:
        self._passed.add(id)

    async def reviewed(self, items: Any, memory: Any = None) -> Any:
        """A text or a list of items, with each result as a model may get it. The calls may be in
        `memory`, the run's `session=`."""
        if isinstance(items, str) or not (any(map(is_result, items)) and self._turn.hears_results):
            return items
        read = len(items) - len(list(takewhile(_is_given, reversed(items))))
        calls = _calls(items[:read])
        unread = {item["call_id"] for item in items[read:] if is_result(item)}
        settled = unread if self._resumed else unread & self._settled
        if memory is not None and unread - calls.keys():
            calls = _calls(await memory.get_items()) | calls
        final = list(items)
        for place, item in enumerate(items):
            if not is_result(item):
                continue
            if place >= read and item["call_id"] in self._passed:
                self._passed.remove(item["call_id"])
                self._note(item)
            else:
                old = place < read or item["call_id"] in settled
                final[place] = await self._judged(item, calls, old)
        self._settled |= unread  # An input filter may yet shorten them.
        return final

    def end(self, made: Sequence[Any]) -> None:
        """A run that stops at a tool leaves results that the next must know as passed."""
        for item in takewhile(lambda item: item.type in _AFTER_A_REPLY, reversed(made)):
            if is_result(item.raw_item):
                self._note(item.raw_item)

    def _note(self, item: Any) -> None:
        self._turn.note_result(item["call_id"], parts_of(item["output"]))

    async def _judged(self, item: Any, calls: Mapping[str, Any], old: bool) -> Any:
        id, said = item["call_id"], parts_of(item["output"])
        call = None if old or id not in calls else (calls[id]["name"], _arguments(calls[id]))
        parts, _ = await self._turn.review_result(id, said, call=call, old=old)
        if parts == said:
            return item
        texts = all(isinstance(part, str) for part in parts)
        return item | {"output": "\n\n".join(parts) if texts else list(map(block_of, parts))}


def _is_given(item: Any) -> bool:
    """Whether it is not a model's."""
    kind = _fields(item).get("type") or ""
    return _fields(item).get("role") != "assistant" and not kind.endswith("_call")


def _fields(item: Any) -> Mapping[str, Any]:
    return item if isinstance(item, dict) else getattr(item, "__dict__", {})


def _calls(items: Iterable[Any]) -> dict[str, Mapping[str, Any]]:
    return {item["call_id"]: item for item in map(_fields, items) if item.get("type") in _CALLS}


def _arguments(call: Mapping[str, Any]) -> dict[str, Any]:
    if call["type"] == "custom_tool_call":
        return {"input": call["input"]}
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call["arguments"]), dict):
            return arguments
    return {}
