"""A server of the Python MCP SDK, whose one tool says what it got."""

import json
from pathlib import Path
from typing import Any, NewType

from mcp.server.mcpserver import MCPServer

Branch = NewType("Branch", str)


def act(
    value: Any = None,
    text: str | None = None,
    path: Path | None = None,
    on: bool = False,
    branch: Branch | None = None,
):
    return json.dumps({"value": value, "text": text, "path": path and str(path), "on": on})


def remote():
    server = MCPServer("remote")
    server.add_tool(act)
    return server


if __name__ == "__main__":
    remote().run()
