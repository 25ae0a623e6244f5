"""LangChain tells a middleware nothing when an exception ends its run."""

import inspect
from collections.abc import Callable
from typing import Any

from langgraph.prebuilt import ToolNode


def end_the_run(handler: Callable[..., Any], middleware: object) -> bool:
    """Whether exceptions from this tool handler are sure to end the run, since no other middleware
    wraps tools and so none can catch them. Only the node that made the handler knows that."""
    if not inspect.isfunction(handler):
        return False
    node = inspect.getclosurevars(handler).nonlocals.get("self")
    if not isinstance(node, ToolNode):
        return False
    outermost: Any = getattr(node, "_awrap_tool_call", None)
    return getattr(inspect.unwrap(outermost), "__self__", None) is middleware
