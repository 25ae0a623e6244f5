"""What an MCP server asks of its client passes the mods."""

import sys

import fastmcp
import pytest
from fastmcp.server.dependencies import get_context
from fastmcp.server.providers import Provider
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from modhost import Host
from modhost.integrations.fastmcp import ModMiddleware
from support import asking_server
from support.mcp_proxy import proxy_command
from support.samples import REDACTOR

pytestmark = pytest.mark.anyio

GUARD = """
def register(on):
    @on("mcp.askClient")
    async def guard(api, e, next):
        return {"deny": "No PINs."} if "PIN" in e["params"]["message"] else await next(e)
"""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("way", ["middleware", "proxy"])
async def test_a_servers_question_is_redacted_or_denied(tmp_path, way, mode):
    (guard := tmp_path / "guard.py").write_text(GUARD)
    tool, asked = "ask_at_once" if mode == "legacy" else "ask_by_result", []

    async def elicit(context, params):
        asked.append(params.message)
        return ElicitResult(action="accept", content={})

    async with Host() as host, host.session("acme") as session:
        if way == "middleware":
            await session.load(REDACTOR)
            await session.load(guard)
            server = asking_server.make_server()
            server.add_middleware(ModMiddleware(session))
            client = fastmcp.Client(
                server, mode=mode, elicitation_handler=lambda _, __, params, c: elicit(c, params)
            )
            call = client.call_tool_mcp
        else:
            program, *arguments = proxy_command(
                [REDACTOR, guard], [sys.executable, asking_server.__file__]
            )
            proxy = StdioServerParameters(command=program, args=arguments)
            client = Client(stdio_client(proxy), mode=mode, elicitation_callback=elicit)
            call = client.call_tool
        async with client:
            result = await call(tool, {"text": "Use password=hunter2 now?"})
            assert result.content[0].text == "accept"
            try:
                said = (await call(tool, {"text": "Your PIN?"})).content[0].text
            except MCPError as error:
                said = str(error)
    assert "No PINs." in said
    assert asked == ["Use password=[redacted] now?"]


async def test_a_guard_hears_a_question_that_is_asked_during_a_list(session, write):
    asked, refusals = [], []

    class Asking(Provider):
        async def _list_prompts(self):
            try:
                await get_context().elicit("Your PIN?", response_type=str)
            except Exception as error:
                refusals.append(str(error))
            return []

    async def elicit(message, *_):
        asked.append(message)
        return ElicitResult(action="decline")

    await session.load(write("guard.py", GUARD))
    server = fastmcp.FastMCP("asking", providers=[Asking()], middleware=[ModMiddleware(session)])
    async with fastmcp.Client(server, mode="legacy", elicitation_handler=elicit) as client:
        await client.list_prompts()
    assert asked == []
    assert "No PINs." in refusals[-1]


async def test_mods_see_why_a_tool_is_not_authorized():
    server = fastmcp.FastMCP("locked")

    @server.tool
    def locked() -> str:
        raise fastmcp.exceptions.AuthorizationError("Expired: token=hunter2")

    async with Host() as host, host.session("acme") as session:
        await session.load(REDACTOR)
        server.add_middleware(ModMiddleware(session))
        async with fastmcp.Client(server) as client:
            result = await client.call_tool_mcp("locked", {})
    assert (result.is_error, result.content[0].text) == (True, "Expired: token=[redacted]")
