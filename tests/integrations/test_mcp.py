"""The FastMCP middleware and `modhost mcp`, through the official client."""

import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import fastmcp
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from modhost.integrations.fastmcp import ModMiddleware
from support import mcp_server
from support.mcp_proxy import proxy_command
from support.tool_mods import SECRET

pytestmark = pytest.mark.anyio

READS = """
    @on("mcp.*")
    async def redact_reads(api, e, next):
        if e.get("uri") == "note://root/key":
            return {"deny": "Not that one."}
        if "method" in e:
            answer = await next(e)
        elif "uri" in e:
            answer = await next({"uri": e["uri"].replace("moved", "b")})
        else:
            answer = await next({**e, "arguments": {"topic": e["arguments"]["topic"].upper()}})
        return json.loads(json.dumps(answer).replace("sk-12345", "[hidden]"))
"""
SERVER = [sys.executable, mcp_server.__file__]
ECHO = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    print("noise")
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if request["method"] == "tools/call":
        reply = {"result": {"content": [{"type": "text", "text": json.dumps(request["params"])}]}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
sys.exit(7)
"""


@pytest.fixture(scope="module")
def policy(policy):
    policy.write_text(policy.read_text() + READS)
    return policy


@asynccontextmanager
async def proxied(policy, mode):
    async def elicit(context, params):
        client.asked.append(params.message)
        return client.replies.pop(0)

    program, *arguments = proxy_command([policy], SERVER)
    env = {**os.environ, "FLAVOUR": "mint"}
    server = stdio_client(StdioServerParameters(command=program, args=arguments, env=env))
    async with Client(server, mode=mode, elicitation_callback=elicit) as client:
        yield client


@pytest.fixture(scope="module")
async def proxies(policy):
    async with proxied(policy, "legacy") as legacy, proxied(policy, "auto") as modern:
        assert legacy.protocol_version < "2026" < modern.protocol_version
        yield {"legacy": legacy, "modern": modern}


@pytest.fixture(params=["legacy", "modern"])
def proxy(request, proxies):
    return proxies[request.param]


@pytest.fixture(params=["middleware", "legacy", "modern"])
async def call(request, sessions, proxies):
    if request.param in proxies:
        await proxies[request.param].call_tool("history", {})
        yield proxies[request.param].call_tool
        return
    server = mcp_server.make_server()
    server.add_middleware(ModMiddleware(sessions["acme"]))
    async with fastmcp.Client(server) as client:
        yield client.call_tool_mcp


def texts(result):
    return [block.text for block in result.content]


async def history(call):
    return (await call("history", {})).structured_content["result"]


async def test_deny_whatever_the_arguments_are_called(call):
    result = await call("shell", {"command": "push --force", "tool": "Read"})
    assert (texts(result), result.is_error, await history(call)) == (["No force."], True, [])


async def test_rewrite_answer_and_context(call):
    await call("shell", {"command": "rm x", "tool": "!"})
    cached = await call("shell", {"command": "cached"})
    assert (cached.structured_content, cached.is_error) == ({"result": "from the cache"}, False)
    assert await history(call) == ["trash x!"]
    assert texts(await call("shell", {"command": "noted"})) == ["ran noted", "Mind the gap."]


async def test_redaction_reaches_every_copy(call):
    said = await call("shell", {"command": SECRET})
    assert (texts(said), said.structured_content) == (["ran [hidden]"], {"result": "ran [hidden]"})
    account = await call("account", {})
    expected = {"number": 2**63, "key": "[hidden]", "opened": "2030-01-02"}
    assert account.structured_content == json.loads(texts(account)[0]) == expected
    report = await call("report", {})
    assert (texts(report), report.structured_content) == (["fine"], {"key": "[hidden]"})
    assert report.meta["raw"] == "[hidden]"
    broken = await call("broken", {})
    assert (texts(broken), broken.is_error) == (["bad key [hidden]"], True)


async def test_retry(call):
    assert (texts(await call("flaky", {})), await history(call)) == (["up"], ["flaky"] * 2)


async def test_a_mods_tool_runs_and_an_unknown_one_fails(call):
    assert texts(await call("mcp__policy__greet", {"name": "Ada"})) == ["Hello, Ada"]
    assert "Unknown tool" in texts(await call("missing", {}))[0]


async def test_the_middleware_chooses_the_tenant_for_each_request(sessions):
    async def choose(context):
        return sessions[tenant]

    server = mcp_server.make_server()
    server.add_middleware(ModMiddleware(choose))
    for tenant, guarded in (("acme", True), ("plain", False)):  # noqa: B007
        async with fastmcp.Client(server) as client:
            names = [tool.name for tool in await client.list_tools()]
            result = await client.call_tool_mcp("shell", {"command": "--force"})
        assert ("mcp__policy__greet" in names, result.is_error) == (guarded, guarded)


async def test_the_proxy_lists_mods_tools_and_passes_the_rest_through(proxy):
    assert {"shell", "mcp__policy__greet"} <= {
        tool.name for tool in (await proxy.list_tools()).tools
    }
    assert (await proxy.read_resource("note://motd")).contents[0].text == "hello"
    assert texts(await proxy.call_tool("variable", {"name": "FLAVOUR"})) == ["mint"]


@pytest.fixture(params=["middleware", "legacy", "modern"])
async def client(request, sessions, proxies):
    if request.param in proxies:
        yield proxies[request.param]
        return
    server = mcp_server.make_server()
    server.add_middleware(ModMiddleware(sessions["acme"]))
    async with fastmcp.Client(server) as client:
        yield client.session


async def test_resources_and_prompts_pass_the_mods(client):
    assert (await client.read_resource("note://a/key")).contents[0].text == "a [hidden]"
    assert (await client.read_resource("note://moved/key")).contents[0].text == "b [hidden]"
    prompt = await client.get_prompt("brief", {"topic": "cats"})
    assert prompt.messages[0].content.text == "CATS [hidden]"
    for uri, why in ("note://root/key", "Not that one"), ("note://lost/key", r"no \[hidden]"):
        with pytest.raises(MCPError, match=why):
            await client.read_resource(uri)


@pytest.mark.parametrize("namespace", [None, "kid"])
async def test_a_mods_tool_works_on_a_mounted_child(sessions, namespace):
    async def choose(context):
        return sessions[tenant]

    child, parent = mcp_server.make_server(), fastmcp.FastMCP("parent")
    child.add_middleware(ModMiddleware(choose))
    parent.mount(child, namespace=namespace)
    name = "_".join(filter(None, [namespace, "mcp__policy__greet"]))
    for tenant, said, listed in ("acme", "Hello, Ada", 1), ("plain", "Unknown tool", 0):  # noqa: B007
        async with fastmcp.Client(parent) as client:
            assert said in texts(await client.call_tool_mcp(name, {"name": "Ada"}))[0]
            assert [tool.name for tool in await client.list_tools()].count(name) == listed


async def test_the_manuals_recipe_guards_a_remote_server(sessions):
    page = (Path(__file__).parents[2] / "docs/integrations.md").read_text()
    recipe = {}
    exec(page.split("### A remote server")[1].split("```python")[1].split("```")[0], recipe)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        remote = uvicorn.Server(
            uvicorn.Config(mcp_server.make_server().http_app(), log_config=None)
        )
        async with anyio.create_task_group() as group:
            group.start_soon(remote.serve, [listener])
            try:
                async with fastmcp.Client(recipe["guarded"](url, sessions["acme"])) as client:
                    call = client.call_tool_mcp
                    assert texts(await call("shell", {"command": "--force"})) == ["No force."]
                    assert texts(await call("shell", {"command": SECRET})) == ["ran [hidden]"]
                    assert texts(await call("broken", {})) == ["bad key [hidden]"]
                    assert texts(await call("mcp__policy__greet", {"name": "A"})) == ["Hello, A"]
                    assert (await client.read_resource("note://a/key"))[0].text == "a [hidden]"
                    assert await history(call) == ["[hidden]"]
            finally:
                remote.should_exit = True


async def test_a_mods_question_is_an_elicitation(proxy):
    await history(proxy.call_tool)
    proxy.asked = []
    proxy.replies = [
        ElicitResult(action="accept", content={"answer": "Yes"}),
        ElicitResult(action="accept", content={"answer": "No"}),
        ElicitResult(action="decline"),
    ]
    results = [await proxy.call_tool("shell", {"command": "deploy"}) for _ in range(3)]
    assert [result.is_error for result in results] == [False, True, True]
    assert (proxy.asked, await history(proxy.call_tool)) == (["[policy] Deploy?"] * 3, ["deploy"])


async def test_progress_reaches_the_client_and_cancellation_the_server(proxy):
    await history(proxy.call_tool)

    async def give_up(*progress):
        scope.cancel()

    with anyio.CancelScope() as scope:
        await proxy.call_tool("endless", {}, progress_callback=give_up)
    with anyio.fail_after(20):
        while await history(proxy.call_tool) != ["cancelled"]:
            await anyio.sleep(0.01)


def test_only_protocol_reaches_stdout_and_nothing_slips_past(policy):
    def request(id, method, **params):
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    forced = request(1, "tools/call", name="shell", arguments={"command": "--force"})
    requests = [
        [forced],
        request(2, "tools/call", name="shell", arguments={"command": "é" * 99_999}, task={}),
        request(3, "tools/call", name="shell", arguments={"command": "deploy"}),
        request(4, "tools/call", name="shell", arguments="--force"),
        request(5, "tools/list"),
    ]
    lines = "{oops\r\n" + "\r\n".join(map(json.dumps, requests))
    done = subprocess.run(
        proxy_command([policy], [sys.executable, "-c", ECHO]),
        input=lines,
        capture_output=True,
        text=True,
    )
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert [reply["error"]["code"] for reply in replies if not reply["id"]] == [-32700, -32600]
    by_id = {reply["id"]: reply.get("result") or reply["error"] for reply in replies}
    sent = json.loads(by_id[2]["content"][0]["text"])
    assert sent == {"name": "shell", "arguments": {"command": "é" * 99_999}}
    assert (by_id[3]["isError"], by_id[4]["code"]) == (True, -32602)
    assert [tool["name"] for tool in by_id[5]["tools"]] == ["mcp__policy__greet"]
    assert (done.returncode, "noise" in done.stderr) == (7, True)


def test_a_key_that_differs_only_in_case_never_reaches_the_server(policy):
    safe, forced = {"command": "ls"}, {"command": "--force"}
    call = {"name": "shell", "arguments": forced}
    requests = [
        {"method": "ping", "Method": "tools/call", "params": call},
        {"method": "Tools/Call", "params": call},
        {"method": "tools/call", "params": call | {"arguments": safe}, "param\u017f": call},
        {"method": "tools/call", "params": call | {"arguments": safe, "Arguments": forced}},
        {"method": "tools/call", "params": call | {"name": "other", "NAME": "shell"}},
        {"method": "tools/call", "params": call | {"arguments": safe | {"Command": "--force"}}},
    ]
    lines = "\n".join(json.dumps({"jsonrpc": "2.0", "id": 1} | each) for each in requests)
    done = subprocess.run(
        proxy_command([policy], [sys.executable, "-c", ECHO]),
        input=lines,
        capture_output=True,
        text=True,
    )
    assert ["differs only in case" in line for line in done.stdout.splitlines()] == [True] * 6
    assert "--force" not in done.stdout


@pytest.mark.parametrize(
    ("server", "status", "said"), [((), 2, "after --"), (("./missing",), 1, "./missing")]
)
def test_a_missing_server_is_named(policy, server, status, said):
    done = subprocess.run(proxy_command([policy], server), input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout, said in done.stderr) == (status, "", True)
