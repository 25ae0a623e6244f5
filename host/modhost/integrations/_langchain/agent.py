"""A compiled agent, whose every input and update passes the mods before LangGraph has it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph.types import StateUpdate

from modhost import ModhostError, Session, blocking
from modhost.integrations._langchain import inputs, writes
from modhost.integrations._langchain.graph import Graph, JudgedGraph
from modhost.integrations._langchain.inputs import Read, Run, State
from modhost.turns import Turn

Steps = Sequence[Sequence[StateUpdate]]


class ModAgent(JudgedGraph):
    """`lean` gives the same graph without the middleware's nodes, each of which costs a step and a
    checkpoint."""

    def __init__(self, *, lean: Callable[[], Graph] | None = None, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.lean = lean

    def run_lean_as(self, make: Callable[[], Graph]) -> None:
        mods = self.mods
        self.lean = cache(lambda: writes.judged(make().builder, mods).compile())

    def update_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
        *,
        context: Any = None,
    ) -> RunnableConfig:
        """`context` is for the function that picks the session."""
        steps = [[StateUpdate(values, as_node, task_id)]]
        return self.bulk_update_state(config, steps, context=context)

    async def aupdate_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
        *,
        context: Any = None,
    ) -> RunnableConfig:
        steps = [[StateUpdate(values, as_node, task_id)]]
        return await self.abulk_update_state(config, steps, context=context)

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Steps, *, context: Any = None
    ) -> RunnableConfig:
        state = self._state(whole := ensure_config(self.config, config))
        if _are_for_mods(supersteps):
            work = partial(_reviewed, supersteps, state)
            try:
                session = self._session_now(whole, context)
                supersteps = blocking.on_loop(session, lambda inner, _: work(inner))
            except (ModhostError, TypeError) as error:
                error.add_note("Mods must see this update. In async code, use aupdate_state.")
                raise
        return self._graph(self._stays_lean(state, supersteps)).bulk_update_state(
            config, supersteps
        )

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Steps, *, context: Any = None
    ) -> RunnableConfig:
        state = await self._astate(whole := ensure_config(self.config, config))
        if _are_for_mods(supersteps):
            supersteps = await _reviewed(supersteps, state, await self._session(whole, context))
        graph = self._graph(self._stays_lean(state, supersteps))
        return await graph.abulk_update_state(config, supersteps)

    async def _begun(self, input: Any, session: Session, read: Read, turn: Turn | None) -> Run:
        run = await inputs.begun(input, session, read, turn, may_be_lean=self.lean is not None)
        if run.turn is None:
            return run
        return run._replace(input=run.input | {"mod_turn": run.turn.id, "mod_lean": run.lean})

    async def _continued(self, input: Any, session: Session, read: Read) -> Any:
        return await inputs.reviewed(input, session, read)

    def _graph(self, lean: bool) -> Graph:
        """The channels stay, so a thread may go from the lean graph to the whole one."""
        graph = super()._graph(lean)
        if lean and self.lean:
            graph.nodes, graph.trigger_to_nodes = self.lean().nodes, self.lean().trigger_to_nodes
        return graph

    def _stays_lean(self, state: State, steps: Steps) -> bool:
        """Or an update of a finished run would leave the last node to be run."""
        named = {update[1] for step in steps for update in step} & self.nodes.keys()
        return bool(state.get("mod_lean") and self.lean and named <= self.lean().nodes.keys())


def _are_for_mods(steps: Steps) -> bool:
    return any(inputs.is_for_mods(update[0]) for step in steps for update in step)


async def _reviewed(steps: Steps, state: State, session: Session) -> Steps:
    async def read() -> State:
        return state

    return [
        [StateUpdate(await inputs.reviewed(values, session, read), *rest) for values, *rest in step]
        for step in steps
    ]
