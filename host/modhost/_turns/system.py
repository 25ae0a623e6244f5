"""The system prompt, as the events `prompt.compose`, `prompt.section` and `prompt.context`."""

from collections.abc import Sequence
from typing import Any

from modhost._turns.step import Mods


async def composed(mods: Mods, sections: dict[str, str], tools: Sequence[str], model: str) -> str:
    async def core(e: dict[str, Any]) -> dict[str, Any]:
        made = []
        for name, text in sections.items():
            if mods.hears("prompt.section"):
                text = (await mods.dispatch("prompt.section", {"name": name, "text": text}))["text"]
            if text:
                made.append({"id": name, "text": text, "scope": "shared"})
        return {"sections": made}

    e: dict[str, Any] = {"model": model, "promptModel": model, "tools": list(tools)}
    e |= {"surfaces": [], "outputStyle": None, "traits": []}
    heard = mods.hears("prompt.compose")
    parts = (await (mods.dispatch("prompt.compose", e, core) if heard else core(e)))["sections"]
    if mods.hears("prompt.context"):
        parts = [*parts, *(await mods.dispatch("prompt.context", {"blocks": []}))["blocks"]]
    return "\n\n".join(part["text"] for part in parts if part["text"])
