"""The SDK's own `session=`, whose history may be from before the mods."""

from functools import wraps
from typing import Any

from modhost.integrations._openai_agents import items
from modhost.integrations._openai_agents.runs import AgentRun


class Reviewed:
    """Passes for `memory`. Guardrails and handoffs read a history before any model is asked, so its
    prompts and results pass the mods as it is loaded. What is stored stays as it is."""

    def __init__(self, memory: Any, run: AgentRun) -> None:
        @wraps(memory.get_items)  # The SDK reads the signature.
        async def get_items(*given: Any, **named: Any) -> Any:
            stored = await memory.get_items(*given, **named)
            return await items.reviewed(run.turn, await run.results.reviewed(stored, memory))

        vars(self).update(_memory=memory, get_items=get_items)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._memory)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._memory, name, value)
