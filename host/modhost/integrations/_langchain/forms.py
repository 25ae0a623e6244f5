"""Writes the mods' edits into a graph's input, in the forms that the graph's own nodes expect."""

import copy
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage


def with_messages(state: Any, messages: Any) -> Any:
    """LangGraph takes a dict, a list of pairs, a dataclass or a model."""
    if isinstance(state, Mapping):
        return {**state, "messages": messages}
    if isinstance(state, list | tuple):
        return [(name, messages if name == "messages" else value) for name, value in state]
    made = copy.copy(state)
    object.__setattr__(made, "messages", messages)  # Its class may be frozen.
    return made


def as_given(given: Any, read: list[BaseMessage], final: list[BaseMessage]) -> Any:
    """`given` is one message or a list, in any form. `read` is what LangChain makes of it."""
    if not isinstance(given, list):
        return _edited(given, read[0], final[0])
    return list(map(_edited, given, read, final))


def _edited(given: Any, read: BaseMessage, final: BaseMessage) -> Any:
    """A text or a pair has no place for a mark, so an edited one becomes a message."""
    changes = {name: value for name, value in final if value != getattr(read, name)}
    if not changes:
        return given
    return given | changes if isinstance(given, dict) and "content" in given else final
