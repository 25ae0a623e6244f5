"""The run that the current task belongs to. Agents outlive a run, and tenants share them."""

from contextvars import ContextVar
from typing import NamedTuple

from agents import UserError

from modhost import Session
from modhost.integrations._openai_agents.results import Results
from modhost.turns import Turn


class AgentRun(NamedTuple):
    session: Session
    turn: Turn
    results: Results
    handoffs: dict[int, str]  # By the `id()` of each that is offered, as the mods describe it.


current: ContextVar[AgentRun] = ContextVar("modhost_run")


def this_run() -> AgentRun:
    if (run := current.get(None)) is None:
        raise UserError("This agent has mods, so it must be run by ModRunner")
    return run
