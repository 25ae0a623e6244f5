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


async def schema_of(server: FastMCP[Any], tool: Tool) -> tuple[Json, bool]:
    """`call_tool`'s `schema` and `mcp`. A strict server rejects what another would coerce, so only
    its defaults matter. But it is strict only with functions of its own."""
    owner, original = await _origin(server, tool)
    if owner.strict_input_validation and isinstance(original, FunctionTool):
        named = tool.parameters.get("properties", {})
        parts = {"$defs": tool.parameters.get("$defs", {})}
        return parts | {"properties": {n: _as_strict(named[n], parts) for n in named}}, False
    return tool.parameters, original is None or isinstance(original, ProxyTool)


def _as_strict(field: Json, definitions: Json) -> Json:
    """Even a strict server parses a text that is declared as JSON."""
    said = repr(field)
    if "'contentSchema'" in (said + repr(definitions) if "'$ref'" in said else said):
        return field
    return {"default": field.get("default")}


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
