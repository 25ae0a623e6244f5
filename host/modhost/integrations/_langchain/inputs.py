"""What is given to an agent from outside, as the mods leave it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.types import Command, Overwrite

from modhost import Session
from modhost.integrations._langchain import history, messages
from modhost.integrations._langchain.submitting import turn_for
from modhost.integrations._shared import turn_in
from modhost.turns import Turn

State = Mapping[str, Any]
Read = Callable[[], Awaitable[State]]  # Gives the thread's stored state.

_NEED_NODES = ("prompt.submit", "session.append", "turn.start", "turn.complete")

# The sessions that have counted a thread's earlier prompts, for `$.session.turns`.
_counted: WeakSet[Session] = WeakSet()


class Run(NamedTuple):
    input: Any
    turn: Turn | None = None  # The one that it begins.
    lean: bool = False  # Whether it can do without the middleware's nodes.


async def begun(given: Any, session: Session, read: Read, may_be_lean: bool) -> Run:
    """Begin the turn of a run that has this input. Raises `PromptDropped`."""
    fields = dict(_fields(given))
    new, before = _messages_in(fields["messages"]), []
    turn, fresh = turn_for(session, new)
    lean = may_be_lean and not any(map(session.hears, _NEED_NODES))
    try:
        if not lean or session not in _counted or any(map(messages.is_result, new)):
            if unfinished := (state := await read()).get("mod_turn"):
                await turn_in(session, unfinished).complete(reason="aborted")
            before = _kept(state, new)
            turn.update(history=partial(messages.rows, [*before, *new[:fresh]]))
            _counted.add(session)
        final = [*await _judged(turn, before, new[:fresh]), *new[fresh:]]
        for at in range(fresh, len(new)):
            if messages.is_prompt(new[at]):
                final[at] = await history.submitted(turn, new[at])
    except BaseException as error:
        await turn.fail(error)
        raise
    if final != new:
        fields["messages"] = _in_form_of(fields["messages"], final)
    return Run(fields | {"mod_turn": turn.id, "mod_lean": lean}, turn, lean)


async def reviewed(update: Any, session: Session, read: Read) -> Any:
    """An update of a thread's state, or a `Command` with one. It begins no turn."""
    async with turn_in(session) as turn:
        if not (is_for_mods(update) and (turn.hears_prompts or turn.hears_results)):
            return update
        # Another session may resume the thread, and must know which results have passed.
        return await written(update, turn, await read(), mark=session.hears("tool.call"))


async def written(update: Any, turn: Turn, state: State, *, mark: bool = False) -> Any:
    """The same update, unless mods change one of its messages."""
    if isinstance(update, Command):
        return replace(update, update=await written(update.update, turn, state, mark=mark))
    fields, same = _fields(update), True
    for place, (name, value) in enumerate(fields):
        if name == "messages":
            new = _messages_in(value)
            final = await _judged(turn, _kept(state, new), new)
            final = [history.marked(m) if mark and messages.is_result(m) else m for m in final]
            if final != new:
                fields[place], same = (name, _in_form_of(value, final)), False
    return update if same else fields if isinstance(update, list | tuple) else dict(fields)


def is_for_mods(update: Any) -> bool:
    """Whether it has a prompt or a tool's result."""
    values = (value for name, value in _fields(update) if name == "messages")
    written = (message for value in values for message in _messages_in(value))
    return any(messages.is_prompt(each) or messages.is_result(each) for each in written)


def has_messages(update: Any) -> bool:
    return any(name == "messages" for name, _ in _fields(update))


async def _judged(turn: Turn, before: list[BaseMessage], new: list[BaseMessage]) -> list[Any]:
    changed = await history.reviewed(turn, [*before, *new], len(before))
    return [changed.get(at, message) for at, message in enumerate(new, len(before))]


def _fields(update: Any) -> list[tuple[str, Any]]:
    """LangGraph takes a dict, a list of pairs, a dataclass or a model."""
    command = update if isinstance(update, Command) else Command(update=update)
    return list(command._update_as_tuples())


def _kept(state: State, new: list[BaseMessage]) -> list[BaseMessage]:
    replaced = {message.id for message in new}
    return [message for message in state.get("messages", ()) if message.id not in replaced]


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
