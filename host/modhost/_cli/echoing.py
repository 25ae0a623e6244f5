"""Events typed by a person, and a core that answers them without doing anything."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from modhost._api.session import Session
from modhost._base.errors import InvalidValue
from modhost._base.records import Trace
from modhost._dispatch.arguments import arguments_of
from modhost_abi.events.catalogue import EVENTS

_SUBJECTS = {
    **dict.fromkeys(("tool.call", "tool.check", "tool.run"), "tool"),
    "command.run": "command",
    "prompt.submit": "text",
}


def parse_object(text: str) -> dict[str, Any]:
    try:
        text.encode()
        # Not orjson, which would round a huge integer before the host could refuse it.
        value = json.loads(text.removeprefix("\ufeff"))
    except UnicodeEncodeError:
        raise InvalidValue("the text is not UTF-8; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidValue(f"not JSON at column {error.colno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InvalidValue("the JSON is nested too deeply, or has a huge number") from None
    if not isinstance(value, dict):
        raise InvalidValue('an event is one JSON object, such as {"tool": "Bash"}')
    return value


async def echo_tool(e: dict[str, Any]) -> dict[str, Any]:
    """The result is the arguments as they reached the tool."""
    return {"result": arguments_of(e)}


async def fire(session: Session, event: str, e: dict[str, Any], trace: Trace | None) -> Any:
    """Dispatch any event. What a streaming one yields is added to its result, as `chunks`."""
    known = EVENTS.get(event)
    # Without it no matcher would hold, and the event would seem to have been allowed.
    if (subject := _SUBJECTS.get(event)) and subject not in e:
        raise InvalidValue(f'a {event} event needs the field "{subject}"')
    try:
        if known is not None and known.stream:
            return await _stream(session, event, e, trace)
        core = _echo_op if known is not None and known.op else _CORES.get(event)
        return await session.dispatch(event, e, core, trace=trace)
    except ValueError as error:  # The name of the event.
        raise InvalidValue(str(error)) from None


async def _stream(session: Session, event: str, e: dict[str, Any], trace: Trace | None) -> Any:
    chunks = []

    async def core(final: dict[str, Any], emit: Callable[[Any], Awaitable[None]]) -> Any:
        if EVENTS[event].op:
            return {"value": final}
        text = json.dumps(final, ensure_ascii=False)
        await emit({"kind": "text", "index": 0, "text": text})
        return {"answer": text}

    async def keep(chunk: dict[str, Any]) -> None:
        chunks.append(chunk)

    return {**await session.stream(event, e, core, into=keep, trace=trace), "chunks": chunks}


async def _echo_op(e: dict[str, Any]) -> dict[str, Any]:
    return {"value": e}


async def _echo_prompt(e: dict[str, Any]) -> dict[str, Any]:
    return {field: e[field] for field in ("text", "context") if field in e}


# For the other events the host's own core already echoes.
_CORES = {"tool.call": echo_tool, "tool.run": echo_tool, "prompt.submit": _echo_prompt}
