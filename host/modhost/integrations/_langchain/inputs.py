"""What is given to an agent from outside, as the mods leave it."""

import copy
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Overwrite, Send

from modhost import Session
from modhost.integrations._langchain import forms, history, messages, submitting
from modhost.integrations._langchain.endings import has_run
from modhost.integrations._shared import turn_in
from modhost.turns import Turn

State = Mapping[str, Any]
Read = Callable[[], Awaitable[State]]  # Gives the thread's stored state.

_NEED_NODES = ("prompt.submit", "session.append", "turn.start", "turn.complete")

# The sessions that have counted a thread's earlier prompts, for `$.session.turns`.
_counted: WeakSet[Session] = WeakSet()
_unprompted: WeakSet[Turn] = WeakSet()


class Run(NamedTuple):
    input: Any
    turn: Turn | None = None  # The one that it begins.
    lean: bool = False  # Whether it can do without the middleware's nodes.


async def begun(
    given: Any, session: Session, read: Read, may_be_lean: bool, whole: RunnableConfig
) -> Run:
    """Begin the turn of a run that has this input. Raises `PromptDropped`."""
    if "__root__" in (fields := dict(_fields(given))):  # It is no state, as LangGraph will say.
        return Run(given)
    new = _messages_in(fields.get("messages"))
    state: State = {}
    turn, fresh = submitting.turn_for(session, new, whole)
    lean = may_be_lean and not any(map(session.hears, _NEED_NODES))
    try:
        if not lean or session not in _counted or any(map(messages.is_result, new)):
            if unfinished := (state := await read()).get("mod_turn"):
                await turn_in(session, unfinished).complete(reason="aborted")
            _counted.add(session)
        final = await _submitted(turn, state, new, fresh)
    except BaseException as error:
        await turn.fail(error)
        raise
    if not new:
        _unprompted.add(turn)
    elif final != new:
        fields["messages"] = _in_form_of(fields["messages"], final)
    return Run(fields | {"mod_turn": turn.id, "mod_lean": lean}, turn, lean)


def begins_with_messages(given: Any) -> bool:
    """Whether an outer graph's input begins a run, and has prompts or results."""
    return not isinstance(given, Command | Send) and is_for_mods(given)


async def begun_ahead(given: Any, session: Session, read: Read) -> Run:
    """`begun`, for an outer graph. Its input keeps its form, and its agent takes the turn over."""
    value = dict(_fields(given))["messages"]
    new, turn = _messages_in(value), turn_in(session)
    fresh = submitting.first_to_submit(session, new)
    begins = turn.hears_prompts and any(map(messages.is_prompt, new[fresh:]))
    try:
        if begins:
            final = await _submitted(turn, await read(), new, fresh)
            final[fresh:] = map(partial(submitting.marked, session), new[fresh:], final[fresh:])
        elif turn.hears_prompts or (turn.hears_results and any(map(messages.is_result, new))):
            final = await _judged(turn, await read(), new)
        else:
            final = new
    except BaseException as error:
        await turn.fail(error)
        raise
    if final != new:
        whole = _overwrite(value)
        edited = forms.as_given(whole.value if whole else value, new, final)
        given = forms.with_messages(given, Overwrite(edited) if whole else edited)
    if not begins:
        await turn.complete()
    return Run(given, turn if begins else None)


async def reviewed(update: Any, session: Session, read: Read) -> Any:
    """An update of a thread's state, or a `Command` with one. It begins no turn."""
    async with turn_in(session) as turn:
        if not (is_for_mods(update) and (turn.hears_prompts or turn.hears_results)):
            return update
        # Another session may resume the thread, and must know which results have passed.
        return await written(update, turn, await read(), mark=session.hears("tool.call"))


def awaits_its_prompt(turn: Turn) -> bool:
    """Its input had no messages, so a middleware is to write them."""
    return turn in _unprompted and not has_run(turn)


async def written(update: Any, turn: Turn, state: State, *, mark: bool = False) -> Any:
    """The same update, unless mods change one of its messages."""
    inner = partial(written, turn=turn, state=state, mark=mark)
    if isinstance(update, Send):
        sent = copy.copy(update)
        sent.arg = await inner(update.arg)
        return sent
    if isinstance(update, Command):
        routes = [await inner(each) for each in _routes(update)]
        goto = update.goto if routes == _routes(update) else routes
        return replace(update, update=await inner(update.update), goto=goto)
    fields, same = _fields(update), True
    for place, (name, value) in enumerate(fields):
        if name == "messages":
            new = _messages_in(value)
            if awaits_its_prompt(turn):
                _unprompted.discard(turn)
                final = await _submitted(turn, state, new, history.unanswered(new))
            else:
                final = await _judged(turn, state, new)
            final = [history.marked(m) if mark and messages.is_result(m) else m for m in final]
            if final != new:
                fields[place], same = (name, _in_form_of(value, final)), False
    return update if same else fields if isinstance(update, list | tuple) else dict(fields)


def is_for_mods(update: Any) -> bool:
    """Whether it has a prompt or a tool's result."""
    if isinstance(update, Send):
        return is_for_mods(update.arg)
    if isinstance(update, Command):
        return any(map(is_for_mods, [update.update, *_routes(update)]))
    values = (value for name, value in _fields(update) if name == "messages")
    written = (message for value in values for message in _messages_in(value))
    return any(messages.is_prompt(each) or messages.is_result(each) for each in written)


async def _submitted(turn: Turn, state: State, new: list[BaseMessage], fresh: int) -> list[Any]:
    """The prompts from `fresh` on are the turn's own."""
    if state or fresh:
        replaced = {message.id for message in new[fresh:]} - {None}
        earlier = [m for m in _merged(state, new[:fresh])[0] if m.id not in replaced]
        turn.update(history=partial(messages.rows, earlier))
    final = await _judged(turn, state, new[:fresh]) + new[fresh:]
    prompts = [at for at in range(fresh, len(new)) if messages.is_prompt(new[at])]
    for at in prompts:
        final[at] = await history.submitted(turn, new[at], last=at == prompts[-1])
    return final


async def _judged(turn: Turn, state: State, new: list[BaseMessage]) -> list[Any]:
    if not new:
        return []
    whole, places = _merged(state, new)
    changed = await history.reviewed(turn, whole, places)
    return [changed.get(at, message) for at, message in zip(places, new, strict=True)]


def _merged(state: State, new: list[BaseMessage]) -> tuple[list[BaseMessage], list[int]]:
    """The history to come, and where each of `new` lies in it. One that has a stored message's id
    takes its place, so a result that a model has read stays an old one."""
    whole = messages.stored(state)
    by_id = {message.id: at for at, message in enumerate(whole) if message.id}
    places = []
    for message in new:
        places.append(at := by_id.pop(message.id or "", len(whole)))
        whole[at : at + 1] = [message]
    return whole, places


def _routes(command: Command[Any]) -> list[Any]:
    return list(command.goto) if isinstance(command.goto, list | tuple) else [command.goto]


def _fields(update: Any) -> list[tuple[str, Any]]:
    """LangGraph takes a dict, a list of pairs, a dataclass or a model."""
    return list(Command(update=update)._update_as_tuples())


def _messages_in(value: Any) -> list[BaseMessage]:
    value = whole.value if (whole := _overwrite(value)) else value
    if value is None:
        return []
    return convert_to_messages(value if isinstance(value, list) else [value])


def _in_form_of(value: Any, final: list[BaseMessage]) -> Any:
    return Overwrite(final) if _overwrite(value) else final


def _overwrite(value: Any) -> Overwrite | None:
    """It has two forms in JSON. Any other would be no message, and so is an error."""
    match value:
        case {"__overwrite__": inner} | {"type": "__overwrite__", "value": inner}:
            return Overwrite(inner)
    return value if isinstance(value, Overwrite) else None
