"""Lets a server find the mods' tools by name.

A parent asks its mounted child for a tool before it calls it, and no middleware runs for that.
"""

from fastmcp.server.dependencies import get_context
from fastmcp.server.middleware import MiddlewareContext
from fastmcp.server.providers import Provider
from fastmcp.tools.base import Tool
from fastmcp.utilities.versions import VersionSpec
from mcp_types import CallToolRequestParams

from modhost.integrations._shared import Chooser, session_for
from modhost.tools import input_schema

PREFIX = "mcp__"


class ModTool(Tool):
    """It is never run, since the middleware answers for it."""


class ModTools(Provider):
    """It lists nothing: the middleware does, so that mods can hide and reword tools."""

    def __init__(self, chooser: Chooser) -> None:
        super().__init__()
        self._chooser = chooser

    async def _get_tool(self, name: str, version: VersionSpec | None = None) -> Tool | None:
        if not name.startswith(PREFIX):
            return None
        call = CallToolRequestParams(name=name)
        context = MiddlewareContext(
            message=call, fastmcp_context=get_context(), method="tools/call"
        )
        session = await session_for(self._chooser, context)
        await session.refresh()
        for tool in session.tools:
            if tool.name == name:
                return ModTool(
                    name=name, description=tool.description, parameters=input_schema(tool)
                )
        return None
