"""Rows of the transcript, in the form of `session.append` and `session.messages`.

A part of a row is a text, or any other object, such as an image. Mods see only that the object is
there, and may drop or move it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from modhost._tools.views import View

Row = dict[str, Any]
_OPEN = ("text", "tool_use", "tool_result")


def blocks_of(parts: Sequence[Any]) -> list[Any]:
    """The content of a row that holds these parts."""
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def shown_blocks(blocks: Sequence[Any]) -> list[Any]:
    return [_shown(block, place) for place, block in enumerate(blocks)]


def parts_of(edited: Any, blocks: Sequence[Any]) -> list[Any]:
    """The parts for what mods made of `shown_blocks(blocks)`."""
    parts = []
    for block in edited if isinstance(edited, list) else [edited]:
        match block:
            case str(text) | {"type": "text", "text": str(text)}:
                parts.append(text)
            case {"ref": int(place)} if 0 <= place < len(blocks) and _is_media(blocks[place]):
                parts.append(blocks[place])
    return parts


def summary(row: Mapping[str, Any]) -> Row:
    """A row as `$.session.messages()` gives it, unless it is asked for the API's form."""
    blocks = in_api_form(row)["content"]
    uses = [block for block in blocks if block["type"] == "tool_use"]
    results = [block for block in blocks if block["type"] == "tool_result"]
    message = {
        "role": row["role"],
        "text": _text_of(blocks),
        "toolUses": [
            {"tool_use_id": use["id"], "tool": use["name"], "input": use["input"]} for use in uses
        ],
    }
    if results:
        message["toolResults"] = [
            {
                "tool_use_id": result["tool_use_id"],
                "text": _text_of(result["content"]),
                "isError": bool(result.get("is_error")),
            }
            for result in results
        ]
    return message


def in_api_form(row: Mapping[str, Any]) -> Row:
    return {"role": row["role"], "content": shown_blocks(_listed(row["content"]))}


def is_prompt(row: Mapping[str, Any]) -> bool:
    kinds = {block.get("type") for block in _listed(row["content"]) if isinstance(block, dict)}
    return row["role"] == "user" and "tool_result" not in kinds


def given_parts(content: str | Sequence[Any]) -> list[Any]:
    """A text block is its text. As any other object, it would pass the guards unread."""
    if isinstance(content, Mapping | bytes) or not isinstance(content, Iterable):
        raise TypeError(f"Give a text or a list of texts and files, not {type(content).__name__}")
    parts: Iterable[Any] = [content] if isinstance(content, str) else content
    return [part["text"] if _is_a("text", part) else part for part in parts]


def results_and_prompt(row: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """A person's words may follow the tools' results in one row."""
    parts = given_parts(_listed(row["content"]))
    results = [part for part in parts if _is_a("tool_result", part)]
    return results, [part for part in parts if not _is_a("tool_result", part)]


def with_results(row: Mapping[str, Any], results: Iterable[Any]) -> list[Any]:
    """The row's content, with these in the places of its own results."""
    rest = iter(results)
    return [next(rest) if _is_a("tool_result", each) else each for each in _listed(row["content"])]


def result_parts(block: Mapping[str, Any]) -> list[Any]:
    return given_parts(_listed(block.get("content") or []))


def files_of(parts: Sequence[Any]) -> list[Any]:
    return [part for part in parts if not isinstance(part, str)]


def _is_a(kind: str, block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == kind


def _listed(content: Any) -> list[Any]:
    return blocks_of(content if isinstance(content, list | tuple) else [content])


def _is_media(block: Any) -> bool:
    return not (isinstance(block, dict) and block.get("type") in _OPEN)


def _shown(block: Any, place: int) -> Any:
    if _is_media(block):
        kind = block.get("type") if isinstance(block, dict) else getattr(block, "media_type", "")
        return {"type": "image" if "image" in str(kind) else "document", "ref": place}
    if block["type"] == "tool_result":
        return block | {"content": shown_blocks(_listed(block.get("content", "")))}
    return View(block).shown


def _text_of(blocks: list[Any]) -> str:
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")
