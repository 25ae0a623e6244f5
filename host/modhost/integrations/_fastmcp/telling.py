"""FastMCP's answers to all other requests, as `mcp.tellClient` shows them, and back."""

from collections.abc import AsyncIterator, Sequence
from functools import cache
from typing import Any

from anyio.lowlevel import checkpoint
from fastmcp.server.middleware import CallNext, MiddlewareContext
from pydantic import BaseModel, TypeAdapter

from modhost import Session
from modhost.integrations._fastmcp import wire
from modhost.integrations._mcp import telling
from modhost.integrations._mcp.messages import Json, object_at

# For each list: its key in the result, and the method that gives an entry's form on the wire.
_LISTS = {
    "tools/list": ("tools", "to_mcp_tool"),
    "prompts/list": ("prompts", "to_mcp_prompt"),
    "resources/list": ("resources", "to_mcp_resource"),
    "resources/templates/list": ("resourceTemplates", "to_mcp_template"),
}
_ENTRIES_AT_ONCE = 100
_FIELDS = {
    "_meta": "meta",
    "inputSchema": "parameters",
    "outputSchema": "output_schema",
    "mimeType": "mime_type",
    "uriTemplate": "uri_template",
}


async def through_mods(
    session: Session, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]
) -> Any:
    method, failure = context.method or "", None
    try:
        output = await call_next(context)
    except Exception as error:  # The server sends the text of any to the client.
        failure = error
    if failure is None:
        return await answer(session, method, output)
    reply = await telling.told_reply(session, method, said := wire.error_reply(failure))
    raise failure if reply == said else wire.error_in(reply)


async def answer(session: Session, method: str, output: Any) -> Any:
    if method in _LISTS:
        key, to_wire = _LISTS[method]
        said = {key: [wire.dumped(getattr(each, to_wire)()) async for each in _paced(output)]}
    else:
        said = wire.dumped(output) if isinstance(output, BaseModel) else dict(output or {})
    reply = await telling.told_reply(session, method, {"result": said})
    if "error" in reply:
        raise wire.error_in(reply)
    if (result := reply["result"]) is said:
        return output
    if method in _LISTS:
        return await _components(output, said[key], result.get(key))
    return output.model_validate(result) if isinstance(output, BaseModel) else result


async def _components(originals: Sequence[Any], shown: list[Json], edited: Any) -> list[Any]:
    """An entry stays a copy of its component, whose `auth` outer middleware may yet check. So mods
    can change and drop entries, but not add one."""
    named: dict[tuple[str, str], list[int]] = {}
    for place, entry in enumerate(shown):
        for name in _names(entry):
            named.setdefault(name, []).append(place)
    kept, taken = [], set()
    async for entry in _paced(edited if isinstance(edited, list) else ()):
        free = ([at for at in named.get(name, ()) if at not in taken] for name in _names(entry))
        if places := next(filter(None, free), None):
            taken.add(place := next((at for at in places if shown[at] == entry), places[0]))
            kept.append(_changed(originals[place], shown[place], entry))
    return kept


async def _paced(entries: Sequence[Any]) -> AsyncIterator[Any]:
    for place, entry in enumerate(entries, 1):
        if not place % _ENTRIES_AT_ONCE:
            await checkpoint()
        yield entry


def _names(entry: Any) -> list[tuple[str, str]]:
    fields = ("uri", "uriTemplate", "name") if isinstance(entry, dict) else ()
    return [(field, str(entry[field])) for field in fields if field in entry]


def _changed(component: Any, before: Json, after: Json) -> Any:
    changes, known = {}, type(component).model_fields
    for key in before.keys() | after.keys():
        if before.get(key) != after.get(key) and (field := _FIELDS.get(key, key)) in known:
            changes[field] = _adapter(component.__class__, field).validate_python(after.get(key))
    if "meta" in changes:  # FastMCP writes the tags into it anew.
        changes["tags"] = set(object_at(after, "_meta", "fastmcp").get("tags", ()))
    return component.model_copy(update=changes) if changes else component


@cache
def _adapter(kind: Any, field: str) -> TypeAdapter[Any]:
    return TypeAdapter(kind.model_fields[field].annotation)
