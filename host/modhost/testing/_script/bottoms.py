"""What lies below a test's stubs. No tool, model, file, process, store or clock does."""

from typing import Any
from uuid import uuid4

from modhost._dispatch.flight import Emit, Rejected
from modhost._mods.household import Household
from modhost_abi.values import Value, encode
from modhost_abi.wire.records import Rejection


def rejected(why: str) -> Rejected:
    return Rejected(Rejection("HooksError", why))


async def bottom(name: str, e: Value, emit: Emit | None) -> Value:
    """Of an event, whether the test or a mod raised it."""
    if name != "session.append":
        raise rejected(f"no implementation for {name}")
    return encode({"message": e.data.get("message"), "uuid": e.data.get("uuid") or str(uuid4())})


def classic_envelope(household: Household, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    facts = {"session_id": household.id, "transcript_path": "", "cwd": household.cwd}
    return facts | fields | {"hook_event_name": name.removeprefix("classic.")}
