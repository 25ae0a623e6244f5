"""An agent that is used as a tool, whose own tools must not go round the guards."""

from collections.abc import Callable
from copy import copy
from types import CellType, FunctionType
from typing import Any

from agents import Agent, UserError


def through_mods(tool: Any, with_mods: Callable[[Agent[Any]], Agent[Any]]) -> Any:
    """`as_tool()` keeps its agent in a closure, so the copy gets a new closure."""
    agent = getattr(tool, "_agent_instance", None)
    if not isinstance(agent, Agent) or (guarded := with_mods(agent)) is agent:
        return tool
    made = copy(tool)  # This gives it an invoker of its own.
    run = getattr(made.on_invoke_tool, "_invoke_tool_impl", None)
    if not isinstance(run, FunctionType) or "self" not in run.__code__.co_freevars:
        raise UserError(f"Mods cannot reach into {tool.name}; make it by with_mods(agent).as_tool")
    cells = dict(zip(run.__code__.co_freevars, run.__closure__ or (), strict=True))
    cells["self"] = CellType(guarded)
    again = FunctionType(run.__code__, run.__globals__, closure=tuple(cells.values()))
    vars(again).update(vars(run))
    made.on_invoke_tool._invoke_tool_impl, made._agent_instance = again, guarded
    return made
