"""What a session knows of its conversation from its turns, and tells mods that ask."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from modhost._base.pacing import InThread, paced, walk
from modhost._base.recent import Memory
from modhost._turns import rows
from modhost._turns.prompts import JudgedPrompts
from modhost._turns.results import JudgedResults

History = list[rows.Row] | Callable[[], Sequence[Mapping[str, Any]]]

TOKENS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_USUAL_WINDOW = 200_000


class Conversation:
    """Its methods answer the `$.session` calls of the same names."""

    def __init__(
        self, memory: Memory, in_thread: InThread, on_prompt: Callable[[str], None]
    ) -> None:
        self.model_name = ""
        self.context_window: int | None = None
        self.history: History = []
        self.judged = JudgedPrompts(memory)
        self.results = JudgedResults(memory)
        self._memory = memory
        self._in_thread = in_thread
        self._on_prompt = on_prompt
        self._prompts = 0
        self._unseen: History | None = None  # The rows from before the first prompt.
        self.tokens: int | None = None  # What the latest step read and wrote.
        self._started_at = int(time.time() * 1000)

    def of_subagent(self) -> "Conversation":
        return Conversation(self._memory, self._in_thread, lambda text: None)

    def count_prompt(self, text: str) -> None:
        self._on_prompt(text)
        if not self._prompts:
            self._unseen = self.history if callable(self.history) else list(self.history)
        self._prompts += 1

    def answers(self) -> dict[str, Callable[[Mapping[str, Any]], Any]]:
        facts = self.model, self.turns, self.messages, self.usage
        return {f"session.{fact.__name__}": fact for fact in facts}

    async def model(self, e: Mapping[str, Any]) -> str:
        return self.model_name

    async def turns(self, e: Mapping[str, Any]) -> int:
        """A session may take up a conversation that began before it."""
        if self._unseen is not None:
            earlier, self._unseen = self._unseen, None
            self._prompts += sum(map(rows.is_prompt, rows_in(earlier)))
        return self._prompts

    async def messages(self, e: Mapping[str, Any]) -> list[rows.Row]:
        found = list(rows_in(self.history))
        if isinstance(last := e.get("last"), int) and last > 0:
            found = found[-last:]
        form = rows.in_api_form if e.get("as") == "api" else rows.summary
        return await walk(self._in_thread, lambda: list(map(form, paced(found))))

    async def usage(self, e: Mapping[str, Any]) -> dict[str, Any]:
        window = self.context_window or _USUAL_WINDOW
        context = {"window": window}
        if self.tokens is not None:
            context |= {"tokens": self.tokens, "percent": round(100 * self.tokens / window)}
        return {"startedAt": self._started_at, "context": context, "rateLimits": []}


def rows_in(history: History) -> Sequence[Mapping[str, Any]]:
    return history() if callable(history) else history
