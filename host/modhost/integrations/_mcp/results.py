"""Replies to tool calls. MCP often sends one value twice, as text and as structured content.

Mods see that value once, and both copies are made again from what they return. When the copies
differ, mods see the whole result.
"""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from modhost.integrations._mcp.messages import INTERNAL, Json, object_at
from modhost.tools import Shown, as_text

_Form = Literal["text", "blocks", "structured", "wrapped", "whole"]
_MOST_BLOCKS = 1024  # That are made of a mod's items or notes. More are put into one.
FLAGS = ("isError", "resultType")


@dataclass(frozen=True, slots=True)
class _Ran:
    """The server's reply, and what mods made of it if they changed it."""

    reply: Json
    value: Any = None
    edited: bool = False
    form: _Form = "whole"  # In which mods saw its result.


def outcome(reply: Json) -> Json:
    """A reply's result or its error, and nothing else: mods must see all that the client gets."""
    if isinstance(result := reply.get("result"), dict):
        return {"result": result}
    error = reply.get("error")
    if not isinstance(error, dict):
        error = {"message": error or "The server's reply has neither a result nor an error"}
    code = error["code"] if type(error.get("code")) is int else INTERNAL
    return {"error": error | {"code": code, "message": as_text(error.get("message", ""))}}


def failure(text: str) -> Json:
    return {"content": [_block(text)], "isError": True}


def shown(reply: Json) -> Shown:
    """For `Session.call_tool`, of a JSON-RPC reply: {"result": ...} or {"error": ...}."""
    edit = partial(_Ran, reply, edited=True)
    if (result := reply.get("result")) is not None:
        form, value = _read(result)
        failed = bool(result.get("isError"))
        return Shown(_Ran(reply), value, partial(edit, form=form), is_error=failed)
    error = reply["error"]
    plain = error.keys() <= {"code", "message"}
    return Shown(_Ran(reply), error.get("message") if plain else error, edit, is_error=True)


def answered(answer: Json, schema: Json | None) -> Json:
    """The reply for what the mods answered: the server's own, if they changed nothing. `schema`
    is the tool's output schema."""
    if "deny" in answer:
        return {"result": failure(answer["deny"])}
    ran, failed, notes = answer["result"], bool(answer.get("isError")), answer.get("context") or []
    if not isinstance(ran, _Ran):
        result = _written(_form_of(schema, failed), ran, [])
    elif (original := ran.reply.get("result")) is None:
        return _error(ran, notes)
    elif ran.edited:
        result = _written(ran.form, ran.value, original.get("content"))
        result |= {name: original[name] for name in FLAGS if name in original}
        if meta := split_meta(original, protocol=True):
            result["_meta"] = (result.get("_meta") or {}) | meta
    elif notes or failed != bool(original.get("isError")):
        result = dict(original)
    else:
        return ran.reply
    # A client would reject a success that lacks the promised structure, and hide its text.
    untouched = isinstance(ran, _Ran) and not ran.edited
    if failed or (schema is not None and "structuredContent" not in result and not untouched):
        result["isError"] = True
    if notes:
        content = result.get("content") or []
        blocks = content if isinstance(content, list) else [_block(as_text(content))]
        notes = notes if len(notes) <= _MOST_BLOCKS else ["\n\n".join(notes)]
        result["content"] = [*blocks, *map(_block, notes)]
    return {"result": result}


def _error(ran: _Ran, notes: list[str]) -> Json:
    """The code stays the server's, since a client acts on it."""
    if not (ran.edited or notes):
        return ran.reply
    original = ran.reply["error"]
    error = ran.value if ran.edited else original
    if not (isinstance(error, dict) and "message" in error):
        error = {"message": error}
    message = "\n\n".join([as_text(error["message"]), *notes])
    return {"error": error | {"code": original.get("code"), "message": message}}


def _read(result: Json) -> tuple[_Form, Any]:
    whole = {name: part for name, part in result.items() if name not in FLAGS}
    whole |= {
        "content": result.get("content") or [],
        "_meta": split_meta(result, protocol=False) or None,
    }
    if not isinstance(result.get("_meta") or {}, dict):
        whole["_meta"] = result["_meta"]
    whole = {name: part for name, part in whole.items() if part is not None}
    content, structured = whole["content"], whole.get("structuredContent")
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        return "whole", whole
    if whole.keys() == {"content"}:
        texts = _texts(content)
        return ("text", texts[0]) if texts and len(texts) == 1 else ("blocks", content)
    if whole.keys() == {"content", "structuredContent"}:
        if isinstance(structured, dict) and structured.keys() == {"result"}:
            if _mirrors(content, structured["result"]):  # An empty list has no text at all.
                return "wrapped", structured["result"]
        if _mirrors(content, structured):
            return "structured", structured
    return "whole", whole


def _form_of(schema: Json | None, failed: bool) -> _Form:
    if schema is None or failed:
        return "blocks"
    return "wrapped" if object_at(schema, "properties").keys() == {"result"} else "structured"


def _written(form: _Form, value: Any, blocks: list[Json] | None) -> Json:
    """`blocks` is the content that the server sent, whose layout is kept."""
    if form == "whole" and isinstance(value, dict) and _are_blocks(value.get("content")):
        whole = {name: part for name, part in value.items() if name not in FLAGS}
        if not isinstance(whole.get("_meta"), dict):
            whole.pop("_meta", None)
        return whole
    if form in ("text", "blocks") and _are_blocks(value):
        return {"content": value}
    most = _MOST_BLOCKS + len(blocks or ())
    each = len(blocks or ()) > 1 and isinstance(value, list) and len(value) <= most
    result: Json = {"content": [_block(as_text(item)) for item in (value if each else [value])]}
    if form == "wrapped":
        result["structuredContent"] = {"result": value}
    elif form == "structured" and isinstance(value, dict | list):
        result["structuredContent"] = value
    return result


def split_meta(result: Json, *, protocol: bool) -> Json:
    """The entries that the server's library adds to every result, or all the others."""

    def routine(key: str, part: object) -> bool:
        wraps = key == "fastmcp" and part == {"wrap_result": True}
        return wraps or key == "io.modelcontextprotocol/serverInfo"

    meta = object_at(result, "_meta")
    return {key: part for key, part in meta.items() if routine(key, part) == protocol}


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
    except (TypeError, ValueError, RecursionError):
        return False
