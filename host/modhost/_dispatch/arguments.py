"""A tool's arguments lie flat in `tool.call`, beside the event's own fields.

One that is named like such a field gets the prefix `input.`, and so does one that looks as if it
had got it already, which keeps the mapping reversible.
"""

from collections.abc import Mapping
from typing import Any

from modhost_abi.events.classic import ARGUMENT_PREFIX, IDENTITY

_OWN_FIELDS = (*IDENTITY, "requestMeta")


def flattened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        ARGUMENT_PREFIX + name if _clashes(name) else name: value
        for name, value in arguments.items()
    }


def arguments_of(call: Mapping[str, Any]) -> dict[str, Any]:
    """The tool's true input."""
    return {
        name.removeprefix(ARGUMENT_PREFIX) if _clashes(name) else name: value
        for name, value in call.items()
        if name not in _OWN_FIELDS
    }


def check_for(call: Mapping[str, Any]) -> dict[str, Any]:
    """The `tool.check` event that asks whether this call may run."""
    return {name: call[name] for name in IDENTITY if name in call} | {"input": arguments_of(call)}


def _clashes(name: str) -> bool:
    start = 0
    while name.startswith(ARGUMENT_PREFIX, start):
        start += len(ARGUMENT_PREFIX)
    return name[start:] in _OWN_FIELDS
