"""Instructions, lists and completions pass the mods, and a guard knows a URI in any spelling."""

import sys

import fastmcp
import pytest
from fastmcp.client.transports import StdioTransport
from mcp.shared.exceptions import MCPError
from mcp_types import PromptReference

from modhost import Host
from modhost.integrations.fastmcp import ModMiddleware
from support import telling_server
from support.mcp_proxy import proxy_command
from support.samples import REDACTOR

pytestmark = pytest.mark.anyio

HIDDEN = "password=[redacted]"
GUARD = """
def register(on):
    @on("mcp.tellClient", {"method": "resources/list"})
    async def hide(api, e, next):
        kept = [each for each in e["result"]["resources"] if each["name"] != "private"]
        return await next({**e, "result": {"resources": kept}})

    @on("mcp.readResource", {"uri": "file:///etc/my%20keys"})
    async def guard(api, e, next):
        return {"deny": "Private."}
"""
SPELLINGS = ["FILE:///etc/my%20keys", "file:///%65tc/my%20keys", "file:///etc%2fmy keys"]
SPELLINGS += ["file:///etc/my%20keys?x=1", "file:///etc/my%20keys#top"]
UNCLEAR = ["file:///tmp/../etc/my%20keys", "file:///etc/%2e/my%20keys"]


@pytest.mark.parametrize(
    ("way", "mode"),
    [("middleware", "legacy"), ("middleware", "auto"), ("proxy", "auto")],
)
async def test_the_client_is_shown_only_what_passed_the_mods(tmp_path, way, mode):
    (guard := tmp_path / "guard.py").write_text(GUARD)
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        if way == "middleware":
            await session.load(REDACTOR)
            await session.load(guard)
            server = telling_server.make_server()
            server.add_middleware(ModMiddleware(session))
        else:
            program, *arguments = proxy_command(
                [REDACTOR, guard], [sys.executable, telling_server.__file__]
            )
            server = StdioTransport(program, arguments, keep_alive=False)
        async with fastmcp.Client(server, mode=mode) as client:
            [tool], [resource] = await client.list_tools(), await client.list_resources()
            [template], [prompt] = (
                await client.list_resource_templates(),
                await client.list_prompts(),
            )
            ref = PromptReference(type="ref/prompt", name="greet")
            completion = await client.complete(ref, {"name": "name", "value": ""})
            assert client.instructions == f"Log in with {HIDDEN}"
            assert completion.values == [HIDDEN, "ada"]
            assert tool.input_schema["properties"]["key"]["default"] == HIDDEN
            assert template.description == prompt.description == resource.meta["login"] == HIDDEN
            assert "hunter2" not in repr([tool, resource, template, prompt])
            assert (await client.call_tool("find")).data == "found"

            read = client.session.read_resource
            assert (await read("file:///a%20%62")).contents[0].text == "read a b"
            for uri in (*SPELLINGS, *UNCLEAR):
                with pytest.raises(
                    MCPError, match="Private" if uri in SPELLINGS else "several ways"
                ):
                    await read(uri)


async def test_a_failed_guard_quotes_no_description_to_the_client(session):
    def broken(on):
        @on("tool.describe")
        async def describe(api, e, next):
            raise ValueError(telling_server.SECRET)

    await session.load(broken)
    server = telling_server.make_server()
    server.add_middleware(ModMiddleware(session))
    async with fastmcp.Client(server) as client:
        with pytest.raises(MCPError, match="broken") as failure:
            await client.list_tools()
    assert "hunter2" not in repr(failure.value.error)
