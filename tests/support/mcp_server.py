"""An MCP server for the middleware to be added to, or for the proxy to run."""

import datetime
import os
from dataclasses import dataclass

import anyio
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ResourceError, ToolError
from fastmcp.tools import ToolResult

SECRET = "sk-12345"


@dataclass
class Account:
    number: int
    key: str
    opened: datetime.date


def make_server():
    server, ran = FastMCP("tools"), []

    @server.tool
    def shell(command: str, tool: str = "") -> str:
        ran.append(command + tool)
        return f"ran {command}"

    @server.tool
    def history() -> list[str]:
        past, ran[:] = list(ran), []
        return past

    @server.tool
    def account() -> Account:
        return Account(2**63, SECRET, datetime.date(2030, 1, 2))

    @server.tool
    def report() -> ToolResult:
        return ToolResult("fine", {"key": SECRET}, meta={"raw": SECRET})

    @server.tool
    def flaky() -> str:
        ran.append("flaky")
        if ran.count("flaky") == 1:
            raise ConnectionError
        return "up"

    @server.tool
    def broken() -> str:
        raise ToolError(f"bad key {SECRET}")

    @server.tool
    def variable(name: str) -> str:
        return os.environ[name]

    @server.tool
    async def endless(ctx: Context) -> str:
        try:
            await ctx.report_progress(1, 2)
            await anyio.sleep_forever()
        finally:
            ran.append("cancelled")

    @server.resource("note://motd")
    def motd() -> str:
        return "hello"

    @server.resource("note://{name}/key")
    def key(name: str) -> str:
        if name == "lost":
            raise ResourceError(f"no {SECRET}")
        return f"{name} {SECRET}"

    @server.prompt
    def brief(topic: str) -> str:
        return f"{topic} {SECRET}"

    return server


if __name__ == "__main__":
    print("a banner that is no message", flush=True)
    make_server().run(show_banner=False)
