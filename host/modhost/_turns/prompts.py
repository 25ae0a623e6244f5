"""The prompts that a session's mods have judged, so that a history need not pass them twice."""

import hashlib
from collections.abc import Sequence
from sys import getsizeof
from typing import Any

from modhost._base.recent import Memory, Recent
from modhost._turns import rows

_MOST_KEPT = 4096  # Two for each prompt that mods changed.


class JudgedPrompts:
    """It keeps a digest of each prompt, and the text of only those that mods changed. A prompt that
    has been forgotten is judged again."""

    def __init__(self, memory: Memory) -> None:
        self._edits: Recent[list[str | int] | None] = Recent(_MOST_KEPT, memory)

    def outcome(self, parts: Sequence[Any]) -> list[Any] | None:
        """What the mods made of these parts, or None if they have not seen them."""
        if (key := _key(parts)) not in self._edits:
            return None
        if (edit := self._edits.recall(key)) is None:
            return list(parts)
        files = rows.files_of(parts)
        return [part if isinstance(part, str) else files[part] for part in edit]

    def add(self, parts: Sequence[Any], final: Sequence[Any]) -> None:
        """Either may come back in a history: the client has `parts`, and the run stores `final`."""
        places = {id(file): place for place, file in enumerate(rows.files_of(parts))}
        edit = [part if isinstance(part, str) else places[id(part)] for part in final]
        self._edits.keep(_key(parts), edit, sum(map(getsizeof, edit)))
        self._edits.keep(_key(final), None)


def _key(parts: Sequence[Any]) -> bytes:
    """It covers all that mods see. A framework may have joined the texts into one."""
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    said = f"{rows.shown_blocks(rows.files_of(parts))!r}{text}"
    return hashlib.sha256(said.encode(errors="surrogatepass")).digest()
