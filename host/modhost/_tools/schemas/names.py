"""Finds the keys that a tool which ignores case may take for others."""

from collections.abc import Mapping
from typing import Any

from modhost._base.pacing import paced
from modhost._tools.schemas.readings import Fault


def folded(name: str) -> str:
    """Equal for any two names that a decoder which ignores case may confuse."""
    return name.upper().casefold()


def near_names(value: Mapping[Any, Any], named: Mapping[str, Any]) -> Fault | None:
    if named and (others := [key for key in paced(value) if key not in named]):
        names = {folded(name): name for name in named}
        for key in paced(others):
            if (name := names.get(folded(str(key)))) is not None:
                return Fault(f"differs only in case from {name}; write that", (key,))
    return None


def twins(arguments: Mapping[Any, Any], named: Mapping[str, Any]) -> Fault | None:
    """Deeper down, keys that no schema names are data, such as `PATH` and `path`."""
    seen: dict[str, Any] = {}
    for key in arguments:
        if key not in named and (first := seen.setdefault(folded(str(key)), key)) != key:
            return Fault(f"differs only in case from {first!s:.200}; send one", (str(key),))
    return None
