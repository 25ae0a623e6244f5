"""The SDK's input items as the rows that mods know, and back."""

import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from modhost.turns import Turn

_TEXTS = ("input_text", "output_text", "text")


def parts_of(content: Any) -> list[Any]:
    blocks = content if isinstance(content, list) else [content]
    return [b["text"] if isinstance(b, dict) and b.get("type") in _TEXTS else b for b in blocks]


async def submitted(turn: Turn, given: str | list[Any]) -> str | list[Any]:
    """The run's input, with its prompts as the mods left them."""
    if isinstance(given, str):
        return "\n\n".join(await turn.submit(given))
    fresh = len(list(takewhile(_is_input, reversed(given))))
    final = given[: len(given) - fresh]
    turn.update(history=lambda: rows(final))
    final[:] = await reviewed(turn, final)
    last = max((at for at, item in enumerate(given) if _is_prompt(item)), default=-1)
    for at in range(len(final), len(given)):
        final.append(await _judged(given[at], partial(turn.submit, last=at == last)))
    return final


async def reviewed(turn: Turn, given: Any) -> Any:
    """A text or a list of items, with each prompt as a model may get it."""
    if not turn.hears_prompts:
        return given
    if isinstance(given, str):
        return "\n\n".join(await turn.review(given))
    return [await _judged(item, turn.review) for item in given]


async def _judged(item: Any, judge: Callable[[list[Any]], Awaitable[list[Any]]]) -> Any:
    if _is_prompt(item):
        said = parts_of(item["content"])
        if (parts := await judge(said)) != said:
            return item | {"content": [block_of(part) for part in parts]}
    return item


def rows(items: str | Sequence[Any]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    item: Any
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        role, kind = item.get("role"), item.get("type")
        if role in ("user", "assistant"):
            found.append({"role": role, "content": parts_of(item["content"])})
        elif kind == "function_call":
            use = {"type": "tool_use", "id": item["call_id"], "name": item["name"], "input": {}}
            with suppress(ValueError):
                use["input"] = json.loads(item["arguments"])
            if not found or found[-1]["role"] != "assistant":
                found.append({"role": "assistant", "content": []})
            found[-1]["content"].append(use)
        elif kind == "function_call_output":
            result = {"type": "tool_result", "tool_use_id": item.get("call_id") or ""}
            found.append(
                {"role": "user", "content": [result | {"content": parts_of(item["output"])}]}
            )
    return found


def _is_prompt(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") == "user"


def _is_input(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") in ("user", "system", "developer")


def block_of(part: Any) -> Any:
    return {"type": "input_text", "text": part} if isinstance(part, str) else part


def parsed(text: str, heard: bool) -> dict[str, Any] | None:
    """Broken input that no mod hears of is left for the SDK to reject in its own way."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text or "{}"), dict):
            return value
    return None if heard else {}
