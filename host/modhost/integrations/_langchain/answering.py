"""Passes a result through the mods of the agent that asked for it, as it is given to a graph.

The agent marks its replies, since that graph may have other models, whose calls are none of
the mods' business.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall

from modhost import Session, blocking
from modhost.integrations._langchain import asking, forms, history, inputs, messages
from modhost.integrations._langchain.held import Held
from modhost.integrations._langchain.inputs import State

_Asked = dict[str, tuple[str, ToolCall]]  # By its id, each call, after the mark of its reply.
_Answered = dict[str, set[str]]  # By each mark, the ids of the calls that an update answers.


def has_results(update: Any) -> bool:
    return any(map(_is_new_result, _readable(forms.messages_in(update))))


def passed(update: Any, agents: Iterable[Held], state: State) -> Any:
    answered = _answered(update, state)
    for agent in _askers(agents, answered):
        work = partial(_judged, update, state, agent, answered)
        update = blocking.on_loop(agent.session_now(), work)
    return update


async def apassed(update: Any, agents: Iterable[Held], state: State) -> Any:
    answered = _answered(update, state)
    for agent in _askers(agents, answered):
        update = await _judged(update, state, agent, answered, await agent.session())
    return update


def _answered(update: Any, state: State) -> _Answered:
    asked: _Asked = {}
    answered: _Answered = {}
    for message in _readable(forms.messages_in(state)):
        _note_calls(message, asked)
    for message in forms.messages_in(update):
        _note_calls(message, asked)
        if _is_new_result(message) and (id := history.call_id(message)) in asked:
            answered.setdefault(asked[id][0], set()).add(id)
    return answered


def _note_calls(message: BaseMessage, asked: _Asked) -> None:
    """A client's copy of a stored reply may have lost its mark, and another model may use an id
    again."""
    if isinstance(message, AIMessage):
        for call in message.tool_calls:
            mark, id = asking.mark_in(message), call["id"] or ""
            if mark or id not in asked or asked[id][1] != call:
                asked[id] = mark, call


def _askers(agents: Iterable[Held], answered: _Answered) -> list[Held]:
    names = {asking.name_in(mark) for mark in answered}
    return [agent for agent in agents if agent.name in names]


async def _judged(
    update: Any, state: State, agent: Held, answered: _Answered, session: Session, *_: object
) -> Any:
    calls = answered.get(asking.mark_of(agent.name, session), ())

    def answers(message: BaseMessage) -> bool:
        return _is_new_result(message) and history.call_id(message) in calls

    known = {"messages": _readable(forms.messages_in(state))}
    return await inputs.reviewed(update, session, inputs.having(known), only=answers)


def _is_new_result(message: BaseMessage) -> bool:
    return messages.is_result(message) and not history.has_passed(message)


def _readable(found: Iterable[BaseMessage]) -> Sequence[BaseMessage]:
    """A graph may keep things of its own under `messages`, which it converts for the agent."""
    try:
        return list(found)
    except (NotImplementedError, ValueError, KeyError, TypeError):
        return ()
