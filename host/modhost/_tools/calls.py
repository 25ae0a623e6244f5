"""Sends a tool call, given as a name and arguments, through a session's mods."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import orjson

from modhost._base.errors import InvalidValue
from modhost._base.pacing import walk
from modhost._base.records import JsonText, Registration
from modhost._base.shares import Share
from modhost._base.slices import copied
from modhost._base.tasks import awaited
from modhost._dispatch.arguments import arguments_of, flattened
from modhost._tools import unclear_texts
from modhost._tools.failures import reworded, shown_error
from modhost._tools.growth import Outgrown, outgrows
from modhost._tools.large_results import OnLarge, bounded
from modhost._tools.rewrites import final_arguments
from modhost._tools.schemas.arguments import conformed
from modhost._tools.schemas.reader import Schema
from modhost._tools.schemas.readings import Misfit
from modhost._tools.unheard import call_unheard
from modhost._tools.views import Shown, View
from modhost_abi.events.fields import same
from modhost_abi.values import encode

Run = Callable[[dict[str, Any]], Any]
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
    json_text: JsonText,
    strict: bool,
    on_large: OnLarge,
    most_added: int,
    id: str | None,
    shown_errors: Errors,
    signals: Errors,
    hearers: Callable[[], int],
    share: Share,
) -> dict[str, Any]:
    """`Session.call_tool` describes this. `dispatch(e, core)` raises `tool.call`, and
    `hears(e)` is false if no hook could run for it. `hearers()` counts the guards on it."""
    if not isinstance(arguments, Mapping):
        raise InvalidValue(f"{name}'s arguments must be a dict, not {type(arguments).__name__}")
    in_thread = share.in_thread
    own = {"tool": name} | ({"tool_use_id": id} if id else {})
    given, guarded = dict(arguments), hearers() > 0
    may_parse = guarded and run is not None and json_text != "keep"
    try:
        if schema is not None:
            conform = partial(
                conformed, given, schema, defaults=True, guarded=guarded, strict=strict
            )
            given = await walk(in_thread, conform)
        if schema is not None and may_parse:
            given, unclear = await walk(in_thread, unclear_texts.settled, given, schema, json_text)
            if unclear:
                forms = await walk(in_thread, unclear_texts.forms, given, unclear, schema)
                if forms is None or any(hears(flattened(each) | own) for each in forms):
                    raise unclear_texts.refusal(unclear)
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
                read = partial(final_arguments, sent, rewritten, schema, strict)
                final = await walk(in_thread, read, hearers() > 1, may_parse)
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

    e = flattened(sent.shown) | own
    if run is not None and not hears(e):
        return await call_unheard(dispatch, name, partial(run, sent.original()))
    try:
        merge = partial(_with_originals, runs=runs, bound=bound)
        answer = await _merged(dispatch(e, run and core), merge, share)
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


async def _merged(
    answering: Awaitable[Any], merge: Callable[[Any], dict[str, Any]], share: Share
) -> dict[str, Any]:
    """Mods can give large answers faster than those are merged. So a tenant's long merges take
    turns, and each waits as text, which may be a thirtieth of its size."""
    answer = await answering

    async def in_turn(*work: Any) -> Any:
        nonlocal answer
        if waits := share.merging.locked():
            answer = encode(answer)
        async with share.merging:
            if waits:
                answer = await copied(answer)
            return await share.in_thread(*work)

    return await walk(in_turn, lambda: merge(answer))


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
