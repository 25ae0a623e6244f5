"""`$.prompt`: a mod's own prompts, the system prompt, and the box in which a person types."""

from modhost._capabilities.capability import Capability, Context, Fields
from modhost._capabilities.completing import signed, signed_outside_commands
from modhost._capabilities.cosmetic import always, noticed
from modhost._capabilities.embedder import embedder_for
from modhost_abi.events.calls import plain_prompt


async def _with_model(context: Context, e: Fields) -> Fields:
    provider = None if "model" in e else embedder_for(context, "session.model")
    model = await provider({}) if provider else e.get("model", "")
    blank: Fields = {"surfaces": [], "tools": [], "outputStyle": None, "traits": []}
    return {"model": model, "promptModel": model} | blank | e


CAPABILITIES = {
    "submit": Capability(complete=signed_outside_commands, recheck=plain_prompt, once=True),
    "compose": Capability(add_facts=_with_model),
    "fill": noticed(lambda told: {"isFilled": told}, signed),
    "suggest": noticed(lambda told: {"isShown": told}, signed),
    "read": always({"text": "", "cursor": 0}),
    "paint": always({"isPainted": False, "text": "", "cursor": 0}),
}
