"""A compiled graph whose input passes the mods first.

LangGraph tells its callbacks of a run's input, streams it and stores it before any node runs, in a
channel that no middleware can define.
"""

import copy
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import ensure_config
from langgraph.errors import GraphBubbleUp
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel.main import _build_server_info, _coerce_context
from langgraph.runtime import ExecutionInfo, Runtime
from langgraph.types import Command

from modhost import Session, blocking
from modhost.integrations._langchain import endings, nesting, resuming, submitting
from modhost.integrations._langchain.inputs import Read, Run, State
from modhost.integrations._shared import AnySession, Chooser, session_for, session_now
from modhost.turns import Turn

Graph = CompiledStateGraph[Any, Any, Any, Any]
Config = RunnableConfig | None

_RUNTIME = "__pregel_runtime"


class _Judged(dict[str, Any]):
    """The input of a run that `astream_events` has begun."""

    run: Run


class JudgedGraph(Graph):
    """LangGraph copies a graph by passing its attributes to its class."""

    def __init__(self, *, mods: Chooser, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.mods = mods

    def stream(
        self, input: Any, config: Config = None, *, context: Any = None, **settings: Any
    ) -> Iterator[Any]:
        config = nesting.numbered(config, whole := ensure_config(self.config, config))
        session, place = self._session_now(whole, context), self._place_to_resume(whole)
        resumes = place is not None and self.get_state(place).created_at is not None
        run = blocking.on_loop(
            session,
            lambda inner, here: self._run(
                input, resumes, inner, partial(here, self._state, whole), whole
            ),
        )
        try:
            graph, config = self._graph(run.lean), submitting.handing(config, run.handed)
            yield from graph.stream(run.input, config, context=context, **settings)
        except BaseException as error:
            failed = partial(_end, run, error)
            blocking.on_loop(session, lambda *_: failed())
            raise
        if run.handed:
            blocking.on_loop(session, lambda *_: _end(run))

    async def astream(
        self, input: Any, config: Config = None, *, context: Any = None, **settings: Any
    ) -> AsyncIterator[Any]:
        run = vars(input).pop("run", None) if isinstance(input, _Judged) else None
        config = nesting.numbered(config, whole := ensure_config(self.config, config))
        run = run or await self._arun(input, whole, context)
        try:
            graph, config = self._graph(run.lean), submitting.handing(config, run.handed)
            stream: Any = graph.astream(run.input, config, context=context, **settings)
            async with aclosing(stream):
                async for item in stream:
                    yield item
        except BaseException as error:
            await _end(run, error)
            raise
        await _end(run)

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

    async def _arun(self, input: Any, whole: RunnableConfig, context: Any) -> Run:
        session, place = await self._session(whole, context), self._place_to_resume(whole)
        resumes = place is not None and (await self.aget_state(place)).created_at is not None
        return await self._run(input, resumes, session, partial(self._astate, whole), whole)

    async def _run(
        self, input: Any, resumes: bool, session: Session, read: Read, whole: RunnableConfig
    ) -> Run:
        input = resuming.as_given(input)
        if not (resumes or input is None or isinstance(input, Command)):
            return await self._begun(input, session, read, submitting.take(whole))
        final = await self._continued(input, session, read)
        return Run(resuming.hidden(final) if session.hears("tool.call") else final)

    async def _begun(self, input: Any, session: Session, read: Read, turn: Turn | None) -> Run:
        """`turn` is the one that an outer graph has begun for this input."""
        raise NotImplementedError

    async def _continued(self, input: Any, session: Session, read: Read) -> Any:
        return input

    def _graph(self, lean: bool) -> Graph:
        """This graph as LangGraph's own."""
        graph: Graph = copy.copy(self)
        graph.__class__ = CompiledStateGraph
        return graph

    def _state(self, config: RunnableConfig) -> State:
        return self.get_state(config).values if self._has_thread(config) else {}

    async def _astate(self, config: RunnableConfig) -> State:
        return (await self.aget_state(config)).values if self._has_thread(config) else {}

    def _has_thread(self, config: RunnableConfig) -> bool:
        """A server may lend its checkpointer. What a parent graph lends holds only this run."""
        settings = config["configurable"]
        # A parent without a checkpointer lends None, which LangGraph prefers to the agent's own.
        if not (
            settings.get("__pregel_checkpointer", self.checkpointer) and "thread_id" in settings
        ):
            return False
        if self.checkpointer is None:
            return "__pregel_task_id" not in settings
        return bool(self.checkpointer)

    def _place_to_resume(self, config: RunnableConfig) -> Config:
        return None if self.checkpointer is False else nesting.place_to_resume(config)

    async def _session(self, config: RunnableConfig, context: Any) -> Session:
        with self._as_in_a_node(config, context) as runtime:
            return await session_for(self.mods, runtime)

    def _session_now(self, config: RunnableConfig, context: Any) -> AnySession:
        with self._as_in_a_node(config, context) as runtime:
            return session_now(self.mods, runtime)

    @contextmanager
    def _as_in_a_node(self, config: RunnableConfig, context: Any) -> Iterator[Runtime[Any]]:
        """The function that picks the session may read its runtime, or call `get_config`."""
        settings = config["configurable"]
        parent, thread = settings.get(_RUNTIME), settings.get("thread_id")
        runtime = Runtime(
            context=_coerce_context(self.context_schema, context)
            or getattr(parent, "context", context),
            store=getattr(parent, "store", self.store),
            execution_info=ExecutionInfo("", "", "", None if thread is None else str(thread)),
            server_info=_build_server_info(config, Runtime())
            or getattr(parent, "server_info", None),
        )
        token = var_child_runnable_config.set(
            config | {"configurable": settings | {_RUNTIME: runtime}}
        )
        try:
            yield runtime
        except Exception as error:
            if runtime.context is None:
                error.add_note("To pick the mods' session, give `context=`, to update_state too.")
            raise
        finally:
            var_child_runnable_config.reset(token)


async def _end(run: Run, error: BaseException | None = None) -> None:
    """Once a node has joined the turn, it ends with that graph's loop."""
    if run.turn is None or endings.has_run(run.turn):
        return
    if error is not None and not isinstance(error, GraphBubbleUp):
        await run.turn.fail(error)
    elif run.handed:  # The run has stopped before its agent.
        await run.turn.complete(reason="aborted")
