"""A compiled agent whose input passes the mods first.

LangGraph tells its callbacks of a run's input, streams it and stores it before any node runs, in a
channel that no middleware can define.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import cache, partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import ensure_config
from langgraph.errors import GraphBubbleUp
from langgraph.pregel.main import _build_server_info, _coerce_context
from langgraph.runtime import ExecutionInfo, Runtime
from langgraph.types import Command

from modhost import Session, blocking
from modhost.integrations._langchain import endings, graphs, inputs, nesting, threads, writes
from modhost.integrations._langchain.configs import RUNTIME, with_settings
from modhost.integrations._langchain.graphs import Config, Graph, ModGraph, Steps
from modhost.integrations._langchain.inputs import Read, Run, State
from modhost.integrations._shared import AnySession, Chooser, session_for, session_now


class _Judged(dict[str, Any]):
    """The input of a run that `astream_events` has begun."""

    run: Run


class ModAgent(ModGraph):
    """`lean` gives the same graph without the middleware's nodes, each of which costs a step and a
    checkpoint. LangGraph copies a graph by passing its attributes to its class."""

    def __init__(
        self, *, mods: Chooser, lean: Callable[[], Graph] | None = None, **attributes: Any
    ) -> None:
        super().__init__(**attributes)
        self.mods = mods
        self.lean = lean

    def run_lean_as(self, make: Callable[[], Graph]) -> None:
        mods = self.mods
        self.lean = cache(lambda: writes.judged(make().builder, mods).compile())

    def stream(
        self, input: Any, config: Config = None, *, context: Any = None, **settings: Any
    ) -> Iterator[Any]:
        config = nesting.numbered(config, whole := ensure_config(self.config, config))
        session, resumes = self.session_now(whole, context), threads.resumes(self, whole)
        run = blocking.on_loop(
            session,
            lambda inner, here: self._run(
                input, resumes, inner, partial(here, threads.state, self, whole), whole
            ),
        )
        try:
            graph = self._graph(run.lean)
            yield from graph.stream(run.input, config, context=context, **settings)
        except BaseException as error:
            failed = partial(_fail, run, error)
            blocking.on_loop(session, lambda *_: failed())
            raise

    async def astream(
        self, input: Any, config: Config = None, *, context: Any = None, **settings: Any
    ) -> AsyncIterator[Any]:
        run = vars(input).pop("run", None) if isinstance(input, _Judged) else None
        config = nesting.numbered(config, whole := ensure_config(self.config, config))
        run = run or await self._arun(input, whole, context)
        try:
            stream: Any = self._graph(run.lean).astream(
                run.input, config, context=context, **settings
            )
            async with aclosing(stream):
                async for item in stream:
                    yield item
        except BaseException as error:
            await _fail(run, error)
            raise

    def astream_events(self, input: Any, config: Config = None, **settings: Any) -> Any:
        """Before version 3, the first event holds the very object that it was called with."""
        events = super().astream_events

        async def judged() -> AsyncIterator[Any]:
            own = nesting.numbered(config, whole := ensure_config(self.config, config))
            run = await self._arun(input, whole, settings.get("context"))
            if isinstance(given := run.input, dict):
                given = _Judged(given)
                given.run = run
            async with aclosing(events(given, own, **settings)) as stream:
                async for event in stream:
                    yield event

        return events(input, config, **settings) if settings.get("version") == "v3" else judged()

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Steps, *, context: Any = None
    ) -> RunnableConfig:
        state = threads.state(self, whole := ensure_config(self.config, config))
        if inputs.is_for_mods(commands := graphs.as_commands(supersteps)):
            with graphs.waiting_for_mods():
                final = blocking.on_loop(
                    self.session_now(whole, context),
                    lambda inner, _: inputs.reviewed(commands, inner, inputs.having(state)),
                )
            supersteps = graphs.as_steps(supersteps, final)
        graph = self._graph(self._stays_lean(state, supersteps))
        return graph.bulk_update_state(config, supersteps)

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Steps, *, context: Any = None
    ) -> RunnableConfig:
        state = await threads.astate(self, whole := ensure_config(self.config, config))
        if inputs.is_for_mods(commands := graphs.as_commands(supersteps)):
            session = await self.session(whole, context)
            final = await inputs.reviewed(commands, session, inputs.having(state))
            supersteps = graphs.as_steps(supersteps, final)
        graph = self._graph(self._stays_lean(state, supersteps))
        return await graph.abulk_update_state(config, supersteps)

    async def _arun(self, input: Any, whole: RunnableConfig, context: Any) -> Run:
        session, resumes = await self.session(whole, context), await threads.aresumes(self, whole)
        return await self._run(input, resumes, session, partial(threads.astate, self, whole), whole)

    async def _run(
        self, input: Any, resumes: bool, session: Session, read: Read, whole: RunnableConfig
    ) -> Run:
        if resumes or input is None or isinstance(input, Command):
            return Run(await inputs.reviewed(input, session, read))
        await nesting.end_abandoned(session, whole)
        run = await inputs.begun(input, session, read, self.lean is not None, whole)
        nesting.note_place(session, whole, run.turn)
        return run

    def _graph(self, lean: bool) -> Graph:
        """The channels stay, so a thread may go from the lean graph to the whole one."""
        graph = self._plain()
        if lean and self.lean:
            graph.nodes, graph.trigger_to_nodes = self.lean().nodes, self.lean().trigger_to_nodes
        return graph

    def _stays_lean(self, state: State, steps: Steps) -> bool:
        """Or an update of a finished run would leave the last node to be run."""
        named = {update[1] for step in steps for update in step} & self.nodes.keys()
        return bool(state.get("mod_lean") and self.lean and named <= self.lean().nodes.keys())

    async def session(self, config: RunnableConfig, context: Any) -> Session:
        with self._as_in_a_node(config, context) as runtime:
            return await session_for(self.mods, runtime)

    def session_now(self, config: RunnableConfig, context: Any) -> AnySession:
        with self._as_in_a_node(config, context) as runtime:
            return session_now(self.mods, runtime)

    @contextmanager
    def _as_in_a_node(self, config: RunnableConfig, context: Any) -> Iterator[Runtime[Any]]:
        """The function that picks the session may read its runtime, or call `get_config`."""
        settings = config["configurable"]
        parent, thread = settings.get(RUNTIME), settings.get("thread_id")
        runtime = Runtime(
            context=_coerce_context(self.context_schema, context)
            or getattr(parent, "context", context),
            store=getattr(parent, "store", self.store),
            execution_info=ExecutionInfo("", "", "", None if thread is None else str(thread)),
            server_info=_build_server_info(config, Runtime())
            or getattr(parent, "server_info", None),
        )
        token = var_child_runnable_config.set(with_settings(config, {RUNTIME: runtime}))
        try:
            yield runtime
        except Exception as error:
            if runtime.context is None:
                error.add_note("To pick the mods' session, give `context=`, to update_state too.")
            raise
        finally:
            var_child_runnable_config.reset(token)


async def _fail(run: Run, error: BaseException) -> None:
    """Once a node has joined the turn, it ends with the graph's loop."""
    if run.turn and not endings.has_run(run.turn) and not isinstance(error, GraphBubbleUp):
        await run.turn.fail(error)
