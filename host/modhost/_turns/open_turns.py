"""A session's unfinished turns, for an adapter that is called at each stage of one anew."""

import os
from functools import partial

from modhost._turns.call_log import CallLog
from modhost._turns.conversation import Conversation
from modhost._turns.step import Mods
from modhost._turns.turn import Turn

_MOST_OPEN = 256


class OpenTurns:
    def __init__(self, log: CallLog) -> None:
        self._log = log
        self.conversation = Conversation()
        self._open: dict[str, Turn] = {}

    def find(self, mods: Mods, id: str | None, subagent: bool) -> Turn:
        id = id or os.urandom(12).hex()
        if id not in self._open:
            if len(self._open) >= _MOST_OPEN:  # A run that broke off never completes its turn.
                del self._open[next(iter(self._open))]
            on_end = partial(self._open.pop, id, None)
            self._open[id] = Turn(mods, self.conversation, self._log, id, on_end, subagent)
        return self._open[id]
