import subprocess
import sys
from functools import partial

import agents
import fastmcp
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call

from support.mcp_server import make_server
from support.scripted import langchain_model, pydantic_model
from support.snippets import blocks, run_block

pytestmark = pytest.mark.anyio

snippet = partial(run_block, "integrations.md")
CALL = ("shell", {"command": "rm x"})
SCHEMAS = {"shell": {"properties": {"command": {"type": "string"}}}}


def shell(command: str) -> str:
    """Run a command."""
    return command


def test_each_is_at_most_ten_lines():
    assert [block.count("\n") <= 10 for block in blocks("integrations.md")] == [True] * len(
        blocks("integrations.md")
    )


async def test_own_loop(policy, monkeypatch):
    monkeypatch.chdir(policy.parent)
    call = snippet("from modhost import Host")["call"]
    assert await call(*CALL, {"shell": shell}, SCHEMAS) == {"result": "trash x"}


async def test_langchain(sessions):
    answer = snippet("create_agent")["answer"]
    state = await answer(langchain_model(*CALL), [shell], sessions, "acme", "go")
    assert state["messages"][2].content == "trash x"


async def test_pydantic_ai(sessions):
    answer = snippet("ModCapability")["answer"]
    result = await answer(pydantic_model(*CALL), [shell], sessions, "acme", "go")
    assert result.all_messages()[2].parts[0].content == "trash x"


async def test_openai_agents(sessions):
    model = ScriptedModel([[function_call(*CALL, call_id="1")], [assistant_message("done")]])
    quiet, tools = agents.RunConfig(tracing_disabled=True), [agents.function_tool(shell)]
    result = await snippet("ModRunner")["answer"](
        model, tools, sessions, "acme", "go", run_config=quiet
    )
    assert result.new_items[1].output == "trash x"


async def test_a_whole_turn(sessions):
    async def request(system, history, tools, emit):
        if len(history) > 1:
            return await emit(
                {"kind": "text", "text": history[-1]["content"][0]["content"][0]["text"]}
            )
        await emit({"kind": "tool", "id": "1", "name": next(iter(tools)).name})
        return await emit({"kind": "input", "json": '{"name": "Ada"}'})

    async def run(name, arguments):
        return await sessions["acme"].call_tool(name, arguments)

    answer, shown = snippet("session.turn")["answer"], []
    assert await answer(sessions["acme"], [], "go", request, [], run, shown.append) == "Hello, Ada"
    assert shown[-1]["text"] == "Hello, Ada"


async def test_fastmcp(sessions):
    snippet("add_mods")["add_mods"](server := make_server(), {"anonymous": sessions["acme"]})
    async with fastmcp.Client(server) as client:
        assert (await client.call_tool(*CALL)).data == "ran trash x"


def test_blocking(policy, monkeypatch):
    monkeypatch.chdir(policy.parent)
    names = snippet("modhost.blocking")
    try:
        assert names["call"](*CALL, {"shell": shell}, SCHEMAS) == {"result": "trash x"}
    finally:
        names["host"].close()


@pytest.mark.parametrize(
    ("module", "extra"),
    [("langchain", "langchain"), ("fastmcp", "mcp"), ("pydantic_ai", "pydantic-ai")],
)
def test_a_missing_extra_is_named(module, extra):
    program = f"import sys; sys.modules['{module}'] = None; import modhost.integrations.{module}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f'pip install "modhost[{extra}]"' in done.stderr.splitlines()[-1]
