"""Passes a result through the mods of the agent that asked for it, as a graph around it gets it.

The agent marks its replies there, since that graph may have other models, whose calls are none of
the mods' business.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph._internal._runnable import RunnableCallable
from langgraph.pregel._read import ChannelRead

from modhost import Session, blocking
from modhost.integrations._langchain import forms, history, inputs, messages, nesting
from modhost.integrations._langchain.agent import ModAgent
from modhost.integrations._langchain.configs import HELD
from modhost.integrations._langchain.graphs import Graph
from modhost.integrations._langchain.held import Held
from modhost.integrations._langchain.inputs import State


def has_results(update: Any) -> bool:
    return any(map(_is_new_result, _readable(forms.messages_in(update))))


def passed(update: Any, agents: Iterable[Held], state: State) -> Any:
    for agent, calls in _askers(update, agents, state):
        work = partial(_judged, update, state, calls)
        update = blocking.on_loop(agent.session_now(), work)
    return update


async def apassed(update: Any, agents: Iterable[Held], state: State) -> Any:
    for agent, calls in _askers(update, agents, state):
        update = await _judged(update, state, calls, await agent.session())
    return update


def judge_writes(graph: Graph) -> None:
    """Have what its nodes return pass before it is written, unless an agent has seen to that."""
    for name, node in graph.builder.nodes.items() if "messages" in graph.channels else ():
        if not isinstance(node.runnable, ModAgent):
            writers = [_WRITER, *graph.nodes[name].writers]
            graph.nodes[name] = graph.nodes[name].copy({"writers": writers})


def _written(update: Any, config: RunnableConfig) -> Any:
    return passed(update, *found) if (found := _around(update, config)) else update


async def _awritten(update: Any, config: RunnableConfig) -> Any:
    return await apassed(update, *found) if (found := _around(update, config)) else update


_WRITER = RunnableCallable(_written, _awritten, name="mods", trace=False, recurse=False)


def _around(update: Any, config: RunnableConfig) -> tuple[Iterable[Held], State] | None:
    """`update_state` runs a node's writers too, and has judged its update by then."""
    agents = config["configurable"].get(HELD)
    if agents is None or not has_results(update):
        return None
    return agents(), ChannelRead.do_read(config, select=["messages"])


def _askers(update: Any, agents: Iterable[Held], state: State) -> Iterator[tuple[Held, set[str]]]:
    """Each agent that `update` has a result for, with the ids of those calls."""
    askers: dict[str, nesting.Path | None] = {}
    calls: dict[nesting.Path | None, set[str]] = {}
    for message in _readable(forms.messages_in(state)):
        _note_calls(message, askers)
    for message in forms.messages_in(update):
        _note_calls(message, askers)
        if _is_new_result(message):
            calls.setdefault(askers.get(id := history.call_id(message)), set()).add(id)
    if calls.keys() - {None}:
        yield from ((agent, calls[agent.path]) for agent in agents if agent.path in calls)


def _note_calls(message: BaseMessage, askers: dict[str, nesting.Path | None]) -> None:
    """A client's copy of a stored reply may have lost its mark."""
    if isinstance(message, AIMessage) and (path := nesting.asker_of(message)):
        askers |= {call["id"] or "": path for call in message.tool_calls}


async def _judged(update: Any, state: State, calls: set[str], session: Session, *_: object) -> Any:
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
