"""What an agent with mods has in common with a graph that holds one."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateUpdate

from modhost import ModhostError

Graph = CompiledStateGraph[Any, Any, Any, Any]
Steps = Sequence[Sequence[StateUpdate]]
Config = RunnableConfig | None


class ModGraph(Graph):
    """Its updates take `context`, for the function that picks the session."""

    has_mods = True

    def update_state(
        self,
        config: RunnableConfig,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
        *,
        context: Any = None,
    ) -> RunnableConfig:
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

    @abstractmethod
    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Steps, *, context: Any = None
    ) -> RunnableConfig: ...

    @abstractmethod
    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Steps, *, context: Any = None
    ) -> RunnableConfig: ...

    def _plain(self) -> Graph:
        """This graph as LangGraph's own."""
        graph: Graph = copy.copy(self)
        graph.__class__ = CompiledStateGraph
        return graph


@contextmanager
def waiting_for_mods() -> Iterator[None]:
    try:
        yield
    except (ModhostError, TypeError) as error:
        error.add_note("Mods must see this update. In async code, use aupdate_state.")
        raise


def as_commands(steps: Steps) -> list[Command[Any]]:
    """All that the steps write, as a node would return it."""

    def of(values: Any, node: str | None = None, task: str | None = None) -> list[Command[Any]]:
        return as_commands([values]) if _forks(values, node) else [Command(update=values)]

    return [command for step in steps for update in step for command in of(*update)]


def as_steps(steps: Steps, commands: Iterable[Command[Any]]) -> Steps:
    """The same steps, with the values of what `as_commands` gave for them."""
    rest = iter(commands)

    def replaced(values: Any, node: str | None = None, task: str | None = None) -> StateUpdate:
        values = as_steps([values], rest)[0] if _forks(values, node) else next(rest).update
        return StateUpdate(values, node, task)

    return [[replaced(*update) for update in step] for step in steps]


def _forks(values: Any, node: str | None) -> bool:
    """An update that copies a checkpoint may hold a list of others."""
    return node == "__copy__" and isinstance(values, list)
