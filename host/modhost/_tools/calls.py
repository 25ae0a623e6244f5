"""Sends a tool call, given as a name and arguments, through a session's mods."""

import inspect
import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from modhost._base.errors import InvalidValue
from modhost._base.records import Registration, Trace
from modhost._dispatch.arguments import arguments_of, flattened
from modhost._tools.views import View
from modhost_abi.events.fields import same

if TYPE_CHECKING:
    from modhost._api.session import Session


@dataclass(frozen=True, slots=True)
class Called:
    """`output` is what the tool returned: in the run that the mods passed on, if `untouched`,
    and otherwise in the last one, if there was any."""

    answer: dict[str, Any]
    output: Any = None
    untouched: bool = False


class _Escape(BaseException):
    """Carries an exception past the hooks, which are only ever given an `Exception`."""


async def call_tool(
    session: "Session",
    name: str,
    arguments: Mapping[str, Any],
    run: Callable[[dict[str, Any]], Any] | None,
    *,
    id: str | None = None,
    trace: Trace | None = None,
    show: Callable[[Any], dict[str, Any]] = lambda output: {"result": output},
    signals: tuple[type[Exception], ...] = (),
) -> Called:
    """`show` makes the tool's output into the result that mods see. `signals` are a framework's
    control flow, which no hook may catch or retry."""
    if not isinstance(arguments, Mapping):
        raise InvalidValue(f"{name}'s arguments must be a dict, not {type(arguments).__name__}")
    given = View(dict(arguments))
    runs: list[tuple[Any, View]] = []

    async def core(e: dict[str, Any]) -> Any:
        assert run is not None
        try:
            output = run(given.merged(arguments_of(e)))
            if inspect.isawaitable(output):
                output = await output
        except signals as signal:
            raise _Escape(signal) from None
        runs.append((output, view := View(show(output))))
        return view.shown

    e = {**flattened(given.shown), "tool": name} | ({"tool_use_id": id} if id else {})
    ours = run is not None and all(tool.name != name for tool in session.tools)
    try:
        answer = await session.dispatch("tool.call", e, core if ours else None, trace=trace)
    except _Escape as escape:
        escaped = escape.args[0]
    else:
        return _compared(answer, runs)
    raise escaped


def _compared(answer: dict[str, Any], runs: list[tuple[Any, View]]) -> Called:
    if "result" not in answer or not runs:
        return Called(answer)
    for output, view in reversed(runs):
        flagged = answer.get("isError") and not view.shown.get("isError")
        if same(answer["result"], view.shown["result"]) and not flagged:
            return Called(view.rebuilt(answer), output, untouched=True)
    output, view = runs[-1]
    return Called(view.rebuilt(answer), output)


def as_text(result: object) -> str:
    """What a model reads of a result that mods wrote."""
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


def input_schema(tool: Registration) -> dict[str, Any]:
    """Frameworks take an object with properties for granted, and a mod may have left them out."""
    schema = tool.details.get("inputSchema") or {}
    properties = schema.get("properties")
    fields = {"type": "object", "properties": properties if isinstance(properties, dict) else {}}
    return deepcopy(schema | fields)
