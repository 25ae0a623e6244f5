"""Completes the turn of a run that an exception ends.

LangChain tells a middleware nothing of that, and an exception that passes through one need not end
the run, since an outer middleware may retry. So this joins the exit stack of the graph's loop.
"""

from contextlib import AsyncExitStack, ExitStack
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp

from modhost import Session, blocking
from modhost.turns import Turn


def fail_with_the_run(session: Session, turn: Turn) -> None:
    """Called from a node. An interrupted run keeps its turn, for when it is resumed."""

    async def end(kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None and not isinstance(error, GraphBubbleUp):
            await turn.fail(error)

    def end_blocking(kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None:
            blocking.on_loop(session, lambda *_: end(kind, error, traceback))

    settings = (var_child_runnable_config.get() or {}).get("configurable", {})
    schedule = getattr(settings.get("__pregel_call"), "keywords", {}).get("schedule_task")
    stack = getattr(getattr(schedule, "__self__", None), "stack", None)
    if isinstance(stack, AsyncExitStack):
        stack.push_async_exit(end)
    elif isinstance(stack, ExitStack):
        stack.push(end_blocking)
