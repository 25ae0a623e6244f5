"""Tool results. MCP often sends one value twice, as text and as structured content.

Mods see that value once, and both copies are made again from what they return. When the copies
differ, mods see the whole result.
"""

import json
from typing import Any, Literal

from modhost._base.records import Registration
from modhost._tools.calls import Called, as_text, input_schema

Json = dict[str, Any]
_Form = Literal["text", "blocks", "structured", "wrapped", "whole"]
_PROTOCOL_KEYS = ("fastmcp", "io.modelcontextprotocol/")


def listing(tool: Registration) -> Json:
    return {"name": tool.name, "description": tool.description, "inputSchema": input_schema(tool)}


def failure(text: str) -> Json:
    return {"content": [_block(text)], "isError": True}


def shown(result: Json) -> Json:
    """The `tool.call` result for an MCP one."""
    return {"result": _read(result)[1]} | ({"isError": True} if result.get("isError") else {})


def answered(called: Called, original: Json | None, schema: Json | None) -> Json:
    """The MCP result for what the mods answered. `schema` is the tool's output schema."""
    answer = called.answer
    if "deny" in answer:
        return failure(answer["deny"])
    if original is not None and called.untouched:
        result = original
    else:
        ran = original is not None and not original.get("isError")
        form = _read(original)[0] if original is not None and ran else _form_of(schema, answer)
        result = _written(form, answer["result"])
        # A client would reject a success that lacks the promised structure, and hide its text.
        unshaped = schema is not None and "structuredContent" not in result
        result["isError"] = bool(answer.get("isError")) or unshaped
        if ran and (meta := _meta(original or {}, protocol=True)):
            result["_meta"] = (result.get("_meta") or {}) | meta
    notes = [_block(note) for note in answer.get("context") or ()]
    return result | {"content": [*result.get("content", ()), *notes]} if notes else result


def _read(result: Json) -> tuple[_Form, Any]:
    content, structured = result.get("content") or [], result.get("structuredContent")
    if not (meta := _meta(result, protocol=False)):
        if structured is None:
            texts = _texts(content)
            return ("text", texts[0]) if texts and len(texts) == 1 else ("blocks", content)
        if _mirrors(content, structured):
            return "structured", structured
        if isinstance(structured, dict) and structured.keys() == {"result"}:
            if _mirrors(content, structured["result"]):
                return "wrapped", structured["result"]
    whole = {"content": content, "structuredContent": structured, "_meta": meta or None}
    return "whole", {name: part for name, part in whole.items() if part is not None}


def _form_of(schema: Json | None, answer: Json) -> _Form:
    if schema is None or answer.get("isError"):
        return "blocks"
    return "wrapped" if schema.get("properties", {}).keys() == {"result"} else "structured"


def _written(form: _Form, value: Any) -> Json:
    if form == "whole" and isinstance(value, dict) and _are_blocks(value.get("content")):
        kinds = {"content": list, "structuredContent": object, "_meta": dict}
        return {name: part for name, part in value.items() if isinstance(part, kinds.get(name, ()))}
    if form in ("text", "blocks") and _are_blocks(value):
        return {"content": value}
    result: Json = {"content": [_block(as_text(value))]}
    if form == "wrapped":
        result["structuredContent"] = {"result": value}
    elif form == "structured" and isinstance(value, dict | list):
        result["structuredContent"] = value
    return result


def _meta(result: Json, *, protocol: bool) -> Json:
    meta = result.get("_meta") or {}
    return {key: part for key, part in meta.items() if key.startswith(_PROTOCOL_KEYS) == protocol}


def _block(text: str) -> Json:
    return {"type": "text", "text": text}


def _are_blocks(value: object) -> bool:
    kinds = ("text", "image", "audio", "resource", "resource_link")
    return isinstance(value, list) and all(
        isinstance(block, dict) and block.get("type") in kinds for block in value
    )


def _texts(content: list[Json]) -> list[str] | None:
    """If it is all bare text."""
    texts = [block.get("text", "") for block in content]
    return texts if content == [_block(text) for text in texts] else None


def _mirrors(content: list[Json], value: object) -> bool:
    """Whether the content says nothing but `value`, at once or item by item."""
    if (texts := _texts(content)) is None:
        return False
    if not texts or (len(texts) == 1 and _spells(texts[0], value)):
        return True
    return isinstance(value, list) and len(value) == len(texts) and all(map(_spells, texts, value))


def _spells(text: str, value: object) -> bool:
    try:
        return text == value or json.loads(text) == value
    except ValueError:
        return False
