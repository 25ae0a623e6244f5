"""Passes the answer to each of a turn's tool calls through the mods once, wherever it was made."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from modhost._base.errors import LimitExceeded
from modhost._base.json_cost import weight
from modhost._base.pacing import InThread, walk
from modhost._tools.growth import Outgrown
from modhost._tools.large_results import bounded
from modhost._tools.text import as_text, as_text_paced
from modhost._tools.views import Shown, View
from modhost._turns import rows
from modhost._turns.added_calls import AnswerRoom
from modhost._turns.appending import appended
from modhost._turns.call_log import Asked, Call, CallLog
from modhost._turns.reply import Block
from modhost._turns.results import JudgedResults, Result
from modhost._turns.step import Mods
from modhost_abi.events.fields import same
from modhost_abi.events.shapes import MAX_ENTRIES

_WITHHELD = "[This result was withheld, since its call is not known.]"
_UNTOUCHED = object()
_EVENTS = "tool.call", "history.result", "session.append"


class Answers:
    """One turn's. `Turn` describes what it does."""

    def __init__(
        self, mods: Mods, judged: JudgedResults, log: CallLog, in_thread: InThread
    ) -> None:
        self._mods = mods
        self._judged = judged
        self._log = log
        self._in_thread = in_thread
        self._room: AnswerRoom | None = None
        self._began = self._step_began = log.now
        self._asked: dict[str, Asked] = {}  # The latest step's calls.
        self._answered: set[str] = set()  # The calls whose results have passed since that step.

    @property
    def heard(self) -> bool:
        return any(map(self._mods.hears, _EVENTS))

    def begin_step(self) -> None:
        """A loop may make a call while the rest of the reply is still being streamed."""
        self._answered.clear()
        self._step_began = self._log.now

    def end_step(
        self, calls: Mapping[str, Call], blocks: Sequence[Block] = (), added: Sequence[Block] = ()
    ) -> None:
        """`blocks` are those of the calls, if mods may have written them, and `added` are those
        that the model did not make."""
        if added or self._room:
            self._room = self._room or AnswerRoom(self._mods.limits)
            self._log.set_added(self._room, added)
        self._asked = {id: Asked(call, self._step_began) for id, call in calls.items()}
        if calls and self._mods.hears("tool.call"):
            self._log.add_asked(self._asked, {each.id: weight(each.json) for each in blocks})

    def end_turn(self) -> None:
        if self._room is not None:
            self._log.set_added(self._room, ())

    async def append(
        self, id: str, given: Result, refused: bool, in_history: Callable[[], Call | None]
    ) -> Result:
        call = self._asked[id].call if id in self._asked else self._call(id, in_history())
        if not (self._was_made(id, call) or refused):
            given = await self._called(id, call, given, None)
        final = await self._appended(id, given)
        self._remember(id, final)
        return final

    async def parts_of_answer(self, answer: Mapping[str, Any]) -> list[str]:
        if not answer.keys() & {"deny", "result"}:
            raise TypeError('Give a tool\'s own dict as call_tool does, in {"result": ...}')
        text = await walk(self._in_thread, as_text_paced, answer.get("deny", answer.get("result")))
        return [text, *(answer.get("context") or ())]

    def note(self, id: str, result: Result) -> None:
        if self.heard:
            self._log.take(id, self._step_began)
            self._remember(id, result)

    async def review(
        self, id: str, given: Result, call: Call | None, old: bool, new: bool, output: Shown | None
    ) -> Result:
        if not self.heard:
            return given
        final, call = given, None if old and not new else self._call(id, call)
        if not new and (known := self._judged.outcome(id, given)) is not None:
            lacked_its_call = known.parts == [_WITHHELD] and given.parts != [_WITHHELD]
            if not (lacked_its_call and call):
                return known
        if new or not (old or self._was_made(id, call)):
            final = await self._called(id, call, given, output)
        else:
            final = await self._recalled(id, given, output)
        final = await self._appended(id, final)
        self._judged.add(id, given, final)
        return final

    def _remember(self, id: str, result: Result) -> None:
        self._answered.add(id)
        if self.heard:
            self._judged.add(id, result, result)

    def _find(self, id: str) -> Asked | None:
        return self._asked.get(id) or self._log.asked(id)

    def _call(self, id: str, told: Call | None) -> Call | None:
        """A history may have only the tool's name, or nothing of the call."""
        if (asked := self._find(id)) and told in (None, (asked.call[0], {})):
            return asked.call
        return told

    def _was_made(self, id: str, call: Call | None) -> bool:
        """Whether the call has passed the mods since the model asked for it."""
        asked = self._find(id)
        if self._log.take(id, asked.at if asked else 0) or id in self._answered:
            return True
        return self._log.take_by_name(call[0] if call else None, asked.at if asked else self._began)

    async def _called(
        self, id: str, call: Call | None, given: Result, output: Shown | None
    ) -> Result:
        """Raise `tool.call`, with a result that is already there as core's answer."""
        # A hook that is itself the tool would run again.
        is_a_mods = call is not None and any(tool.name == call[0] for tool in self._mods.tools)
        if is_a_mods or not self._mods.hears("tool.call"):
            return await self._recalled(id, given, output)
        if call is None:  # Under any other name it would pass a guard on its tool.
            logging.getLogger("modhost").warning(
                "The result of the call %.200r was withheld, since mods cannot be told its tool. "
                "Give the call or its tool's name with it.",
                id,
            )
            return Result([_WITHHELD], True)
        output = output or _as_output(given)
        shown, before = Shown(_UNTOUCHED, output.form, is_error=given.is_error), self._log.now
        try:
            answer = await self._mods.call_tool(*call, lambda _: shown, id=id, on_large="text")
        finally:
            self._log.take(id, before)
        if "deny" in answer:
            return Result([answer["deny"]], True)
        parts = given.parts if answer["result"] is _UNTOUCHED else output.rebuild(answer["result"])
        return Result([*parts, *(answer.get("context") or ())], bool(answer.get("isError")))

    async def _recalled(self, id: str, given: Result, output: Shown | None) -> Result:
        """Raise `history.result`, where `tool.call` would have guards count or ask again."""
        if not self._mods.hears("history.result"):
            return given
        output = output or _as_output(given)
        view = View(Shown(output.form, output.form))  # Its form may have hidden parts.
        answer = await self._mods.dispatch(
            "history.result", {"tool_use_id": id}, lambda e: {"result": view.shown}
        )
        if same(answer["result"], view.shown):
            return given
        try:
            most = self._mods.limits.added_values
            edited = await walk(self._in_thread, bounded, answer["result"], [view], "text", most)
        except Outgrown as outgrown:
            return Result([f"This result was withheld: {outgrown}"], True)
        return Result(output.rebuild(edited), given.is_error)

    async def _appended(self, id: str, result: Result) -> Result:
        block = result.block(id)
        if (edited := await appended(self._mods, "tool-result", "user", [block])) is None:
            return result
        if (room := self._log.room_for("", id)) and not room.takes(edited):
            raise LimitExceeded(room.refusal)
        contents = (each.get("content", each) for each in edited if type(each) is dict)
        parts = [part for each in contents for part in rows.parts_of(each, block["content"])]
        return Result(parts, result.is_error)


def _as_output(result: Result) -> Shown:
    alone = len(result.parts) == 1 and isinstance(result.parts[0], str)
    return Shown(
        None,
        result.parts[0] if alone else rows.blocks_of(result.parts),
        partial(_parts_in, len(result.parts) + MAX_ENTRIES),
    )


def _parts_in(most: int, edited: Any) -> list[Any]:
    """A mod can only write JSON, so any other object is one of the result's own."""
    if type(edited) is not list or len(edited) > most or not all(map(_is_block, edited)):
        return [as_text(edited)]
    return rows.given_parts(edited)


def _is_block(part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(part.get("text" if part.get("type") == "text" else "type"), str)
    return not isinstance(part, int | float | list | None)
