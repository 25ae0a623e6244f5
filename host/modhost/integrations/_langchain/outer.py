"""A graph of the embedder's own that begins with an agent. Its input passes the mods first.

Where a node, a route or a reducer of the embedder's comes before the agent, mods get only what that
lets through.
"""

import copy
import operator
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph.channels import LastValue
from langgraph.graph import START, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel.main import _coerce_context
from langgraph.runtime import Runtime

from modhost import Session, blocking
from modhost.integrations._langchain import inputs, nesting, submitting, threads
from modhost.integrations._langchain.agent import Config, Graph, ModAgent
from modhost.integrations._langchain.configs import RUNTIME, with_settings
from modhost.integrations._langchain.inputs import Read, Run, State


class OuterGraph(Graph):
    has_mods = True

    def stream(self, input: Any, config: Config = None, **settings: Any) -> Iterator[Any]:
        config = nesting.numbered(config, whole := ensure_config(self.config, config))
        if not self._is_to_judge(input, whole):
            yield from super().stream(input, config, **settings)
            return
        agent, its_config = self._agent(whole, settings.get("context"))
        resumes = threads.resumes(self, whole)
        run, config = blocking.on_loop(
            session := agent.session_now(its_config, None),
            lambda inner, here: self._run(
                input,
                resumes,
                inner,
                partial(here, threads.state, self, whole),
                config,
                whole,
                its_config,
            ),
        )
        failure = None
        try:
            yield from super().stream(run.input, config, **settings)
        except BaseException as error:
            failure = error
            raise
        finally:
            blocking.on_loop(session, lambda *_: _end(run, config, failure))

    def astream(self, input: Any, config: Config = None, **settings: Any) -> AsyncIterator[Any]:
        return self._judged(super().astream, input, config, settings)

    def astream_events(self, input: Any, config: Config = None, **settings: Any) -> Any:
        """Before version 3, the first event holds the very object that it was called with."""
        if settings.get("version") == "v3":
            return super().astream_events(input, config, **settings)
        plain: Graph = copy.copy(self)
        plain.__class__ = CompiledStateGraph
        return self._judged(plain.astream_events, input, config, settings)

    async def _judged(
        self, stream: Callable[..., Any], input: Any, config: Config, settings: dict[str, Any]
    ) -> AsyncIterator[Any]:
        run, failure = Run(input), None
        config = nesting.numbered(config, whole := ensure_config(self.config, config))
        if self._is_to_judge(input, whole):
            agent, its_config = self._agent(whole, settings.get("context"))
            session = await agent.session(its_config, None)
            read = partial(threads.astate, self, whole)
            resumes = await threads.aresumes(self, whole)
            run, config = await self._run(input, resumes, session, read, config, whole, its_config)
        try:
            async with aclosing(stream(run.input, config, **settings)) as items:
                async for item in items:
                    yield item
        except BaseException as error:
            failure = error
            raise
        finally:
            await _end(run, config, failure)

    def _is_to_judge(self, input: Any, whole: RunnableConfig) -> bool:
        if self.checkpointer and not whole["configurable"]:  # LangGraph will ask for a thread.
            return False
        return not submitting.is_handed(whole) and inputs.begins_with_messages(input)

    def _agent(self, whole: RunnableConfig, context: Any) -> tuple[ModAgent, RunnableConfig]:
        """The agent, with the config that its node will have, so that it picks the same session."""
        graph: Any = self
        runtime = whole["configurable"].get(RUNTIME) or Runtime(store=self.store)
        runtime = runtime.merge(Runtime(context=_coerce_context(self.context_schema, context)))
        whole = with_settings(whole, {RUNTIME: runtime})
        while not isinstance(graph, ModAgent):
            node = graph.builder.nodes[name := _entry_of(graph)]
            metadata = {**whole["metadata"], "langgraph_node": name, **(node.metadata or {})}
            graph = node.runnable
            whole = ensure_config(graph.config, whole | {"metadata": metadata})
        return graph, whole

    async def _run(
        self,
        input: Any,
        resumes: bool,
        session: Session,
        read: Read,
        config: Config,
        whole: RunnableConfig,
        agent_config: RunnableConfig,
    ) -> tuple[Run, Config]:
        """The run, and the config by which the agent takes its turn over."""

        async def earlier() -> State:
            return {} if isinstance(self.channels["messages"], LastValue) else await read()

        if resumes:  # Only callbacks get the input then.
            return Run(await inputs.reviewed(input, session, earlier)), config
        await nesting.end_all_on(session, whole, self.checkpointer)
        run = await inputs.begun_ahead(input, session, earlier)
        node = agent_config["metadata"]["langgraph_node"]
        return run, submitting.handing(config, session, node, run.turn) if run.turn else config


def begins_with_an_agent(graph: Graph) -> bool:
    name = _entry_of(graph)
    if name is None:
        return False
    return isinstance(graph.builder.nodes[name].runnable, ModAgent | OuterGraph)


def _entry_of(graph: Graph) -> str | None:
    """The node that alone gets the messages in the graph's input, as they were given."""
    builder, channel = graph.builder, graph.channels.get("messages")
    first = [end for start, end in builder.edges if start == START]
    if len(first) != 1 or first[0] not in builder.nodes or builder.branches.get(START):
        return None
    schemas = builder.input_schema, builder.nodes[first[0]].input_schema
    if not all("messages" in builder.schemas.get(each, ()) for each in schemas):
        return None
    only_adds = getattr(channel, "operator", None) in (add_messages, operator.add)
    return first[0] if only_adds or type(channel) is LastValue else None


async def _end(run: Run, config: Config, error: BaseException | None) -> None:
    """Once the agent has taken the turn over, it ends with that one's run."""
    if run.turn is not None and config is not None and submitting.is_handed(config):
        await (run.turn.complete(reason="aborted") if error is None else run.turn.fail(error))
