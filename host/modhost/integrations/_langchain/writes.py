"""Passes what an agent's nodes write through the mods, before LangGraph streams or stores it."""

import copy
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.runtime import get_runtime

from modhost import Session, blocking
from modhost.integrations._langchain import inputs, turns
from modhost.integrations._langchain.calls import reviewed_output
from modhost.integrations._shared import Chooser, session_for, session_now

Builder = StateGraph[Any, Any, Any, Any]


def judged(builder: Builder, mods: Chooser) -> Builder:
    """A copy, since a builder may be compiled again."""
    made = copy.copy(builder)
    made.nodes = dict(builder.nodes)
    for name, node in builder.nodes.items():
        if hasattr(node.runnable, "afunc"):
            runnable: Any = copy.copy(node.runnable)
            (_judge_outputs if isinstance(runnable, ToolNode) else _judge_updates)(runnable, mods)
            made.nodes[name] = replace(node, runnable=runnable)
    return made


def _judge_outputs(node: Any, mods: Chooser) -> None:
    """An outer middleware may answer a tool call with a result of its own making."""
    wrap, awrap = node._wrap_tool_call, node._awrap_tool_call

    def call(request: Any, handler: Callable[[Any], Any]) -> Any:
        session, output = session_now(mods, request.runtime), wrap(request, handler)
        return blocking.on_loop(session, lambda inner, _: _answered(request, output, inner))

    async def acall(request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        session = await session_for(mods, request.runtime)
        return await _answered(request, await awrap(request, handler), session)

    node._wrap_tool_call, node._awrap_tool_call = call, acall
    node.func, node.afunc = node._func, node._afunc  # They were bound to the original.


def _judge_updates(node: Any, mods: Chooser) -> None:
    func, afunc = node.func, node.afunc

    @wraps(func or afunc)  # LangGraph finds a node's subgraphs by reading its function.
    def run(state: Any, **injected: Any) -> Any:
        if not inputs.is_for_mods(update := func(state, **injected)):
            return update
        session = session_now(mods, get_runtime())
        return blocking.on_loop(session, lambda inner, _: _reviewed(update, state, inner))

    @wraps(afunc or func)
    async def arun(state: Any, **injected: Any) -> Any:
        update = await afunc(state, **injected) if afunc else func(state, **injected)
        if not inputs.is_for_mods(update):
            return update
        return await _reviewed(update, state, await session_for(mods, get_runtime()))

    node.func, node.afunc = func and run, arun


async def _answered(request: Any, output: Any, session: Session) -> Any:
    output = await reviewed_output(request, output, session)
    return await _reviewed(output, request.state, session) if inputs.is_for_mods(output) else output


async def _reviewed(update: Any, state: inputs.State, session: Session) -> Any:
    async with turns.judge_of(session, state) as turn:
        return await inputs.written(update, turn, state)
