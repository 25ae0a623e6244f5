"""The results that a session's mods have judged, so that a history need not pass them twice."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from sys import getsizeof
from typing import Any, NamedTuple

import orjson

from modhost._base.json_cost import weight
from modhost._base.recent import Memory, Recent
from modhost._tools.views import View
from modhost._turns import rows

_MOST_KEPT = 4096  # Two for each result that mods changed.


class Result(NamedTuple):
    """`parts` are texts and other objects, as in a prompt."""

    parts: list[Any]
    is_error: bool

    def block(self, id: str) -> dict[str, Any]:
        """As the answer to a call, in a row."""
        block = {"type": "tool_result", "tool_use_id": id, "content": rows.blocks_of(self.parts)}
        return block | {"is_error": self.is_error}


# The result as it was given may hold what only a hook on `tool.call` would remove.
_LOST = Result(["[This result was withheld, since the mods' edit of it is no longer kept.]"], True)


class JudgedResults:
    """It keeps a digest of each result, and the parts of only those that mods changed."""

    def __init__(self, memory: Memory) -> None:
        self._edits: Recent[Result | None] = Recent(_MOST_KEPT, memory)

    def outcome(self, id: str, given: Result) -> Result | None:
        """What the mods made of this result, or None if they have not seen it."""
        if (key := _key(id, given.parts)) not in self._edits:
            return None
        if (edit := self._edits.recall(key)) is None:
            return given
        files = rows.files_of(given.parts)
        parts = [files[part] if type(part) is int else part for part in edit.parts]
        return Result(parts, edit.is_error)

    def add(self, id: str, given: Result, final: Result) -> None:
        """Either may come back in a history: a client has `given`, and the run stores `final`."""
        self._edits.keep(_key(id, final.parts), None)
        if final != given:
            parts = _by_place(final, given)
            size = sum(getsizeof(p) if type(p) in (str, int) else weight(_json(p)) for p in parts)
            self._edits.keep(_key(id, given.parts), Result(parts, final.is_error), size, _LOST)


def _by_place(final: Result, given: Result) -> list[Any]:
    """A file that mods left alone comes with the result each time, so it need not be kept.
    Its place is among the files alone, since `_key` does not say where the texts lie."""
    places = {id(part): at for at, part in enumerate(rows.files_of(given.parts))}
    return [places.get(id(part), part) for part in final.parts]


def _key(id: str, parts: Sequence[Any]) -> bytes:
    """Some models use an id again. A framework may have joined the texts into one."""
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    digest = hashlib.sha256(f"{id!r}{len(text)} ".encode())
    digest.update(text.encode(errors="surrogatepass"))
    for part in rows.files_of(parts):
        digest.update(_json(part))
    return digest.digest()


def _json(part: Any) -> bytes:
    if type(part) is dict:  # A mod may have written it, too large to go through in Python.
        with suppress(TypeError):
            return orjson.dumps(part, option=orjson.OPT_SORT_KEYS)
    return orjson.dumps(View(part).shown, option=orjson.OPT_SORT_KEYS)
