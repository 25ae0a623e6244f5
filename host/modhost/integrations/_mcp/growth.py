"""Holds the mods' answers for an MCP client to `Limits.added_values`."""

from modhost import Session
from modhost.integrations._mcp.messages import Json, object_at
from modhost.integrations._mcp.results import failure
from modhost.tools import outgrows


def denied_if_outgrown(session: Session, answer: Json, original: object) -> Json:
    """The answer, or a refusal in its place."""
    if outgrows(answer, original, most := session.limits.added_values):
        return {"deny": f"Mods added more values than Limits.added_values ({most:,})"}
    return answer


def bounded_reply(session: Session, reply: Json, originals: list[Json]) -> Json:
    """A tool's structured content may grow further than the rest, which is slow to validate."""
    rest = reply | {"result": object_at(reply, "result") | {"structuredContent": None}}
    answer = denied_if_outgrown(session, rest, originals)
    return reply if answer is rest else {"result": failure(answer["deny"])}
