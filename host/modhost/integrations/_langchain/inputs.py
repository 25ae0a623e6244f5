"""What is given to an agent from outside, as the mods leave it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langgraph.channels.binop import _get_overwrite
from langgraph.types import Command, Overwrite

from modhost import Session
from modhost.integrations._langchain import history, messages
from modhost.integrations._shared import turn_in
from modhost.turns import Turn

State = Mapping[str, Any]
Read = Callable[[], Awaitable[State]]  # Gives the thread's stored state.

_NEED_NODES = ("prompt.submit", "session.append", "turn.start", "turn.complete")

# The turns whose prompt no run has been given yet. Each prompt's message has its turn's id.
_submitted: WeakValueDictionary[str, Turn] = WeakValueDictionary()
# The sessions that have counted a thread's earlier prompts, for `$.session.turns`.
_counted: WeakSet[Session] = WeakSet()


class Run(NamedTuple):
    input: Any
    turn: Turn | None = None  # The one that it begins.
    lean: bool = False  # Whether it can do without the middleware's nodes.


async def submit(session: Session, prompt: str | list[Any]) -> HumanMessage:
    """Begin a turn ahead of its run."""
    turn = turn_in(session)
    try:
        message: HumanMessage = await history.submitted(turn, HumanMessage(prompt))
    except BaseException as error:
        await turn.fail(error)
        raise
    message.id, _submitted[turn.id] = turn.id, turn
    return message


def turn_for(session: Session, given: Sequence[BaseMessage]) -> tuple[Turn, int]:
    """A run's turn, and where the messages begin that are still to be submitted."""
    if given and (turn := _submitted.pop(given[-1].id or "", None)):
        # A review finds its prompt judged, unless it has been changed since.
        return turn_in(session, turn.id), len(given)
    return turn_in(session), history.unanswered(given)


async def begun(given: Any, session: Session, read: Read) -> Run:
    """Begin the turn of a run that has this input. Raises `PromptDropped`."""
    fields = dict(_fields(given))
    new, before = _messages_in(fields["messages"]), []
    turn, fresh = turn_for(session, new)
    lean = not any(map(session.hears, _NEED_NODES))
    try:
        if not lean or session not in _counted or any(isinstance(m, ToolMessage) for m in new):
            if unfinished := (state := await read()).get("mod_turn"):
                await turn_in(session, unfinished).complete(reason="aborted")
            before = _kept(state, new)
            turn.update(history=partial(messages.rows, [*before, *new[:fresh]]))
            _counted.add(session)
        changed = await history.reviewed(turn, [*before, *new[:fresh]], len(before))
        final = [changed.get(at, message) for at, message in enumerate(new, len(before))]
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
    if isinstance(update, Command):
        return replace(update, update=await reviewed(update.update, session, read))
    fields, same = _fields(update), True
    async with turn_in(session) as turn:
        for place, (name, value) in enumerate(fields):
            if name == "messages" and (turn.hears_prompts or turn.hears_results):
                before = _kept(await read(), new := _messages_in(value))
                changed = await history.reviewed(turn, [*before, *new], len(before))
                final = [changed.get(at, each) for at, each in enumerate(new, len(before))]
                if session.hears("tool.call"):  # Another session may resume the thread.
                    final = [history.marked(m) if isinstance(m, ToolMessage) else m for m in final]
                if final != new:
                    fields[place], same = (name, _in_form_of(value, final)), False
    return update if same else fields if isinstance(update, list | tuple) else dict(fields)


def has_messages(update: Any) -> bool:
    update = update.update if isinstance(update, Command) else update
    return any(name == "messages" for name, _ in _fields(update))


def _fields(update: Any) -> list[tuple[str, Any]]:
    """LangGraph takes a dict, a list of pairs, a dataclass or a model."""
    return list(Command(update=update)._update_as_tuples())


def _kept(state: State, new: list[BaseMessage]) -> list[BaseMessage]:
    replaced = {message.id for message in new}
    return [message for message in state.get("messages", ()) if message.id not in replaced]


def _messages_in(value: Any) -> list[BaseMessage]:
    overwrites, inner = _get_overwrite(value)
    value = inner if overwrites else value
    return (
        [] if value is None else convert_to_messages(value if isinstance(value, list) else [value])
    )


def _in_form_of(value: Any, final: list[BaseMessage]) -> Any:
    return Overwrite(final) if _get_overwrite(value)[0] else final
