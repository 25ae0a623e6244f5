"""The calls that the embedder answers, with a provider or with a core."""

from functools import partial
from typing import Any

from modhost._base.errors import CallError
from modhost._capabilities.capability import AskEmbedder, Context, Fields


def embedder_for(context: Context, name: str) -> AskEmbedder | None:
    callbacks = context.callbacks
    if provider := callbacks.provider_of(name):
        return partial(callbacks.call, provider, context.caller)
    if core := callbacks.cores.get(name):
        return partial(_unwrapped, partial(callbacks.call, core))
    return None


async def _unwrapped(core: AskEmbedder, e: Fields) -> Any:
    """A core answers with the bare value, or as a hook would, with {value} or {deny}."""
    answer = await core(e)
    if isinstance(answer, dict) and answer.keys() == {"deny"}:
        raise CallError(str(answer["deny"]), "denied")
    return answer["value"] if isinstance(answer, dict) and answer.keys() == {"value"} else answer
