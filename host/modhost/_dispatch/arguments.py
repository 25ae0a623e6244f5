"""A tool's arguments lie flat in `tool.call`, beside the event's own fields.

One that is named like such a field gets the prefix `input.`, and so does one that looks as if it
had got it already, which keeps the mapping reversible.
"""

from collections.abc import Mapping
from typing import Any

OWN_FIELDS = ("tool", "tool_use_id", "agentId", "requestMeta")
_PREFIX = "input."


def flattened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {_PREFIX + name if _clashes(name) else name: value for name, value in arguments.items()}


def arguments_of(call: Mapping[str, Any]) -> dict[str, Any]:
    """The tool's true input."""
    return {
        name.removeprefix(_PREFIX) if _clashes(name) else name: value
        for name, value in call.items()
        if name not in OWN_FIELDS
    }


def _clashes(name: str) -> bool:
    start = 0
    while name.startswith(_PREFIX, start):
        start += len(_PREFIX)
    return name[start:] in OWN_FIELDS
