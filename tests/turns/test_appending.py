"""A redactor that hooks only `session.append` also covers what a tool raises."""

import json

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import ResponseCustomToolCall
from pydantic_ai import Agent, ModelRetry

from modhost.integrations.openai_agents import ModRunner
from modhost.integrations.pydantic_ai import ModCapability
from support.model_server import SECRET
from support.scripted import pydantic_model

pytestmark = pytest.mark.anyio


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


async def test_pydantic_ai_appends_a_tools_request_to_retry(appending):
    def fail():
        raise ModelRetry(f"refused {SECRET}")

    agent = Agent(pydantic_model("fail", {}), tools=[fail], capabilities=[ModCapability(appending)])
    result = await agent.run("go")
    assert result.all_messages()[2].parts[0].content == "refused [redacted]"
