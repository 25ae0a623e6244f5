"""What the adapter reads and writes in a run's config."""

from typing import Any

from langchain_core.runnables import RunnableConfig

RUNTIME = "__pregel_runtime"  # `get_runtime()` and `get_stream_writer()` read this.
CHECKPOINTER = "__pregel_checkpointer"  # One that a parent graph or a server lends.
TASK_ID = "__pregel_task_id"  # Only a run inside a node has one.
# For each running graph, what gives its agents. LangGraph streams no setting with this prefix.
HELD = "__pregel_modhost_agents"


def with_settings(config: RunnableConfig | None, settings: dict[str, Any]) -> RunnableConfig:
    """A copy, with these added to its `configurable`."""
    made = config.copy() if config else RunnableConfig()
    made["configurable"] = (made.get("configurable") or {}) | settings
    return made
