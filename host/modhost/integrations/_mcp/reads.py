"""Resources and prompts, as the events `mcp.readResource` and `mcp.getPrompt`."""

from collections.abc import Awaitable, Callable
from typing import Any

from modhost import Session
from modhost.integrations._mcp import uris
from modhost.integrations._mcp.growth import denied_if_outgrown
from modhost.integrations._mcp.messages import INTERNAL, REFUSED, Json, object_at
from modhost.integrations._mcp.results import FLAGS, split_meta
from modhost.tools import as_text

EVENTS = {"resources/read": "mcp.readResource", "prompts/get": "mcp.getPrompt"}
# For each method: the parameter that says what is read, and the list that a result must have.
_SHAPES = {"resources/read": ("uri", "contents"), "prompts/get": ("name", "messages")}
_UNSHOWN = (*FLAGS, "ttlMs", "cacheScope", "_meta")
_UNCLEAR = (
    "The URI could be read in several ways. Write it without dot segments or control characters,"
    " and in a rewrite with only the escapes that it needs"
)


def is_heard(session: Session, method: str, params: Json) -> bool:
    """If not, the request and its reply can pass as they are, whatever their size."""
    e = _event(method, params)
    is_sound = isinstance(e[_SHAPES[method][0]], str) and isinstance(e.get("arguments", {}), dict)
    if is_sound and "uri" in e:
        is_sound = uris.is_clear(params["uri"])
    return session.hears(EVENTS[method], e if is_sound else None)


def _event(method: str, params: Json) -> Json:
    if method == "prompts/get":
        return {"name": params.get("name"), "arguments": params.get("arguments") or {}}
    return uris.shown(uri) if isinstance(uri := params.get("uri"), str) else {"uri": uri}


async def mediated(
    session: Session, method: str, params: Json, send: Callable[[Json], Awaitable[Json]]
) -> Json:
    """The reply to give, which is the very one that `send(fields)` gave if no mod changed it."""
    e, runs = _event(method, params), []

    async def core(final: Json) -> Json:
        if (refusal := denied_if_outgrown(session, final, e)) is not final:
            return refusal
        if method == "prompts/get":
            reply = await send({name: final[name] for name in e})
        elif not session.hears(EVENTS[method]):
            reply = await send({"uri": params["uri"]})
        elif uri := uris.to_send(
            params["uri"], {f: final[f] for f in ("uri", "query") if f in final}
        ):
            reply = await send({"uri": uri})
        else:
            return {"deny": _UNCLEAR}
        runs.append((reply, shown := _shown(reply)))
        return shown

    answer = await session.dispatch(EVENTS[method], e, core)
    if "deny" in (answer := denied_if_outgrown(session, answer, runs[-1][1] if runs else None)):
        return {"error": {"code": REFUSED, "message": answer["deny"]}}
    for reply, shown in reversed(runs):
        if answer == shown:
            return reply
    return _edited(method, answer, runs[-1][0] if runs else {})


def _shown(reply: Json) -> Json:
    if "error" in reply:
        return {"result": reply["error"], "isError": True}
    result = reply["result"]
    shown = {name: part for name, part in result.items() if name not in _UNSHOWN}
    meta = split_meta(result, protocol=False)
    return {"result": shown | ({"_meta": meta} if meta else {})}


def _edited(method: str, answer: Json, original: Json) -> Json:
    value: Any = answer["result"]
    if answer.get("isError"):
        error = value if isinstance(value, dict) and "message" in value else {"message": value}
        code = object_at(original, "error").get("code", REFUSED)  # A client acts on the code.
        return {"error": error | {"code": code, "message": as_text(error["message"])}}
    needed = _SHAPES[method][1]
    if not isinstance(value, dict) or not isinstance(value.get(needed), list):
        why = f'A mod answered {method} without {{"result": {{"{needed}": [...]}}}}'
        return {"error": {"code": INTERNAL, "message": why}}
    before = object_at(original, "result")
    result = {name: part for name, part in value.items() if name not in _UNSHOWN}
    if meta := object_at(value, "_meta") | split_meta(before, protocol=True):
        result["_meta"] = meta
    if method == "resources/read":  # What one tenant's mods made of it is for nobody else.
        result |= {"ttlMs": 0, "cacheScope": "private"}
    return {"result": result}
