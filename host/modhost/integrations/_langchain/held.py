"""The agents with mods that a graph of the embedder's holds as nodes, at any depth."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph.channels import LastValue
from langgraph.graph import END, START, add_messages
from langgraph.pregel.main import _coerce_context
from langgraph.runtime import Runtime

from modhost import Session
from modhost.integrations._langchain import nesting
from modhost.integrations._langchain.agent import ModAgent
from modhost.integrations._langchain.bindings import unwrapped
from modhost.integrations._langchain.configs import RUNTIME, with_settings
from modhost.integrations._langchain.graphs import Graph, ModGraph
from modhost.integrations._shared import AnySession


class Held(NamedTuple):
    agent: ModAgent
    path: nesting.Path
    name: str  # It also tells an agent from its fallbacks.
    config: RunnableConfig  # As its node will have it, so that it picks the same session.

    async def session(self) -> Session:
        return await self.agent.session(self.config, None)

    def session_now(self) -> AnySession:
        return self.agent.session_now(self.config, None)


def agents_in(
    graph: Graph, path: nesting.Path, whole: RunnableConfig, context: Any, fallback: str = ""
) -> Iterator[Held]:
    whole = with_context(graph, whole, context)
    if isinstance(graph, ModAgent):
        yield Held(graph, path, "|".join(path) + fallback, whole)
        return
    for name, node in graph.builder.nodes.items():
        for number, (inner, bindings) in enumerate(unwrapped(node.runnable)):
            if not isinstance(inner, ModGraph):
                continue
            metadata = {**whole["metadata"], "langgraph_node": name, **(node.metadata or {})}
            config, context = whole | {"metadata": metadata}, None
            for binding in bindings:
                config = binding._merge_configs(config)
                context = binding.kwargs.get("context") if context is None else context
            config = ensure_config(inner.config, config)
            which = fallback + (f":{number}" if number else "")
            yield from agents_in(inner, (*path, name), config, context, which)


def with_context(graph: Graph, config: RunnableConfig, context: Any) -> RunnableConfig:
    """`config`, with the runtime that the graph gives its nodes."""
    runtime = config["configurable"].get(RUNTIME) or Runtime(store=graph.store)
    runtime = runtime.merge(Runtime(context=_coerce_context(graph.context_schema, context)))
    return with_settings(config, {RUNTIME: runtime})


def first_in(graph: Graph, path: nesting.Path) -> list[nesting.Path]:
    """Where the agents are that get the graph's input as it was given, if nothing else does."""
    if isinstance(graph, ModAgent):
        return [path]
    builder, found = graph.builder, []
    if builder.branches.get(START) or not _only_adds(graph.channels.get("messages")):
        return []
    for name in (end for start, end in builder.edges if start == START and end != END):
        node = builder.nodes[name]
        schemas = builder.input_schema, node.input_schema
        if not all("messages" in builder.schemas.get(each, ()) for each in schemas):
            return []
        first, *fallbacks = (each for each, _ in unwrapped(node.runnable))
        for inner in (first, *(each for each in fallbacks if isinstance(each, ModGraph))):
            if not (isinstance(inner, ModGraph) and (paths := first_in(inner, (*path, name)))):
                return []
            found += paths
    return found


def _only_adds(channel: object) -> bool:
    adds = getattr(channel, "operator", None) in (add_messages, operator.add)
    return adds or type(channel) is LastValue
