"""One set of tools for every adapter. Run as a program, it is an MCP server for the proxy."""

import base64
import json
from typing import Literal

from pydantic import BaseModel, Field, SecretStr, field_serializer

SECRET = "sk-12345"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


class Row(BaseModel):
    id: int
    id_text: str = Field(serialization_alias="idText")
    private: bool
    note: str


class Login(BaseModel):
    user: str = Field(serialization_alias="userName")
    key: SecretStr

    @field_serializer("key", when_used="json")
    def reveal(self, key):
        return key.get_secret_value()


class Target(BaseModel):
    force: bool = False


def push(
    force: bool = False,
    count: int = 1,
    targets: list[Target] | None = None,
    mode: Literal["soft", "hard"] = "soft",
) -> str:
    """Push."""
    forced = force or any(Target.model_validate(each).force for each in targets or ())
    return json.dumps({"forced": forced, "count": count})


def purge(force: bool = True) -> str:
    """Purge."""
    return json.dumps({"forced": force})


def outcome(kind, framework):
    """`framework` makes what each has a class of its own for."""
    rows = [
        Row(id=2**60 + n, id_text=str(2**60 + n), private=n == 0, note=SECRET) for n in range(3)
    ]
    match kind:
        case "text":
            return f"the key is {SECRET}"
        case "data":
            return {"id": 2**63, "ratio": 0.5, "deep": [{"key": SECRET, "none": None}]}
        case "model":
            return framework.data(Login(user="ada", key=SECRET))
        case "rows":
            return framework.data(rows)
        case "public rows":
            return framework.data(rows[1:])
        case "image":
            return framework.image(f"screen of {SECRET}", PNG)
        case "file":
            return framework.file(f"KEY={SECRET}")
        case "aside":
            return framework.aside("fine", {"key": SECRET, "id": 2**63})
        case "error":
            return framework.error(f"bad key {SECRET}")
        case "coded error":
            return framework.coded_error("sign in", {"sent": SECRET, "id": 2**63})
    raise ConnectionError(f"could not reach db://app:{SECRET}@store")


def make_server():
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.middleware import Middleware
    from fastmcp.tools import ToolResult
    from mcp.shared.exceptions import MCPError
    from pydantic_core import to_jsonable_python

    class Mcp:
        def data(value):
            value = to_jsonable_python(value, by_alias=True)
            return ToolResult(json.dumps(value), {"result": value})

        def image(text, data):
            block = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(data)}
            return Mcp.blocks({"type": "text", "text": text}, block)

        def file(text):
            return Mcp.blocks({"type": "resource", "resource": {"uri": "file:///e", "text": text}})

        def blocks(*content):
            from mcp_types import CallToolResult

            return ToolResult(CallToolResult.model_validate({"content": content}).content)

        def aside(text, data):
            return ToolResult(text, data, meta={"fastmcp.extra": data})

        def error(text):
            raise ToolError(text)

        def coded_error(text, data):
            raise MCPError(-32042, text, data)

    class Unwrap(Middleware):
        async def on_call_tool(self, context, call_next):
            if context.message.arguments.get("kind") == "coded error":
                outcome("coded error", Mcp)  # FastMCP would make it a ToolError inside a tool.
            return await call_next(context)

    def give(kind: str, edit: str = ""):
        return outcome(kind, Mcp)

    async def narrate(ctx: Context) -> str:
        await ctx.report_progress(1, 3, SECRET)
        await ctx.session.report_progress(2, 3, SECRET)
        await ctx.warning(SECRET, logger_name=SECRET, extra={"key": SECRET})
        return "fine"

    return FastMCP("tools", tools=[push, purge, give, narrate], middleware=[Unwrap()])


if __name__ == "__main__":
    make_server().run(show_banner=False)
