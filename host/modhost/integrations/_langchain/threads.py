"""Reads what a graph has stored for the thread that a run is on."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from modhost.integrations._langchain.configs import CHECKPOINTER, TASK_ID
from modhost.integrations._langchain.inputs import State
from modhost.integrations._langchain.nesting import place_to_resume

Graph = Pregel[Any, Any, Any, Any]


def state(graph: Graph, config: RunnableConfig) -> State:
    return graph.get_state(config).values if _has_thread(graph, config) else {}


async def astate(graph: Graph, config: RunnableConfig) -> State:
    return (await graph.aget_state(config)).values if _has_thread(graph, config) else {}


def resumes(graph: Graph, config: RunnableConfig) -> bool:
    """Whether a parent gives a run's input again, which then counts for nothing."""
    place = None if graph.checkpointer is False else place_to_resume(config)
    return place is not None and graph.get_state(place).created_at is not None


async def aresumes(graph: Graph, config: RunnableConfig) -> bool:
    place = None if graph.checkpointer is False else place_to_resume(config)
    return place is not None and (await graph.aget_state(place)).created_at is not None


def is_of_a_subgraph(config: RunnableConfig) -> bool:
    """If so, LangGraph gives an update to that one."""
    settings = config["configurable"]
    return bool(settings.get("checkpoint_ns")) and CHECKPOINTER not in settings


def _has_thread(graph: Graph, config: RunnableConfig) -> bool:
    """A server may lend its checkpointer. What a parent graph lends holds only this run."""
    settings = config["configurable"]
    # A parent without a checkpointer lends None, which LangGraph prefers to the graph's own.
    if not (settings.get(CHECKPOINTER, graph.checkpointer) and "thread_id" in settings):
        return False
    if graph.checkpointer is None:
        return TASK_ID not in settings
    return bool(graph.checkpointer)
