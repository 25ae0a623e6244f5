"""Finds the tool that a FastMCP call is for, and how it reads its arguments."""

from typing import Any

from fastmcp import FastMCP
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.server.providers.proxy import ProxyTool
from fastmcp.tools import FunctionTool, Tool
from fastmcp.tools.tool_transform import TransformedTool
from fastmcp.utilities.versions import VersionSpec

from modhost.integrations._fastmcp.lookup import ModTool
from modhost.integrations._mcp.messages import Json


async def find(server: FastMCP[Any], name: str, meta: Any) -> Tool | None:
    """An app's tool also answers to a hashed name, by which no guard would know it."""
    version = _version(meta)
    tool = await server.get_tool(name, version)
    if tool is None and (hashed := parse_hashed_backend_name(name)):
        return await server.get_tool_by_hash(*hashed, version=version)
    return None if isinstance(tool, ModTool) else tool


async def reading_of(server: FastMCP[Any], tool: Tool) -> Json:
    """`call_tool`'s settings for its arguments. A server is strict only with its own functions."""
    owner, original = await _origin(server, tool)
    return {
        "schema": tool.parameters,
        "mcp": original is None or isinstance(original, ProxyTool),
        "strict": owner.strict_input_validation and isinstance(original, FunctionTool),
    }


async def _origin(server: FastMCP[Any], tool: Tool | None) -> tuple[FastMCP[Any], Tool | None]:
    if isinstance(tool, TransformedTool):
        return await _origin(server, tool.parent_tool)
    if isinstance(tool, FastMCPProviderTool):  # It stands for a mounted server's tool.
        child, version = tool._server, VersionSpec(eq=tool.version) if tool.version else None
        return await _origin(child, await child.get_tool(tool._original_name, version))
    return server, tool


def _version(meta: Any) -> VersionSpec | None:
    """The client may ask for an older version of a tool, which has a schema of its own."""
    asked = (meta or {}).get("fastmcp", {}).get("version")
    if asked is None:
        return None
    return VersionSpec(eq=asked) if isinstance(asked, str) else VersionSpec(**asked)
