"""What a tool says in progress and log notifications does not pass the mods."""

import sys

import anyio
import fastmcp
import pytest
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

from modhost.integrations.fastmcp import ModMiddleware
from support import outcomes
from support.mcp_proxy import proxy_command
from support.outcomes import SECRET

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:The logging capability")]


async def narrated(server):
    progress, logs = [], []

    async def on_progress(*said):
        progress.append(said)

    async def on_log(message):
        logs.append(message)

    async with fastmcp.Client(server, log_handler=on_log, progress_handler=on_progress) as client:
        assert (await client.call_tool("narrate")).data == "fine"
        with anyio.fail_after(20):
            while len(progress) < 2 or not logs:
                await anyio.sleep(0.01)
    assert [each.level for each in logs] == ["warning"]
    return progress, SECRET in repr(logs)


@pytest.mark.parametrize("wrap", [lambda server: server, create_proxy], ids=["own", "remote"])
@pytest.mark.parametrize(("tenant", "text"), [("acme", None), ("plain", SECRET)])
async def test_fastmcp_withholds_the_text_while_a_mod_hooks_tools(sessions, wrap, tenant, text):
    (server := wrap(outcomes.make_server())).add_middleware(ModMiddleware(sessions[tenant]))
    assert await narrated(server) == ([(1, 3, text), (2, 3, text)], text is not None)


async def test_the_proxy_withholds_the_text(policy):
    program, *arguments = proxy_command([policy], [sys.executable, outcomes.__file__])
    proxy = StdioTransport(program, arguments, keep_alive=False)
    assert await narrated(proxy) == ([(1, 3, None), (2, 3, None)], False)
