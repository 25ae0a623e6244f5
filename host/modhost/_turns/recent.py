"""What a session remembers of its latest prompts or results."""

from collections import OrderedDict
from typing import Generic, TypeVar

_Edit = TypeVar("_Edit")
_MOST_KEPT = 4096


class RecentEdits(Generic[_Edit]):
    """By digest, what mods made of each, or None if they left it as it was."""

    def __init__(self) -> None:
        self._edits: OrderedDict[bytes, _Edit | None] = OrderedDict()

    def __contains__(self, key: bytes) -> bool:
        return key in self._edits

    def recall(self, key: bytes) -> _Edit | None:
        self._edits.move_to_end(key)
        return self._edits[key]

    def keep(self, key: bytes, edit: _Edit | None) -> None:
        self._edits[key] = edit
        self._edits.move_to_end(key)
        if len(self._edits) > _MOST_KEPT:
            self._edits.popitem(last=False)
