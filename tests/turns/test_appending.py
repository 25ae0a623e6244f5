"""A redactor that hooks only `session.append` covers every stream, and what a tool raises."""

import json

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from openai.types.responses import ResponseCustomToolCall
from pydantic_ai import Agent, ModelRetry, ToolReturn
from pydantic_ai.capabilities import AbstractCapability

from modhost.integrations.langchain import ModMiddleware
from modhost.integrations.openai_agents import ModRunner
from modhost.integrations.pydantic_ai import ModCapability
from support.frameworks import AGENTS
from support.model_server import SECRET
from support.scripted import langchain_model, pydantic_model

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:`astream_events")]


@pytest.fixture(scope="module")
async def appending(host):
    def rows(on):
        @on("session.append")
        async def hide(api, e, next):
            return await next(json.loads(json.dumps(e).replace(SECRET, "[redacted]")))

    async with host.session("rows") as session:
        await session.load(rows)
        yield session


async def test_openai_agents_appends_what_a_custom_tool_raises(appending):
    def fail(context, text):
        raise ValueError(f"refused {SECRET}")

    call = ResponseCustomToolCall(type="custom_tool_call", call_id="1", name="query", input="go")
    model = ScriptedModel([[call], [assistant_message("done")]])
    agent = agents.Agent("helper", model=model, tools=[agents.CustomTool("query", "Ask.", fail)])
    config = agents.RunConfig(tracing_disabled=True)
    result = await ModRunner(appending).run(agent, "go", run_config=config)
    assert result.to_input_list()[2]["output"] == "refused [redacted]"


@pytest.mark.parametrize("agent", AGENTS)
async def test_no_follower_gets_a_result_before_the_mods(appending, model, agent):
    ran = await AGENTS[agent](appending, model.url, "Go.")
    assert "ada has [redacted]" in repr(model.requests)
    assert f"ada has {SECRET}" not in repr([model.requests, ran])


@pytest.mark.parametrize("how", ["return", "content", "retry", "caught"])
async def test_pydantic_ai_appends_before_any_listener_hears(appending, how):
    heard = []

    class Outer(AbstractCapability):
        async def on_event(self, ctx, *, event):
            heard.append(repr(event))

        async def wrap_tool_execute(self, ctx, *, args, handler, **call):
            try:
                return await handler(args)
            except OSError as error:
                return str(error)

    def fail():
        said = f"refused {SECRET}"
        if how in ("retry", "caught"):
            raise (ModelRetry if how == "retry" else OSError)(said)
        return said if how == "return" else ToolReturn("see below", content=said)

    mods = [Outer(), ModCapability(appending)]
    result = await Agent(pydantic_model("fail", {}), tools=[fail], capabilities=mods).run("go")
    for shown in (repr(result.all_messages()), "".join(heard)):
        assert "refused [redacted]" in shown
        assert SECRET not in shown


async def test_langchain_appends_what_a_tool_raises(appending):
    def fail() -> str:
        """Fail."""
        raise OSError(f"refused {SECRET}")

    middleware = [ToolRetryMiddleware(max_retries=0), ModMiddleware(appending)]
    agent = create_agent(langchain_model("fail", {}), [fail], middleware=middleware)
    told = [e async for e in agent.astream({"messages": "go"}, stream_mode=["tools", "values"])]
    assert "refused [redacted]" in told[-1][1]["messages"][2].text
    assert SECRET not in repr(told)
