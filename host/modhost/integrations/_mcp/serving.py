"""Takes one of the client's requests through the mods, and on to the server."""

from collections.abc import Awaitable, Callable
from typing import Any

from modhost import ModhostError, Session
from modhost.integrations._mcp import reads, results, server_questions, telling
from modhost.integrations._mcp.listing import TASKS
from modhost.integrations._mcp.messages import INTERNAL, Json, object_at
from modhost.integrations._mcp.questions import CAPABILITIES, ServedRequest
from modhost.integrations._mcp.tool_list import ToolList
from modhost.tools import EVENTS as TOOL_EVENTS
from modhost.tools import Shown

# All that the proxy and the FastMCP middleware raise.
EVENTS = frozenset({*TOOL_EVENTS, *reads.EVENTS.values(), server_questions.EVENT, telling.EVENT})

Request = Callable[[str, Json], Awaitable[Json]]


class InputRequired(Exception):
    """The server asks the client something, and the client will make the request again."""


async def reply_to(
    session: Session, call: ServedRequest, tools: ToolList, request: Request
) -> Json:
    params = _in_the_foreground(call.params)

    async def send(fields: Json) -> Json:
        reply = results.outcome(await request(call.method, params | fields))
        if object_at(reply, "result").get("resultType") == "input_required":
            raise InputRequired(reply["result"])
        return reply

    try:
        try:
            if call.method == "tools/call":
                reply = await _call_tool(session, params, tools, send)
            else:
                reply = await reads.mediated(session, call.method, params, send)
        except InputRequired as required:
            return {"result": await server_questions.reviewed_result(session, required.args[0])}
    except ModhostError as error:
        if call.method != "tools/call":
            return {"error": {"code": INTERNAL, "message": str(error)}}
        reply = {"result": results.failure(str(error))}
    if "result" in reply and call.capabilities is not None:
        return {"result": {"resultType": "complete"} | reply["result"]}
    return reply


async def _call_tool(
    session: Session, params: Json, tools: ToolList, send: Callable[[Json], Awaitable[Json]]
) -> Json:
    async def run(arguments: dict[str, Any]) -> Shown:
        return results.shown(await send({"arguments": arguments}))

    name = params["name"]
    own = name not in tools.known and any(tool.name == name for tool in session.tools)
    # Even a tool that no hook names is looked up, since a server may ignore the case of its name.
    checked = not own and session.hears("tool.call")
    tool = await tools.find(name, params.get("_meta")) if checked else {}
    answer = await session.call_tool(
        name,
        params.get("arguments") or {},
        run,
        schema=object_at(tool, "inputSchema") if checked else None,
        mcp=True,
        signals=(InputRequired,),
    )
    output = tool.get("outputSchema")
    return results.answered(answer, output if isinstance(output, dict) else None)


def _in_the_foreground(params: Json) -> Json:
    """The result of a background task would reach the client without passing the mods."""
    object_at(params, "_meta", CAPABILITIES, "extensions").pop(TASKS, None)
    return {name: value for name, value in params.items() if name != "task"}
