"""Keeps a run going when a `classic.Stop` hook asks for more."""

from typing import Any

from agents import ModelResponse, RunConfig, RunHooks, RunInputQueue
from agents.run_config import DEFAULT_MAX_TURNS

from modhost.turns import Turn

_NAMES = [name for name in dir(RunHooks.__origin__) if name.startswith("on_")]  # type: ignore[attr-defined]


class FollowUps(RunHooks[Any]):
    """Takes the place of the run's own `hooks`, and calls them."""

    def __init__(self, turn: Turn, config: RunConfig, settings: dict[str, Any]) -> None:
        self._turn = turn
        self._queue = config.input_queue = config.input_queue or RunInputQueue()
        self._given = settings.get("hooks") or RunHooks()
        self._most_steps = settings.get("max_turns", DEFAULT_MAX_TURNS)
        self._steps = 0
        self._answered = False  # The SDK takes no more input if a tool gave the output.
        for name in _NAMES:
            if name not in vars(FollowUps):
                setattr(self, name, getattr(self._given, name))

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        await self._given.on_llm_end(context, agent, response)
        self._steps += 1
        self._answered = all(item.type != "function_call" for item in response.output)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._given.on_agent_end(context, agent, output)
        has_room = self._most_steps is None or self._steps < self._most_steps
        if self._answered and has_room and not self._queue.pending_input:
            if (parts := await self._turn.go_on()) is not None:
                self._queue.add_input("\n\n".join(parts))
