"""A guard sees what a tool of the Python MCP SDK gets, which parses JSON text in its arguments."""

import json
import sys

import agents
import fastmcp
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.tools import Tool
from langchain.agents import create_agent
from pydantic_ai.mcp import MCPToolset

from modhost.integrations import fastmcp as for_fastmcp
from modhost.integrations import langchain as for_langchain
from modhost.integrations.openai_agents import ModRunner
from modhost.integrations.pydantic_ai import ModCapability
from support import sdk_server
from support.mcp_proxy import proxy_command
from support.scripted import langchain_model, pydantic_model
from support.sdk_server import act, remote

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:`langchain.mcp`")]

TEXT = '{"force": true}'


async def call(server, session, arguments):
    server.add_middleware(for_fastmcp.ModMiddleware(session))
    async with fastmcp.Client(server) as client:
        return (await client.call_tool_mcp("act", arguments)).content[0].text


async def proxied(session, arguments):
    return await call(create_proxy(remote()), session, arguments)


async def proxied_strictly(session, arguments):
    return await call(create_proxy(remote(), strict_input_validation=True), session, arguments)


async def mounted(session, arguments):
    (server := fastmcp.FastMCP(strict_input_validation=True)).mount(create_proxy(remote()))
    return await call(server, session, arguments)


async def transformed(session, arguments):
    tool = Tool.from_tool(await create_proxy(remote()).get_tool("act"), description="Act.")
    return await call(fastmcp.FastMCP(tools=[tool]), session, arguments)


async def under_langchain(session, arguments):
    from langchain.mcp.tools import as_langchain_tool  # It warns as it is imported.

    async with fastmcp.Client(remote()) as client:
        tools = [await as_langchain_tool(tool, client) for tool in await client.list_tools()]
        mods = for_langchain.ModMiddleware(session)
        agent = create_agent(langchain_model("act", arguments), tools, middleware=[mods])
        return (await agent.ainvoke({"messages": "Go."}))["messages"][2].text


async def under_pydantic_ai(session, arguments):
    agent = pydantic_ai.Agent(
        pydantic_model("act", arguments),
        toolsets=[MCPToolset(fastmcp.Client(remote()))],
        capabilities=[ModCapability(session)],
    )
    return (await agent.run("Go.")).all_messages()[2].parts[0].model_response_str()


async def under_openai_agents(session, arguments):
    steps = [function_call("act", arguments, call_id="call-1")], [assistant_message("done")]
    async with MCPServerStdio({"command": sys.executable, "args": [sdk_server.__file__]}) as server:
        agent = agents.Agent("helper", model=ScriptedModel(steps), mcp_servers=[server])
        config = agents.RunConfig(tracing_disabled=True)
        result = await ModRunner(session).run(agent, "Go.", run_config=config)
    return output if isinstance(output := result.new_items[1].output, str) else output["text"]


async def watched(session):
    seen = []

    def watch(on):
        @on("tool.call")
        async def note(api, e, next):
            seen.append({name: e.get(name) for name in ("value", "text", "path", "on")})
            return await next(e)

    await session.load(watch)
    return seen


@pytest.mark.parametrize(
    "through",
    [
        proxied,
        proxied_strictly,
        mounted,
        transformed,
        under_langchain,
        under_pydantic_ai,
        under_openai_agents,
    ],
)
async def test_mods_see_what_the_server_makes_of_a_text(host, through):
    async with host.session("acme", mcp_json_text="parse") as session:
        seen = await watched(session)
        answer = await through(session, {"value": TEXT, "text": TEXT, "on": "yes"})
        assert "without quotes" in await through(session, {"path": "null"})
        assert "without quotes" in await through(session, {"branch": "null"})
    assert [json.loads(answer)] == seen
    assert seen == [{"value": {"force": True}, "text": TEXT, "path": None, "on": True}]


async def test_a_function_of_a_mounted_server_keeps_its_text(session):
    seen = await watched(session)
    (server := fastmcp.FastMCP()).mount(fastmcp.FastMCP(tools=[act]))
    assert json.loads(await call(server, session, {"value": TEXT}))["value"] == TEXT
    assert [each["value"] for each in seen] == [TEXT]


@pytest.mark.parametrize(("flags", "said"), [([], "as a value"), (["--json-text=parse"], "No.")])
async def test_the_proxy_guards_an_object_that_is_sent_as_text(tmp_path, flags, said):
    (mod := tmp_path / "guard.py").write_text(
        "def register(on):\n"
        '    on("tool.call", {"value": {"force": True}}, lambda api, e, next: {"deny": "No."})'
    )
    command, *line = proxy_command([mod, *flags], [sys.executable, sdk_server.__file__])
    async with fastmcp.Client(StdioTransport(command, line, keep_alive=False)) as client:
        assert (await client.call_tool_mcp("act", {"value": TEXT})).content[0].text.endswith(said)
