"""Runs a tool whose call no hook hears."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from operator import is_not
from typing import Any

from modhost._base.tasks import awaited
from modhost._tools.views import OMITTED, Shown


async def call_unheard(
    dispatch: Callable[[dict[str, Any], Any], Awaitable[Any]],
    name: str,
    run: Callable[[], Any],
) -> dict[str, Any]:
    """Values that no mod sees are held to no limit, so they stay out of the dispatch. That is
    still made, for the session's quota and its telemetry."""
    outputs = []

    async def core(e: dict[str, Any]) -> dict[str, Any]:
        outputs.append(await awaited(run()))
        return {"result": None}

    answer: dict[str, Any] = await dispatch({"tool": name}, core)
    if not outputs:  # The session itself refused.
        return answer
    [output] = outputs
    if isinstance(output, Shown):
        return {"result": output.original} | ({"isError": True} if output.is_error else {})
    return {"result": _without_shown(output, {})}


def _without_shown(value: Any, done: dict[int, Any]) -> Any:
    """No mod has to see the value, so it may hold anything, even itself. `done` is by `id()`."""
    if (kind := type(value)) is Shown:
        return value.original
    if kind not in (dict, list, tuple):
        return value
    if id(value) not in done:
        done[id(value)] = value
        with suppress(RecursionError):
            old = value.values() if kind is dict else value
            new = [_without_shown(item, done) for item in old]
            if kind is not dict and any(map(is_not, old, new)):
                done[id(value)] = kind(new)
            elif any(map(is_not, old, new)):
                pairs = zip(value, new, strict=True)
                done[id(value)] = {key: item for key, item in pairs if item is not OMITTED}
    return done[id(value)]
