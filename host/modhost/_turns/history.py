"""An own loop's history, in which the embedder may have written prompts and results itself."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, Protocol

from modhost._turns import rows
from modhost._turns.call_log import Call
from modhost._turns.results import Result


class Reviewer(Protocol):
    async def review(self, prompt: Sequence[Any]) -> list[Any]: ...

    async def review_result(
        self, id: str, content: Sequence[Any], *, is_error: bool, call: Call | None, old: bool
    ) -> Result: ...


async def review_rows(turn: Reviewer, history: list[rows.Row], seen: dict[int, rows.Row]) -> None:
    """Put what mods make of each row in its place. `seen` collects the rows that have been both
    reviewed and answered, by `id()`, so that each step costs only what is new."""
    places = range(len(history) - 1, -1, -1)
    last = next((place for place in places if history[place]["role"] == "assistant"), -1)
    calls: dict[str, Call] | None = None
    for place, row in enumerate(history):
        if row["role"] != "user" or id(row) in seen:
            continue
        results, said = rows.results_and_prompt(row)
        if results and place > last and calls is None:
            calls = last_calls(history)
        new = [await _reviewed(turn, block, calls) for block in results]
        parts = await turn.review(said) if said else said
        if parts != said:
            history[place] = row = row | {"content": rows.blocks_of([*new, *parts])}
        elif new != results:  # Its text blocks may have more fields.
            history[place] = row = row | {"content": rows.with_results(row, new)}
        if place < last:
            seen[id(row)] = row


async def _reviewed(turn: Reviewer, block: Any, calls: dict[str, Call] | None) -> Any:
    """`calls` is None for a result that a model has read."""
    id = block.get("tool_use_id", "")
    given = Result(rows.result_parts(block), bool(block.get("is_error")))
    call, old = calls.get(id) if calls else None, calls is None
    final = await turn.review_result(id, given.parts, is_error=given.is_error, call=call, old=old)
    if final == given:
        return block
    failure = {"is_error": final.is_error} if final.is_error != given.is_error else {}
    return block | {"content": rows.blocks_of(final.parts)} | failure


def last_calls(history: list[rows.Row]) -> dict[str, Call]:
    """Those of the last reply. Their blocks may be a provider's own objects."""
    calls: dict[str, Call] = {}
    for row in dropwhile(lambda row: row["role"] != "assistant", reversed(history)):
        if row["role"] != "assistant":
            break
        for block in () if isinstance(row["content"], str) else row["content"]:
            use = block if isinstance(block, dict) else getattr(block, "__dict__", {})
            if use.get("type") == "tool_use":
                calls.setdefault(use["id"], (use["name"], use.get("input") or {}))
    return calls
