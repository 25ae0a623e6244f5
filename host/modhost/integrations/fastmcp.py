"""Mods as FastMCP middleware."""

from collections.abc import Sequence
from typing import Any

from modhost.integrations._mcp import results
from modhost.integrations._shared import Chooser, needing, session_for
from modhost.tools import Shown, input_schema

with needing("mcp"):
    from fastmcp import FastMCP
    from fastmcp.exceptions import AuthorizationError, FastMCPError, ToolError
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers.addressing import parse_hashed_backend_name
    from fastmcp.tools.base import InputRequiredToolResult, Tool, ToolResult
    from fastmcp.utilities.versions import VersionSpec
    from mcp.shared.exceptions import MCPError
    from mcp_types import CallToolResult

__all__ = ["ModMiddleware"]

_Outcome = ToolResult | FastMCPError | MCPError
_BACKGROUND = "The tool began a background task. Mods cannot see its result, so it is withheld."


class _InputRequired(Exception):
    """The client must answer something, and will then make the call again."""


class ModMiddleware(Middleware):
    """`session` is a session, or a function from the `MiddlewareContext` to a tenant's session."""

    def __init__(self, session: Chooser) -> None:
        self._chooser = session

    async def on_list_tools(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Sequence[Tool]]
    ) -> Sequence[Tool]:
        tools = await call_next(context)
        taken = {tool.name for tool in tools}
        added = [
            Tool(name=tool.name, description=tool.description, parameters=input_schema(tool))
            for tool in (await session_for(self._chooser, context)).tools
            if tool.name not in taken
        ]
        return [*tools, *added]

    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ToolResult]
    ) -> ToolResult:
        message = context.message
        session = await session_for(self._chooser, context)
        server = context.fastmcp_context.fastmcp if context.fastmcp_context else None
        tool = await _resolved(server, message.name, _version(message.meta)) if server else None
        heard = session.hears("tool.call")
        runs: list[tuple[results.Json, _Outcome]] = []

        async def run(arguments: dict[str, Any]) -> Shown:
            rewritten = message.model_copy(update={"arguments": arguments})
            try:
                output: object = await call_next(context.copy(message=rewritten))
            except AuthorizationError:
                raise
            except (FastMCPError, MCPError) as error:
                output = error
            if isinstance(output, InputRequiredToolResult):
                raise _InputRequired(output)
            outcome = output if isinstance(output, _Outcome) else ToolError(_BACKGROUND)
            runs.append((reply := _on_the_wire(outcome), outcome))
            return results.shown(reply)

        try:
            answer = await session.call_tool(
                tool.name if tool else message.name,
                message.arguments or {},
                run,
                schema=_schema(server, tool) if server and tool and heard else None,
                shown_errors=(Exception,),  # The server sends the text of any to the client.
                signals=(_InputRequired, AuthorizationError),
            )
        except _InputRequired as required:
            question: ToolResult = required.args[0]
            return question
        reply = results.answered(answer, tool.output_schema if tool else None)
        outcome = next((each for sent, each in runs if sent is reply), None) or _off_the_wire(reply)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _schema(server: FastMCP[Any], tool: Tool) -> results.Json:
    """A strict server rejects what another would coerce, so only its defaults matter."""
    if not server.strict_input_validation:
        return tool.parameters
    named = tool.parameters.get("properties", {})
    return {"properties": {name: {"default": named[name].get("default")} for name in named}}


async def _resolved(server: FastMCP[Any], name: str, version: VersionSpec | None) -> Tool | None:
    """An app's tool also answers to a hashed name, by which no guard would know it."""
    tool = await server.get_tool(name, version)
    if tool is None and (hashed := parse_hashed_backend_name(name)):
        return await server.get_tool_by_hash(*hashed, version=version)
    return tool


def _version(meta: Any) -> VersionSpec | None:
    """The client may ask for an older version of a tool, which has a schema of its own."""
    asked = (meta or {}).get("fastmcp", {}).get("version")
    if asked is None:
        return None
    return VersionSpec(eq=asked) if isinstance(asked, str) else VersionSpec(**asked)


def _on_the_wire(outcome: _Outcome) -> results.Json:
    if isinstance(outcome, MCPError):
        return {"error": outcome.error.model_dump(mode="json", exclude_none=True)}
    if isinstance(outcome, FastMCPError):
        return {"result": results.failure(str(outcome))}
    content = [
        block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in outcome.content
    ]
    rest = {"structuredContent": outcome.structured_content, "_meta": outcome.meta}
    given = {name: part for name, part in rest.items() if part is not None}
    return {"result": {"content": content, **given, "isError": outcome.is_error}}


def _off_the_wire(reply: results.Json) -> _Outcome:
    if error := reply.get("error"):
        return MCPError(error["code"], error["message"], error.get("data"))
    return ToolResult.from_mcp_result(CallToolResult.model_validate(reply["result"]))
