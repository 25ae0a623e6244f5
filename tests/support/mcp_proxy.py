"""The MCP proxy's command line."""

import sys


def proxy_command(mods, server):
    """It puts `mods` in front of the server that the command line `server` starts."""
    return [
        sys.executable,
        "-m",
        "modhost",
        "mcp",
        *map(str, mods),
        "--store",
        "sqlite://",
        "--",
        *server,
    ]
