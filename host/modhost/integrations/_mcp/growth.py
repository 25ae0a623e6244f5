"""Holds the mods' answers to the `mcp.*` events to `Limits.added_values`."""

from modhost import Session
from modhost.integrations._mcp.messages import Json
from modhost.tools import outgrows


def denied_if_outgrown(session: Session, answer: Json, original: Json | None) -> Json:
    """The answer, or a refusal in its place."""
    if outgrows(answer, original, most := session.limits.added_values):
        return {"deny": f"Mods added more values than Limits.added_values ({most:,})"}
    return answer
