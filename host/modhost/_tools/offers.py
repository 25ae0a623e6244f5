"""Lets mods hide an agent's tools, reword them, and add their own."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from modhost._base.records import DESCRIPTION_CHARACTERS, Registration
from modhost._base.slices import in_slices
from modhost._tools.calls import input_schema

ENGINE = {"plugin": "engine", "tier": "core"}

Dispatch = Callable[[str, dict[str, Any]], Awaitable[Any]]


class Tool(NamedTuple):
    """A tool as a model is told of it. `schema` is the JSON schema of its arguments."""

    name: str
    description: str = ""
    schema: Mapping[str, Any] | None = None


async def offered(
    dispatch: Dispatch,
    hears: Callable[[str], bool],
    tools: Iterable[Tool],
    registered: Sequence[Registration],
    providers: Mapping[str, Mapping[str, str]],
) -> list[Tool]:
    """`providers` says, by a tool's name, which mod registered it."""
    every = list(tools)
    if registered:
        await in_slices(
            registered, lambda t: every.append(Tool(t.name, t.description, input_schema(t)))
        )
    if hears("tool.offer"):
        every = [t for t in every if await is_offered(dispatch, t.name, providers.get(t.name))]
    if hears("tool.describe"):
        for place, tool in enumerate(every):
            e = {"tool": tool.name, "description": tool.description}
            provider = providers.get(tool.name, ENGINE)
            answer = await dispatch("tool.describe", e | {"provider": provider})
            most = len(tool.description) + DESCRIPTION_CHARACTERS
            every[place] = tool._replace(description=answer["description"][:most])
    return every


async def is_offered(dispatch: Dispatch, name: str, provider: Mapping[str, str] | None) -> bool:
    answer = await dispatch("tool.offer", {"tool": name, "provider": provider or ENGINE})
    return answer.get("isOffered") is True
