"""Tool results that mods have judged, and the way through `tool.call` for one made elsewhere."""

import hashlib
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from modhost._tools.text import as_text
from modhost._tools.views import Shown, View
from modhost._turns import rows
from modhost._turns.step import Mods

Call = tuple[str, Mapping[str, Any]]  # A tool's name and arguments.

_MOST_RESULTS = 4096
_UNTOUCHED = object()


class Result(NamedTuple):
    """`parts` are texts and other objects, as in a prompt."""

    parts: list[Any]
    is_error: bool


class JudgedResults:
    """It keeps a digest of each result, and the parts of only those that mods changed."""

    def __init__(self) -> None:
        self._edits: OrderedDict[bytes, Result | None] = OrderedDict()

    def outcome(self, id: str, given: Result) -> Result | None:
        """What the mods made of this result, or None if they have not seen it."""
        if (key := _key(id, given.parts)) not in self._edits:
            return None
        self._edits.move_to_end(key)
        if (edit := self._edits[key]) is None:
            return given
        parts = [given.parts[part] if type(part) is int else part for part in edit.parts]
        return Result(parts, edit.is_error)

    def add(self, id: str, given: Result, final: Result) -> None:
        """Either may come back in a history: a client has `given`, and the run stores `final`."""
        self._keep(_key(id, final.parts), None)
        if final != given:
            self._keep(_key(id, given.parts), Result(_by_place(final, given), final.is_error))

    def _keep(self, key: bytes, edit: Result | None) -> None:
        self._edits[key] = edit
        self._edits.move_to_end(key)
        if len(self._edits) > _MOST_RESULTS:
            self._edits.popitem(last=False)


async def called(
    mods: Mods, id: str, call: Call | None, given: Result, output: Shown | None
) -> Result:
    """Raise `tool.call`, with a result that is already there as core's answer."""
    name, arguments = call or ("unknown", {})
    if any(tool.name == name for tool in mods.tools):
        return given  # A hook is that tool, and would run again.
    if output is None:
        alone = len(given.parts) == 1 and isinstance(given.parts[0], str)
        output = Shown(None, given.parts[0] if alone else rows.blocks_of(given.parts), _parts_in)
    shown = Shown(_UNTOUCHED, output.form, is_error=given.is_error)
    answer = await mods.call_tool(name, arguments, lambda _: shown, id=id)
    if "deny" in answer:
        return Result([answer["deny"]], True)
    parts = given.parts if answer["result"] is _UNTOUCHED else output.rebuild(answer["result"])
    return Result([*parts, *(answer.get("context") or ())], bool(answer.get("isError")))


def _parts_in(edited: Any) -> list[Any]:
    """A mod can only write JSON, so any other object is one of the result's own."""
    if type(edited) is not list or not all(map(_is_block, edited)):
        return [as_text(edited)]
    return rows.given_parts(edited)


def _is_block(part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(part.get("text" if part.get("type") == "text" else "type"), str)
    return not isinstance(part, int | float | list | None)


def _by_place(final: Result, given: Result) -> list[Any]:
    """A file that mods left alone comes with the result each time, so it need not be kept."""
    places = {id(part): at for at, part in enumerate(given.parts) if not isinstance(part, str)}
    return [places.get(id(part), part) for part in final.parts]


def _key(id: str, parts: Sequence[Any]) -> bytes:
    """Some models use an id again. A framework may have joined the texts into one."""
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    files = [View(part).shown for part in parts if not isinstance(part, str)]
    digest = hashlib.sha256(f"{id!r}{len(text)} {text}".encode(errors="surrogatepass"))
    digest.update(orjson.dumps(files, option=orjson.OPT_SORT_KEYS))
    return digest.digest()
