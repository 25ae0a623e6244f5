"""The calls that a session's models have asked for, and those that `call_tool` has answered."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from modhost._base.recent import Memory, Recent
from modhost._turns.added_calls import AnswerRoom
from modhost._turns.reply import Block

Call = tuple[str, Mapping[str, Any]]  # A tool's name and arguments.

_MOST_MADE = 4096  # An embedder may call tools and have no turns.
_MOST_ASKED = 256  # These hold their arguments, while there is room.


class Asked(NamedTuple):
    call: Call
    at: int  # The log's `now` when its step began.


class _Made(NamedTuple):
    at: int
    id: str | None
    name: str


class CallLog:
    """Models use ids again and turns run side by side, so the order of events decides which call a
    result is of. `now` counts the calls that have been made."""

    def __init__(self, memory: Memory) -> None:
        self.now = 0
        self._made: deque[_Made] = deque(maxlen=_MOST_MADE)  # No turn has had their results yet.
        self._asked: Recent[Asked] = Recent(_MOST_ASKED, memory)
        # For the calls that mods have added, by id and by name, since a loop may give no id.
        self._rooms: WeakValueDictionary[tuple[str, str], AnswerRoom] = WeakValueDictionary()

    def add_asked(self, calls: Mapping[str, Asked], sizes: Mapping[str, int]) -> None:
        self._asked.most = max(_MOST_ASKED, len(calls))
        for id, asked in calls.items():
            self._asked.keep(id, asked, len(id) + len(asked.call[0]) + sizes.get(id, 0))

    def set_added(self, room: AnswerRoom, calls: Iterable[Block]) -> None:
        """These take the place of those that the room's turn had before."""
        for key in [key for key, each in self._rooms.items() if each is room]:
            del self._rooms[key]
        for call in calls:
            self._rooms["id", call.id] = self._rooms["name", call.name] = room

    def room_for(self, name: str, id: str | None) -> AnswerRoom | None:
        return self._rooms.get(("id", id) if id else ("name", name)) if self._rooms else None

    def asked(self, id: str) -> Asked | None:
        return self._asked.recall(id) if id in self._asked else None

    def add_made(self, name: str, id: str | None) -> None:
        self.now += 1
        self._made.append(_Made(self.now, id, name))

    def take(self, id: str, since: int) -> bool:
        """Whether a call with this id has been made. Each answers for one result."""
        return self._take([each for each in self._since(since) if each.id == id])

    def take_by_name(self, name: str | None, since: int) -> bool:
        """`take`, for a call that was made without its id. With no `name`, any will do."""
        unnumbered = (each for each in self._since(since) if each.id is None)
        return self._take([each for each in unnumbered if name in (None, each.name)])

    def _since(self, since: int) -> list[_Made]:
        return list(takewhile(lambda each: each.at > since, reversed(self._made)))

    def _take(self, latest_first: list[_Made]) -> bool:
        if latest_first:
            self._made.remove(latest_first[-1])
        return bool(latest_first)
