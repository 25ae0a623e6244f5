"""What a session remembers of its latest prompts, results or calls."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from modhost._base.errors import CallError
from modhost._base.shares import Allowance

_Value = TypeVar("_Value")
_FREE_BYTES = 2048  # Of each entry, so that small ones are kept however full the tenant is.


class Recent(Generic[_Value]):
    """It forgets the oldest entries when there are over `most`, or when `room` is used up."""

    def __init__(self, most: int, room: Allowance) -> None:
        self.most = most
        self._room = room
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._charged: OrderedDict[Hashable, None] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def recall(self, key: Hashable) -> _Value:
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def keep(self, key: Hashable, value: _Value, size: int = 0) -> None:
        self._forget(key)
        if (charge := max(0, size - _FREE_BYTES)) and not self._take(charge):
            return
        self._entries[key] = value, charge
        if charge:
            self._charged[key] = None
        while len(self._entries) > self.most:
            self._forget(next(iter(self._entries)))

    def _take(self, size: int) -> bool:
        while True:
            try:
                self._room.take(size)
            except CallError:
                if not self._charged:
                    return False
                self._forget(next(iter(self._charged)))
            else:
                return True

    def _forget(self, key: Hashable) -> None:
        if key in self._entries:
            self._room.take(-self._entries.pop(key)[1])
            self._charged.pop(key, None)
