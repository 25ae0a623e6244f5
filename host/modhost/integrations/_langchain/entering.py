"""Passes what is given to a graph that holds an agent through the mods, before the graph has it.

Where the graph begins with the agent, all its prompts and results pass. Where the embedder's own
code gets them first, only the results of the agent's calls do, since that code may keep the rest
from the agent.
"""

from functools import cached_property, partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph.channels import LastValue
from langgraph.types import Command

from modhost import Session, blocking
from modhost.integrations._langchain import (
    answering,
    forms,
    held,
    inputs,
    nesting,
    submitting,
    threads,
)
from modhost.integrations._langchain.configs import HELD, with_settings
from modhost.integrations._langchain.graphs import Config, Graph
from modhost.integrations._langchain.held import Held
from modhost.integrations._langchain.inputs import Read


class Entry:
    """One run of the graph, or one update of its state. Go on with its `config`."""

    def __init__(self, graph: Graph, config: Config, context: Any, *, runs: bool = True) -> None:
        self._graph, self._whole = graph, (whole := ensure_config(graph.config, config))
        self._path, self._runs = nesting.path_of(whole), runs
        self._agents = partial(held.agents_in, graph, self._path, whole, context)
        self.handed: submitting.Handed | None = None
        self.config: RunnableConfig = config or {}
        # Without a thread, LangGraph asks for one, unless a setting is added.
        self._is_valid = bool(whole["configurable"] or not graph.checkpointer)
        self._is_for_a_subgraph = not runs and threads.is_of_a_subgraph(whole)
        if runs and self._is_valid:
            graphs = *whole["configurable"].get(HELD, ()), self._agents
            self.config = with_settings(nesting.numbered(config, whole), {HELD: graphs})
        elif self._is_for_a_subgraph:
            self.config = held.with_context(graph, self.config, context)

    def judged(self, given: Any) -> Any:
        read = partial(threads.state, self._graph, self._whole)
        if answering.has_results(given):
            given = answering.passed(given, self._agents(), read())
        sessions = [each.session_now() for each in self._readers(given)]
        if len(set(sessions)) != 1:
            return given
        resumes = self._runs and threads.resumes(self._graph, self._whole)
        return blocking.on_loop(
            sessions[0],
            lambda inner, here: self._submitted(given, resumes, inner, partial(here, read)),
        )

    async def ajudged(self, given: Any) -> Any:
        read = partial(threads.astate, self._graph, self._whole)
        if answering.has_results(given):
            given = await answering.apassed(given, self._agents(), await read())
        sessions = [await each.session() for each in self._readers(given)]
        if len(set(sessions)) != 1:  # One session's mods must not edit what another's agent gets.
            return given
        resumes = self._runs and await threads.aresumes(self._graph, self._whole)
        return await self._submitted(given, resumes, sessions[0], read)

    def _readers(self, given: Any) -> list[Held]:
        """The agents that may be the next to read it, if the graph begins with one and there is
        something for mods to judge."""
        is_handed = submitting.is_handed_within(self._path, self._whole)
        if is_handed or self._is_for_a_subgraph or not self._is_valid:
            return []
        if not (self._first and inputs.is_for_mods(given, self._first_nodes)):
            return []
        begins = forms.begins_at(given, self._first_nodes)
        return [each for each in self._agents() if each.path in self._first or not begins]

    @cached_property
    def _first(self) -> list[nesting.Path]:
        return held.first_in(self._graph, self._path)

    @cached_property
    def _first_nodes(self) -> set[str]:
        return {path[len(self._path)] for path in self._first}

    async def _submitted(self, given: Any, resumes: bool, session: Session, read: Read) -> Any:
        nodes = self._first_nodes
        if isinstance(self._graph.channels["messages"], LastValue):
            read = inputs.having({})
        if resumes:  # Only callbacks get the input then.
            return await inputs.reviewed(given, session, read, nodes=nodes)
        if not forms.begins_at(given, nodes):
            return await inputs.reviewed(given, session, read, nodes=nodes, marks_prompts=True)
        if not isinstance(given, Command):
            await nesting.end_all_on(session, self._whole, self._graph.checkpointer)
        run = await inputs.begun_ahead(given, session, read, nodes)
        if run.turn is not None:
            self.handed = submitting.Handed(session, set(self._first), run.turn)
            self.config = submitting.handing(self.config, self.handed)
        return run.input
