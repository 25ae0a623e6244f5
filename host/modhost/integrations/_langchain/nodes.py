"""Passes the results that the embedder's own nodes return through the mods, before the write."""

import copy
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.errors import ParentCommand
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._read import ChannelRead

from modhost.integrations._langchain import answering
from modhost.integrations._langchain.agent import ModAgent
from modhost.integrations._langchain.configs import HELD
from modhost.integrations._langchain.graphs import Graph
from modhost.integrations._langchain.held import Held
from modhost.integrations._langchain.inputs import State


def judge_writes(graph: Graph) -> None:
    """A node's `bound` stays, since LangGraph draws that."""
    for name in graph.builder.nodes if "messages" in graph.channels else ():
        if not isinstance((node := graph.nodes[name]).bound, ModAgent):
            steps = _judged(node.bound), _JUDGE, *node.flat_writers
            node.node = _JudgedNode(*steps, trace_policy=node.trace_policy)


def _judged(runnable: Any) -> Any:
    """A subgraph stores what its own nodes return. It is copied, since it may be used elsewhere."""
    if type(runnable) is not CompiledStateGraph:
        return runnable
    made = copy.copy(runnable)
    made.nodes = {name: node.copy({}) for name, node in runnable.nodes.items()}
    judge_writes(made)
    return made


class _JudgedNode(RunnableSeq):
    """What a subgraph hands to its parent is raised, and so passes none of the later steps."""

    def invoke(self, input: Any, config: Any = None, **settings: Any) -> Any:
        try:
            return super().invoke(input, config, **settings)
        except ParentCommand as handed:
            handed.args = (_passed(handed.args[0], config),)
            raise

    async def ainvoke(self, input: Any, config: Any = None, **settings: Any) -> Any:
        try:
            return await super().ainvoke(input, config, **settings)
        except ParentCommand as handed:
            handed.args = (await _apassed(handed.args[0], config),)
            raise

    async def astream(self, input: Any, config: Any = None, **settings: Any) -> AsyncIterator[Any]:
        stream: Any = super().astream(input, config, **settings)
        try:
            async with aclosing(stream):
                async for item in stream:
                    yield item
        except ParentCommand as handed:
            handed.args = (await _apassed(handed.args[0], config),)
            raise


def _passed(update: Any, config: RunnableConfig) -> Any:
    return answering.passed(update, *_around(config)) if answering.has_results(update) else update


async def _apassed(update: Any, config: RunnableConfig) -> Any:
    if not answering.has_results(update):
        return update
    return await answering.apassed(update, *_around(config))


def _around(config: RunnableConfig) -> tuple[Iterable[Held], State]:
    return config["configurable"][HELD](), ChannelRead.do_read(config, select=["messages"])


_JUDGE = RunnableCallable(_passed, _apassed, name="mods", trace=False, recurse=False)
