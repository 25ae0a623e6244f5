import datetime
from functools import partial

import anyio
import pytest
from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.types import Command, interrupt

from modhost import ModhostError, blocking
from modhost.integrations.langchain import ModMiddleware
from support.scripted import langchain_model
from support.tool_mods import SECRET

pytestmark = pytest.mark.anyio

PROMPT = {"messages": "go"}
DAY = datetime.date(2030, 1, 2)


class State(AgentState):
    token: str
    day: datetime.date


class Bench:
    def __init__(self, chooser):
        self.chooser = chooser
        self.ran = []

    def tools(self):
        @tool
        def shell(command: str, tool: str = "") -> str:
            """Run."""
            self.ran.append(command + tool)
            return f"ran {command}"

        @tool(response_format="content_and_artifact")
        def report(public: bool):
            """Report."""
            return "fine" if public else SECRET, {"key": SECRET, "id": 2**63}

        @tool
        def login(runtime: ToolRuntime[str]) -> Command:
            """Log in."""
            said = ToolMessage(f"got {SECRET}", tool_call_id=runtime.tool_call_id)
            return Command(update={"messages": [said], "token": SECRET, "day": DAY})

        @tool
        def flaky() -> str:
            """Fail once."""
            self.ran.append("flaky")
            if len(self.ran) == 1:
                raise ConnectionError
            return "up"

        @tool
        def broken() -> str:
            """Fail."""
            raise ZeroDivisionError

        @tool
        def pause() -> str:
            """Ask."""
            self.ran.append("pause")
            return interrupt("sure?")

        return [shell, report, login, flaky, broken, pause]

    def agent(self, name, arguments, **settings):
        self.model = langchain_model(name, arguments)
        middleware = [ModMiddleware(self.chooser)]
        return create_agent(
            self.model, self.tools(), middleware=middleware, state_schema=State, **settings
        )

    async def call(self, name, arguments, tenant="acme"):
        self.state = await self.invoke(self.agent(name, arguments), PROMPT, context=tenant)
        return self.state["messages"][2]


@pytest.fixture(params=["ainvoke", "invoke"])
def bench(request, sessions):
    def invoke(agent, *arguments, **settings):
        if request.param == "ainvoke":
            return agent.ainvoke(*arguments, **settings)
        return anyio.to_thread.run_sync(partial(agent.invoke, *arguments, **settings))

    bench = Bench(lambda runtime: sessions.get(runtime.context))
    bench.invoke = invoke
    return bench


async def test_deny_applies_to_its_own_tenant_whatever_the_arguments_are_called(bench):
    arguments = {"command": "push --force", "tool": "!"}
    message = await bench.call("shell", arguments)
    assert (message.content, message.status, bench.ran) == ("No force.", "error", [])
    await bench.call("shell", arguments, "plain")
    assert bench.ran == ["push --force!"]


async def test_rewrite_answer_and_context(bench):
    assert (await bench.call("shell", {"command": "rm x"})).content == "ran trash x"
    assert (await bench.call("shell", {"command": "cached"})).content == "from the cache"
    assert (await bench.call("shell", {"command": "noted"})).content == "ran noted\n\nMind the gap."


@pytest.mark.parametrize(("public", "content"), [(False, "[hidden]"), (True, "fine")])
async def test_redaction_reaches_the_artifact(bench, public, content):
    message = await bench.call("report", {"public": public})
    assert (message.content, message.artifact) == (content, {"key": "[hidden]", "id": 2**63})


async def test_redaction_reaches_into_a_command(bench):
    assert (await bench.call("login", {})).content == "got [hidden]"
    assert (bench.state["token"], bench.state["day"]) == ("[hidden]", DAY)


async def test_retry(bench):
    assert (await bench.call("flaky", {})).content == "up"


async def test_a_tools_exception_reaches_the_caller(bench):
    with pytest.raises(ZeroDivisionError):
        await bench.call("broken", {})


async def test_an_interrupt_cannot_be_caught_by_a_hook_and_resumes(bench):
    agent = bench.agent("pause", {}, checkpointer=InMemorySaver())
    settings = {"config": {"configurable": {"thread_id": "1"}}, "context": "acme"}
    paused = await bench.invoke(agent, PROMPT, **settings)
    assert (paused["__interrupt__"][0].value, bench.ran) == ("sure?", ["pause"])
    resumed = await bench.invoke(agent, Command(resume=SECRET), **settings)
    assert resumed["messages"][2].content == "[hidden]"


async def test_a_mods_tool_is_offered_to_its_tenant_and_runs(bench):
    assert (await bench.call("mcp__policy__greet", {"name": "Ada"})).content == "Hello, Ada"
    assert bench.model.offered[-1]["parameters"]["properties"] == {"name": {"type": "string"}}
    assert (await bench.call("mcp__policy__greet", {"name": "Ada"}, "plain")).status == "error"
    assert "mcp__policy__greet" not in [each["name"] for each in bench.model.offered]


async def test_a_request_without_a_session_runs_nothing(bench):
    with pytest.raises(TypeError, match="needs a modhost Session"):
        await bench.call("shell", {"command": "ls"}, "stranger")
    assert bench.ran == []


@pytest.mark.parametrize("mode", ["custom", "updates"])
async def test_what_a_tool_streams_is_withheld_only_while_a_mod_hooks_tools(sessions, mode):
    @tool
    async def inner() -> str:
        """Tell."""
        return SECRET

    @tool
    async def outer(runtime: ToolRuntime) -> str:
        """Delegate."""
        runtime.stream_writer(SECRET)
        get_stream_writer()(SECRET)
        await create_agent(langchain_model("inner", {}), [inner]).ainvoke(PROMPT)
        return "fine"

    for tenant, shown in [("acme", False), ("plain", True)]:
        mods = ModMiddleware(sessions[tenant])
        agent = create_agent(langchain_model("outer", {}), [outer], middleware=[mods])
        items = [item async for item in agent.astream(PROMPT, stream_mode=mode, subgraphs=True)]
        assert (SECRET in repr(items)) == shown


async def test_invoke_on_the_hosts_own_loop_raises_and_does_not_hang(sessions):
    bench = Bench(sessions["acme"])
    with pytest.raises(ModhostError, match="async"):
        bench.agent("shell", {"command": "ls"}).invoke(PROMPT)
    assert bench.ran == []


def test_invoke_with_the_blocking_api(policy):
    with blocking.Host() as host, host.session("acme") as session:
        session.load(policy)
        state = Bench(session).agent("shell", {"command": f"rm {SECRET}"}).invoke(PROMPT)
    assert state["messages"][2].content == "ran trash [hidden]"
