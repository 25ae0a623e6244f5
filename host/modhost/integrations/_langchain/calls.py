"""A LangChain tool call, through the mods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from pydantic import BaseModel

from modhost import Session
from modhost.integrations._langchain import outputs
from modhost.integrations._langchain.events import Here, ToolEvents
from modhost.integrations._langchain.history import mark_own, reviewed
from modhost.integrations._langchain.messages import parts_of, with_parts
from modhost.integrations._langchain.turns import turn_of
from modhost.integrations._shared import running_a_tool
from modhost.tools import Shown
from modhost.turns import Turn

_UNCHANGED = object()
_LONG_TEXT, _REST_SECONDS = 1 << 20, 0.001
_MCP_CLIENTS = "langchain.mcp", "langchain_mcp_adapters"


async def call_tool(
    request: ToolCallRequest,
    handler: Callable[[ToolCallRequest], Any],
    session: Session,
    here: Here | None = None,
) -> Any:
    """`here` is given for a blocking run, and calls `handler` in its thread."""
    call, heard = request.tool_call, session.hears("tool.call")
    tool, appends = request.tool if heard else None, session.hears("session.append")
    turn = turn_of(session, request.state)
    events = ToolEvents(request.runtime.config if heard or appends else None, here)
    aliases = _aliases(tool) if tool else {}
    # A field that was sent under an alias is shown under its name too. The first alias wins.
    sent = {name: alias for alias, name in reversed(aliases.items()) if alias in call["args"]}
    mirrors = {name: Shown(_UNCHANGED, call["args"][alias]) for name, alias in sent.items()}

    async def run(arguments: dict[str, Any]) -> Any:
        for name, alias in sent.items():
            if (value := arguments.pop(name, _UNCHANGED)) is not _UNCHANGED:
                arguments[alias] = value
        final = await events.begin(request.override(tool_call={**call, "args": arguments}))
        with running_a_tool():
            return outputs.shown(await (handler(final) if here is None else here(handler, final)))

    failure: Exception | None = None
    try:
        answer = await session.call_tool(
            call["name"],
            call["args"] | mirrors,
            run,
            schema=_schema(tool, aliases) if tool else None,
            mcp=tool is not None and _is_mcp(tool),
            on_large="text",
            id=call["id"],
            # Tool events carry the text of any exception, and an outer middleware may too.
            shown_errors=(Exception,) if heard else (),
            signals=(GraphBubbleUp,),
        )
    except GraphBubbleUp as signal:
        await events.fail(signal)
        raise
    except Exception as error:
        failure = error
    if failure is not None:  # Outside the handler, so that the new error has no `__context__`.
        if turn and appends:
            failure = await turn.append_error(call["id"] or "", failure)
        elif turn:
            turn.note_result(call["id"] or "", str(failure))
        await events.fail(failure)
        raise failure
    output = outputs.answered(call, answer)
    if turn and appends:
        output = await _appended(turn, call, output)
    if turn and (heard or appends):
        await _rest_if_long(reply := outputs.reply_in(output, call))
        outputs.with_reply(output, call, partial(_note, turn))
        await _rest_if_long(reply)
    await events.end(output)
    return output


async def reviewed_output(request: ToolCallRequest, output: Any, session: Session) -> Any:
    """What the outermost middleware answers, which may be a result of its own making."""
    call, turn = request.tool_call, turn_of(session, request.state)
    reply = outputs.reply_in(output, call)
    if reply is None or not (turn and turn.hears_results):
        return output
    changed = await reviewed(turn, [AIMessage("", tool_calls=[call]), reply], [1])
    mark_own(final := changed.get(1, reply))
    return outputs.with_reply(output, call, lambda _: final) if changed else output


async def _appended(turn: Turn, call: ToolCall, output: Any) -> Any:
    if (first := outputs.reply_in(output, call)) is None:
        return output
    said = parts_of(first)
    parts = await turn.append_result(call["id"] or "", said, is_error=first.status == "error")
    return outputs.with_reply(output, call, lambda reply: with_parts(reply, parts))


async def _rest_if_long(reply: ToolMessage | None) -> None:
    """Encoding and each hash of a long text take milliseconds, so other tasks run between them."""
    if reply is not None and len(reply.content) > _LONG_TEXT:
        await anyio.sleep(_REST_SECONDS)


def _note(turn: Turn, reply: ToolMessage) -> None:
    turn.note_result(reply.tool_call_id, parts_of(reply))
    mark_own(reply)


def _is_mcp(tool: BaseTool) -> bool:
    """`langchain.mcp` marks most of its tools, and `langchain_mcp_adapters` marks none."""
    module = getattr(getattr(tool, "coroutine", None), "__module__", None) or ""
    return module.startswith(_MCP_CLIENTS) or "mcp" in (tool.metadata or ())


def _aliases(tool: BaseTool) -> dict[str, str]:
    """LangChain leaves aliases out of the schema, yet accepts them in a call."""
    return {
        alias: name
        for name, field in getattr(tool.args_schema, "model_fields", {}).items()
        for alias in getattr(field.validation_alias, "choices", [field.validation_alias])
        if isinstance(alias, str) and alias != name
    }


def _schema(tool: BaseTool, aliases: dict[str, str]) -> dict[str, Any]:
    model: Any = tool.tool_call_schema
    if isinstance(model, dict):
        return model
    schema: dict[str, Any] = (
        model.model_json_schema() if issubclass(model, BaseModel) else model.schema()
    )
    named = schema.get("properties", {})
    others = {alias: named[n] | {"default": None} for alias, n in aliases.items() if n in named}
    return schema | {"properties": others | named}
