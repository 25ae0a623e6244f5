"""The calls that `Session.call_tool` has answered, whose results no turn has been given yet."""

from collections import Counter

_MOST_CALLS = 4096


class MadeCalls:
    """A call that was made without its id is known by its tool's name."""

    def __init__(self) -> None:
        self._ids: dict[str, None] = {}
        self._names: Counter[str] = Counter()

    def add(self, name: str, id: str | None) -> None:
        if id:
            self._ids[id] = None
        else:
            self._names[name] += 1
        for each in (self._ids, self._names):
            if len(each) > _MOST_CALLS:  # An embedder may call tools and have no turns.
                del each[next(iter(each))]

    def take(self, id: str, name: str | None) -> bool:
        """Whether this call was made. One whose `name` is not known may be any that had no id."""
        if id in self._ids:
            del self._ids[id]
            return True
        if (name := name or next(iter(self._names), "")) not in self._names:
            return False
        self._names[name] -= 1
        if not self._names[name]:
            del self._names[name]
        return True

    def discard(self, id: str) -> None:
        self._ids.pop(id, None)

    def clear(self) -> None:
        self._ids.clear()
        self._names.clear()
