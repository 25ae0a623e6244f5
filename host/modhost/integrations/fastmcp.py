"""Mods as FastMCP middleware."""

from collections.abc import Sequence
from typing import Any

from modhost._tools.calls import call_tool, input_schema
from modhost.integrations._mcp import results
from modhost.integrations._shared import Chooser, needing, session_for

with needing("mcp"):
    from fastmcp import FastMCP
    from fastmcp.exceptions import AuthorizationError, FastMCPError, ToolError
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers.addressing import parse_hashed_backend_name
    from fastmcp.tools.base import InputRequiredToolResult, Tool, ToolResult
    from fastmcp.utilities.versions import VersionSpec
    from mcp.shared.exceptions import MCPError
    from mcp_types import CallToolResult

    from modhost.integrations._coercion import coerced

__all__ = ["ModMiddleware"]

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
        given = message.arguments or {}
        if server and tool and not server.strict_input_validation:
            given = coerced(given, tool.parameters)

        async def run(arguments: dict[str, Any]) -> ToolResult | FastMCPError:
            rewritten = message.model_copy(update={"arguments": arguments})
            try:
                output: object = await call_next(context.copy(message=rewritten))
            except AuthorizationError:
                raise
            except FastMCPError as error:  # The client reads its text, so mods must too.
                return error
            if isinstance(output, InputRequiredToolResult):
                raise _InputRequired(output)
            return output if isinstance(output, ToolResult) else ToolError(_BACKGROUND)

        try:
            called = await call_tool(
                session,
                tool.name if tool else message.name,
                given,
                run,
                show=lambda output: results.shown(_on_the_wire(output)),
                signals=(_InputRequired, AuthorizationError, MCPError),
            )
        except _InputRequired as required:
            question: ToolResult = required.args[0]
            return question
        output: ToolResult | FastMCPError | None = called.output
        if output is not None and called.untouched and not called.answer.get("context"):
            if isinstance(output, FastMCPError):
                raise output
            return output
        original = None if output is None else _on_the_wire(output)
        result = results.answered(called, original, tool.output_schema if tool else None)
        return ToolResult.from_mcp_result(CallToolResult.model_validate(result))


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


def _on_the_wire(output: ToolResult | FastMCPError) -> results.Json:
    if isinstance(output, FastMCPError):
        return results.failure(str(output))
    content = [
        block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in output.content
    ]
    return {
        "content": content,
        "structuredContent": output.structured_content,
        "_meta": output.meta,
        "isError": output.is_error,
    }
