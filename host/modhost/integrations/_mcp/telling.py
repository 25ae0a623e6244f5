"""All else that a server tells its client, as the event `mcp.tellClient`: its instructions, its
lists, its completions, its other replies and its notifications."""

from modhost import ModhostError, Session
from modhost.integrations._mcp.growth import denied_if_outgrown
from modhost.integrations._mcp.messages import REFUSED, Json, object_at

EVENT = "mcp.tellClient"
HANDSHAKES = ("initialize", "server/discover")
# The protocol runs on these, so no mod gets to change them.
_UNHEARD = ("ping", "notifications/cancelled", "notifications/subscriptions/acknowledged")
_KEPT = ("resultType", "nextCursor", "ttlMs", "cacheScope", "progressToken")


class Withheld(ModhostError):
    """A mod has denied what the server said."""


def is_heard(session: Session, method: object) -> bool:
    return isinstance(method, str) and method not in _UNHEARD and session.hears(EVENT)


async def told(session: Session, method: str, said: Json) -> Json:
    """A result or a notification's parameters: the very same, if no mod changed them."""
    if method in HANDSHAKES:
        return await _handshake(session, method, said)
    kept = {name: said[name] for name in _KEPT if name in said}
    shown = {name: part for name, part in said.items() if name not in kept}
    if (content := await _passed(session, method, shown)) is shown:
        return said
    return _private({name: part for name, part in content.items() if name not in _KEPT} | kept)


async def told_reply(session: Session, method: str, reply: Json) -> Json:
    """For a JSON-RPC reply. Mods see an error as {"error": ...}, and it keeps its code."""
    try:
        if isinstance(result := reply.get("result"), dict):
            return {"result": await told(session, method, result)}
        error = object_at(reply, "error")
        content = await _passed(session, method, {"error": error})
    except ModhostError as failure:
        return {"error": {"code": REFUSED, "message": str(failure)}}
    return {
        "error": {"message": ""}
        | object_at(content, "error")
        | {"code": error.get("code", REFUSED)}
    }


async def _handshake(session: Session, method: str, result: Json) -> Json:
    """A refusal withholds the instructions, and the client still connects."""
    if not result.get("instructions"):
        return result
    shown = {"instructions": result["instructions"]}
    try:
        content = await _passed(session, method, shown)
    except ModhostError:
        content = {}
    if content is shown:
        return result
    rest = {name: part for name, part in result.items() if name != "instructions"}
    text = content.get("instructions")
    return _private(rest | ({"instructions": text} if isinstance(text, str) else {}))


async def _passed(session: Session, method: str, content: Json) -> Json:
    e = {"method": method, "result": content}
    if not content or not session.hears(EVENT, e):
        return content
    answer = await session.dispatch(EVENT, e, lambda e: {"result": e["result"]})
    if "deny" in (answer := denied_if_outgrown(session, answer, e)):
        raise Withheld(answer["deny"])
    final: Json = answer["result"]
    return content if final == content else final


def _private(result: Json) -> Json:
    """What one tenant's mods made of it is for nobody else."""
    return result | {"ttlMs": 0, "cacheScope": "private"} if "cacheScope" in result else result
