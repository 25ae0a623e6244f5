"""Sends a tool call, given as a name and arguments, through a session's mods."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from operator import is_not
from typing import Any

import orjson

from modhost._base.errors import InvalidValue
from modhost._base.pacing import InThread, paced, walk
from modhost._base.records import Registration
from modhost._base.tasks import awaited
from modhost._dispatch.arguments import arguments_of, flattened
from modhost._tools.failures import reworded, shown_error
from modhost._tools.growth import Outgrown, outgrows
from modhost._tools.large_results import OnLarge, bounded
from modhost._tools.schemas.arguments import conformed
from modhost._tools.schemas.reader import Schema
from modhost._tools.schemas.readings import Misfit
from modhost._tools.views import OMITTED, Shown, View
from modhost_abi.events.fields import same

Run = Callable[[dict[str, Any]], Any]
Conform = Callable[..., dict[str, Any]]  # `conformed`, for one tool.
Errors = tuple[type[Exception], ...]


class _Escape(BaseException):
    """Carries an exception past the hooks, which are only ever given an `Exception`."""


async def call_tool(
    dispatch: Callable[[dict[str, Any], Run | None], Awaitable[Any]],
    hears: Callable[[dict[str, Any]], bool],
    name: str,
    arguments: Mapping[str, Any],
    run: Run | None,
    *,
    schema: Schema | None,
    mcp: bool,
    on_large: OnLarge,
    most_added: int,
    id: str | None,
    shown_errors: Errors,
    signals: Errors,
    hearers: Callable[[], int],
    in_thread: InThread,
) -> dict[str, Any]:
    """`Session.call_tool` describes this. `dispatch(e, core)` raises `tool.call`, and
    `hears(e)` is false if no hook could run for it. `hearers()` counts the mods that hook it."""
    if not isinstance(arguments, Mapping):
        raise InvalidValue(f"{name}'s arguments must be a dict, not {type(arguments).__name__}")
    given = dict(arguments)
    conform = None if schema is None else partial(conformed, schema=schema, mcp=mcp)
    if conform is not None:
        try:
            given = await walk(
                in_thread, partial(conform, given, defaults=True, guarded=hearers() > 0)
            )
        except Misfit as misfit:
            return {"deny": f"{name} was not called: {misfit}"}
    sent = View(given, arguments=True)
    runs: list[tuple[View, bool]] = []
    raised = False
    bound = partial(bounded, on_large=on_large, most=most_added)

    async def core(e: dict[str, Any]) -> Any:
        nonlocal raised
        assert run is not None
        try:
            if same(rewritten := arguments_of(e), sent.shown):
                final = sent.original()
            elif on_large != "keep" and outgrows(rewritten, sent.shown, most_added):
                return {"deny": f"{name} was not called: {Outgrown(most_added)}"}
            else:
                final = await walk(in_thread, _final, sent, rewritten, conform, hearers() > 1)
        except Misfit as misfit:
            return {"deny": f"{name} was not called: as a mod rewrote it, {misfit}"}
        try:
            output = await awaited(run(final))
        except signals as signal:
            raise _Escape(signal) from None
        except shown_errors as error:
            output, raised = shown_error(error), True
        failed = isinstance(output, Shown) and output.is_error
        runs.append((view := View(output), failed))
        return {"result": view.shown, "isError": True} if failed else {"result": view.shown}

    e = {**flattened(sent.shown), "tool": name} | ({"tool_use_id": id} if id else {})
    if run is not None and not hears(e):
        return await _unheard(dispatch, name, partial(run, sent.original()))
    try:
        answer = await walk(
            in_thread, _with_originals, await dispatch(e, run and core), runs, bound
        )
    except Outgrown as outgrown:
        return {"deny": f"The result of {name} was withheld: {outgrown}"}
    except _Escape as escape:
        error = escape.args[0]
    else:
        if not (raised and isinstance(error := answer.get("result"), Exception)):
            return answer
        if notes := answer.get("context"):
            error = reworded(error, "\n\n".join([str(error), *notes]))
    raise error


async def _unheard(
    dispatch: Callable[[dict[str, Any], Run | None], Awaitable[Any]],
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


def _final(
    sent: View, rewritten: dict[str, Any], conform: Conform | None, several: bool
) -> dict[str, Any]:
    final: dict[str, Any] = sent.merged(rewritten)
    if conform is None:
        return final
    # The guards below the mod that rewrote have judged the value as it wrote it.
    typed = conform(final, defaults=False)
    for name in final:
        if typed[name] is not final[name]:
            if not same(*(View(each[name], arguments=True).shown for each in (final, typed))):
                raise Misfit(
                    f"{name!s:.200} does not have the type that the tool's schema declares"
                )
    if several:
        whole = View(conform(typed, defaults=True), arguments=True)
        _check_defaults(rewritten, whole.shown)
    return typed


def _check_defaults(seen: Any, whole: Any) -> None:
    """A guard below the mod that left an argument out has not seen the default that it gets."""
    if type(seen) is type(whole) is list:
        for pair in zip(paced(seen), whole, strict=False):
            _check_defaults(*pair)
    elif type(seen) is type(whole) is dict:
        for name in paced(whole):
            if name not in seen:
                raise Misfit(f"{name:.200} is left out but has a default; pass its value")
            _check_defaults(seen[name], whole[name])


def _with_originals(
    answer: dict[str, Any], runs: list[tuple[View, bool]], bound: Callable[[Any, list[View]], Any]
) -> dict[str, Any]:
    if "result" not in answer:
        return answer
    result = answer["result"]
    for view, failed in reversed(runs):
        if same(result, view.shown):
            return answer | {"result": view.original()} | ({"isError": True} if failed else {})
    if not runs or (runs[-1][1] and not answer.get("isError")):  # The result is a mod's own.
        return answer | {"result": bound(result, [])}
    views = [view for view, failed in runs[:-1] if not failed]
    return answer | {"result": bound(result, [*views, runs[-1][0]])}


def input_schema(tool: Registration) -> dict[str, Any]:
    """The JSON schema of a mod's tool. Frameworks take an object with properties for granted,
    and the mod may have left them out."""
    schema = tool.details.get("inputSchema") or {}
    properties = schema.get("properties")
    fields = {"type": "object", "properties": properties if isinstance(properties, dict) else {}}
    copy: dict[str, Any] = orjson.loads(orjson.dumps(schema | fields))
    return copy
