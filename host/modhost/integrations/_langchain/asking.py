"""Marks the replies of an agent that a graph holds, so that it knows whose calls they are."""

from langchain_core.messages import AIMessage
from langchain_core.runnables.config import var_child_runnable_config

from modhost.integrations._langchain import nesting
from modhost.integrations._langchain.configs import HELD
from modhost.integrations._shared import Chooser

_MARK = "modhost_agent"


def mark(reply: AIMessage, mods: Chooser) -> None:
    """Called from the model's node. An agent that is only called from a node is not held."""
    config = var_child_runnable_config.get() or {}
    if reply.tool_calls and (agents := config.get("configurable", {}).get(HELD)):
        path = nesting.path_of(config)[:-1]
        if held := next((a for a in agents() if a.path == path and a.agent.mods is mods), None):
            reply.response_metadata = reply.response_metadata | {_MARK: held.name}


def asker_of(reply: AIMessage) -> str:
    return str(reply.response_metadata.get(_MARK, ""))
