"""What a session remembers of its latest prompts, results or calls, within its tenant's room."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")
_Place = tuple["Recent[Any]", Hashable]

_SMALL_BYTES = 2048  # An entry up to this size takes no room, and so is never displaced.


class Room:
    """The large entries of all of a tenant's sessions. A new one displaces the oldest."""

    def __init__(self, most_bytes: int) -> None:
        self._left = most_bytes
        self._most = most_bytes
        self._sizes: OrderedDict[_Place, int] = OrderedDict()

    def take(self, place: _Place, size: int) -> bool:
        if size > self._most:
            return False
        while size > self._left:
            recent, key = next(iter(self._sizes))
            recent.displace(key)
        self._sizes[place] = size
        self._left -= size
        return True

    def give_back(self, place: _Place) -> None:
        self._left += self._sizes.pop(place)


class Memory:
    """One session's use of the room."""

    __slots__ = ("room", "users")

    def __init__(self, room: Room) -> None:
        self.room = room
        self.users: tuple[Recent[Any], ...] = ()

    def close(self) -> None:
        users, self.users = self.users, ()
        for recent in users:
            recent.displace_all()
        self.room = Room(0)


class Recent(Generic[_Value]):
    """It forgets the oldest entries when there are over `most`."""

    def __init__(self, most: int, memory: Memory) -> None:
        self.most = most
        self._memory = memory
        self._values: OrderedDict[Hashable, _Value] = OrderedDict()
        self._remnants: dict[Hashable, _Value | None] = {}  # Of the entries that take room.

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def recall(self, key: Hashable) -> _Value:
        self._values.move_to_end(key)
        return self._values[key]

    def keep(
        self, key: Hashable, value: _Value, size: int = 0, remnant: _Value | None = None
    ) -> None:
        """If the value is displaced, a `remnant` is remembered in its place."""
        self._forget(key)
        if size <= _SMALL_BYTES:
            self._values[key] = value
        elif self._memory.room.take((self, key), size):
            self._values[key], self._remnants[key] = value, remnant
            if self not in self._memory.users:
                self._memory.users += (self,)
        elif remnant is not None:
            self._values[key] = remnant
        while len(self._values) > self.most:
            self._forget(next(iter(self._values)))

    def displace(self, key: Hashable) -> None:
        self._memory.room.give_back((self, key))
        if (remnant := self._remnants.pop(key)) is None:
            del self._values[key]
        else:
            self._values[key] = remnant

    def displace_all(self) -> None:
        for key in list(self._remnants):
            self.displace(key)

    def _forget(self, key: Hashable) -> None:
        if key in self._remnants:
            self.displace(key)
        self._values.pop(key, None)
