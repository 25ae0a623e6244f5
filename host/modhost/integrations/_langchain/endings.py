"""Completes the turn of a run that ends without coming to the middleware's last node.

LangChain tells a middleware nothing of that, and an exception that passes through one need not end
the run, since an outer middleware may retry. So this joins the exit stack of the graph's loop.
"""

from contextlib import AsyncExitStack, ExitStack
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

from langchain_core.messages import AIMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp, ParentCommand

from modhost import Session, blocking
from modhost.turns import Turn

_REASONS = {"done": "answer", "out_of_steps": "error"}  # By the loop's status.
_loops: WeakKeyDictionary[Turn, ref[Any]] = WeakKeyDictionary()
_interrupted: WeakSet[Turn] = WeakSet()


def has_run(turn: Turn) -> bool:
    return turn in _loops


def is_interrupted(turn: Turn) -> bool:
    return turn in _interrupted


def is_running(turn: Turn) -> bool:
    """Called from a node: whether the last one to join the turn was in the same run."""
    return has_run(turn) and _loops[turn]() is _loop()


def end_with_the_run(session: Session, turn: Turn) -> None:
    """Called from a node. An interrupted run keeps its turn, for when it is resumed."""
    loop = _loop()
    stack = getattr(loop, "stack", None)
    if stack is None or is_running(turn):
        return
    _loops[turn] = ref(loop)
    _interrupted.discard(turn)

    async def end(kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None and loop.status in _REASONS:
            await turn.complete(reason=_REASONS[loop.status])
        elif isinstance(error, ParentCommand):
            await turn.complete(reason="answer" if _has_answered(loop) else "aborted")
        elif error is not None and not isinstance(error, GraphBubbleUp):
            await turn.fail(error)
        else:
            _interrupted.add(turn)

    def end_blocking(*outcome: Any) -> None:
        blocking.on_loop(session, lambda *_: end(*outcome))

    if isinstance(stack, AsyncExitStack):
        stack.push_async_exit(end)
    elif isinstance(stack, ExitStack):
        stack.push(end_blocking)


def _has_answered(loop: Any) -> bool:
    """A run may also hand the conversation to its parent from a tool, or before any reply."""
    channel = loop.channels["messages"]
    last = channel.get()[-1:] if channel.is_available() else []
    return any(isinstance(each, AIMessage) and not each.tool_calls for each in last)


def _loop() -> Any:
    settings = (var_child_runnable_config.get() or {}).get("configurable", {})
    schedule = getattr(settings.get("__pregel_call"), "keywords", {}).get("schedule_task")
    return getattr(schedule, "__self__", None)
