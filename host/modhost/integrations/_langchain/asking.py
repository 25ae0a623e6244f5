"""Marks the replies of an agent that a graph holds, so that it knows whose calls they are."""

import hashlib

from langchain_core.messages import AIMessage
from langchain_core.runnables.config import var_child_runnable_config

from modhost.integrations._langchain import nesting
from modhost.integrations._langchain.configs import HELD
from modhost.integrations._shared import AnySession, Chooser

_MARK = "modhost_agent"


def mark(reply: AIMessage, mods: Chooser, session: AnySession) -> None:
    """Called from the model's node. An agent that is only called from a node is not held."""
    config = var_child_runnable_config.get() or {}
    if reply.tool_calls and (graphs := config.get("configurable", {}).get(HELD)):
        path, held = nesting.path_of(config)[:-1], (each for agents in graphs for each in agents())
        if own := next((a for a in held if a.path == path and a.agent.mods is mods), None):
            reply.response_metadata = reply.response_metadata | {_MARK: mark_of(own.name, session)}


def mark_of(name: str, session: AnySession) -> str:
    """Another tenant's graph may have a node of that name too."""
    return f"{name}@{hashlib.sha256(session.tenant.encode()).hexdigest()[:8]}"


def mark_in(reply: AIMessage) -> str:
    return str(reply.response_metadata.get(_MARK, ""))


def name_in(mark: str) -> str:
    return mark.rpartition("@")[0]
