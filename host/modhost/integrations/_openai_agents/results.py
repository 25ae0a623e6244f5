"""The tool results among the SDK's input items, which the embedder may have written itself."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from modhost.integrations._openai_agents.result_items import (
    Call,
    call_named_by,
    calls_in,
    fields_of,
    id_of,
    is_result,
    parts_in,
    with_parts,
)
from modhost.turns import Turn

_AFTER_A_REPLY = ("tool_call_output_item", "handoff_output_item", "tool_approval_item")


class Results:
    """One run's."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._settled: set[str] = set()  # The calls that need no more `tool.call`.
        self._passed: set[str] = set()  # Those whose results the SDK has yet to put in its form.

    def expect(self, reply: Iterable[Any]) -> dict[str, Call]:
        """The reply's calls. The SDK answers them, in its own words if no tool runs."""
        self._settled.update(calls := calls_in(reply))
        return calls

    def passed(self, id: str) -> None:
        self._passed.add(id)

    async def reviewed(self, items: Any, memory: Any = None) -> Any:
        """A text or a list of items, with each result as a model may get it. The calls may be in
        `memory`, the run's `session=`."""
        if isinstance(items, str) or not (any(map(is_result, items)) and self._turn.hears_results):
            return items
        read = len(items) - len(list(takewhile(_is_given, reversed(items))))
        unread = {id_of(item) for item in items[read:] if is_result(item)}
        settled = unread & self._settled
        calls = calls_in(items[:read]) if unread - settled else {}
        if memory is not None and unread - settled - calls.keys():
            calls = calls_in(await memory.get_items()) | calls
        final = list(items)
        for place, item in enumerate(items):
            if not is_result(item):
                continue
            if (id := id_of(item)) in self._passed and place >= read:
                self._passed.remove(id)
                self._note(item)
            else:
                final[place] = await self._judged(
                    item, calls.get(id), place < read or id in settled
                )
        self._settled |= unread  # An input filter may yet shorten them.
        return final

    def end(self, made: Sequence[Any]) -> None:
        """A run that stops at a tool leaves results that the next must know as passed."""
        for item in takewhile(lambda item: item.type in _AFTER_A_REPLY, reversed(made)):
            if is_result(item.raw_item):
                self._note(item.raw_item)

    def _note(self, item: Any) -> None:
        self._turn.note_result(id_of(item), parts_in(item))

    async def _judged(self, item: Any, call: Call | None, old: bool) -> Any:
        said, call = parts_in(item), call or call_named_by(item)
        parts, _ = await self._turn.review_result(id_of(item), said, call=call, old=old)
        return item if parts == said else with_parts(item, parts)


def _is_given(item: Any) -> bool:
    """Whether it is not a model's."""
    kind = fields_of(item).get("type") or ""
    return fields_of(item).get("role") != "assistant" and not kind.endswith("_call")
