"""A session's unfinished turns, for an adapter that is called at each stage of one anew."""

import os
from collections.abc import Callable
from functools import partial

from modhost._base.pacing import InThread
from modhost._base.recent import Memory
from modhost._turns.answers import Answers
from modhost._turns.call_log import CallLog
from modhost._turns.conversation import Conversation
from modhost._turns.step import Mods
from modhost._turns.turn import Turn

_MOST_OPEN = 256


class OpenTurns:
    def __init__(
        self, log: CallLog, memory: Memory, in_thread: InThread, on_prompt: Callable[[str], None]
    ) -> None:
        self._log = log
        self._in_thread = in_thread
        self.conversation = Conversation(memory, in_thread, on_prompt)
        self._open: dict[str, Turn] = {}

    def find(self, mods: Mods, id: str | None, subagent: bool) -> Turn:
        id = id or os.urandom(12).hex()
        if id not in self._open:
            if len(self._open) >= _MOST_OPEN:  # A run that broke off never completes its turn.
                del self._open[next(iter(self._open))]
            on_end = partial(self._open.pop, id, None)
            answers = Answers(mods, self.conversation.results, self._log, self._in_thread)
            self._open[id] = Turn(mods, self.conversation, answers, id, on_end, subagent)
        return self._open[id]
