"""A row of the transcript, as the event `session.append`."""

from typing import Any

from modhost._base.errors import HookFailed, LimitExceeded
from modhost._tools.growth import Outgrown, outgrows
from modhost._turns import rows
from modhost._turns.step import Mods


async def appended(
    mods: Mods, door: str, role: str, blocks: list[Any], origin: str = "sdk"
) -> list[Any] | None:
    """The content as it reaches the bottom of the chain, or None if no mod changed it."""
    if not mods.hears("session.append"):
        return None
    arrived: list[Any] = []

    def core(e: dict[str, Any]) -> dict[str, Any]:
        if outgrows(e["message"], message, most := mods.limits.added_values):
            raise LimitExceeded(f"{Outgrown(most)} to the {door} row")
        arrived.append(e["message"].get("content"))
        return {"message": e["message"], "uuid": e["uuid"]}

    shown = rows.shown_blocks(blocks)
    message = {"type": role, "role": role, "content": shown}
    e = {"message": message, "door": door, "origin": {"kind": origin}}
    answer = await mods.dispatch("session.append", e, core)
    if not arrived or "deny" in answer or answer["message"].get("content") != arrived[-1]:
        raise HookFailed(f"a session.append hook must pass the {door} row to next, and relay it")
    content = rows.blocks_of([arrived[-1]]) if type(arrived[-1]) is not list else arrived[-1]
    return None if content == shown else content
