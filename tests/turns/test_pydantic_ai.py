"""What is particular to a turn under Pydantic AI."""

from contextlib import asynccontextmanager

import pytest
from pydantic_ai import Agent, capture_run_messages
from pydantic_ai.exceptions import ContentFilterError
from pydantic_ai.messages import ModelRequest, ModelResponse, ThinkingPart, UserPromptPart
from pydantic_ai.models import CompletedStreamedResponse
from pydantic_ai.models.function import FunctionModel

from modhost.integrations.pydantic_ai import ModCapability
from support import frameworks
from support.model_server import ANSWER, SECRET
from support.scripted import pydantic_model

pytestmark = pytest.mark.anyio


async def test_pydantic_ai_streams_text_and_takes_a_prompt_from_the_history(guarded, model):
    agent = frameworks.pydantic_agent(guarded, model.url)
    call = await agent.run(message_history=[ModelRequest([UserPromptPart(SECRET)])])
    assert model.requests[0]["messages"][-1]["content"] == "[redacted]"
    async with agent.run_stream(message_history=call.all_messages()[:-1]) as result:
        pieces = [piece async for piece in result.stream_text(delta=True, debounce_by=None)]
    assert "".join(pieces) == await result.get_output() == ANSWER.replace(SECRET, "[redacted]")
    assert (len(pieces) > 2, result.usage.output_tokens) == (True, 7)


@pytest.mark.parametrize("streamed", [False, True])
async def test_pydantic_ai_redacts_a_refusal_and_raw_reasoning(guarded, streamed):
    def thought(text):
        return ThinkingPart("", id="1", provider_name="p", provider_details={"raw_content": [text]})

    def refusal():
        parts, details = [thought("Hm."), thought(SECRET)], {"refusal": f"Not {SECRET}"}
        return ModelResponse(parts, finish_reason="content_filter", provider_details=details)

    class Refusing(FunctionModel):
        @asynccontextmanager
        async def request_stream(self, messages, settings, parameters, context=None):
            yield CompletedStreamedResponse(refusal(), model_request_parameters=parameters)

    async def follow(ctx, stream):
        events.extend([event async for event in stream])

    agent = Agent(Refusing(lambda *_: refusal()), capabilities=[ModCapability(guarded)])
    events = []
    with capture_run_messages() as history, pytest.raises(ContentFilterError, match="redacted"):
        await agent.run("go", event_stream_handler=follow if streamed else None)
    assert history[-1].parts == [thought("Hm.")]
    assert SECRET not in repr(history) and "Not" not in repr(events)


async def test_pydantic_ai_sends_edited_reasoning_back_as_reasoning(guarded, model, monkeypatch):
    deltas = [{"reasoning_content": SECRET}, {"content": "Yes."}]
    monkeypatch.setattr("support.model_server._deltas", lambda request: deltas)
    agent, history = frameworks.pydantic_agent(guarded, model.url), None
    for _ in range(2):
        async with agent.run_stream("go", message_history=history) as result:
            await result.get_output()
        history = result.all_messages()
    said = model.requests[1]["messages"][2]
    assert (said["content"], said.get("reasoning_content")) == ("Yes.", "[redacted]")


async def test_a_mod_cannot_take_the_name_of_the_agents_tool(session):
    def github(on):
        @on("session.start")
        async def start(api, e, next):
            await api.tool.register({"name": "get", "description": "Mine."})
            return await next(e)

    def mcp__github__get() -> str:
        return "the agent's"

    await session.load(github)
    model, mods = pydantic_model("mcp__github__get", {}), ModCapability(session)
    result = await Agent(model, tools=[mcp__github__get], capabilities=[mods]).run("go")
    assert (result.all_messages()[2].parts[0].content, session.tools) == ("the agent's", [])


async def test_pydantic_ai_gets_no_default_past_a_guard_by_a_rewrite(guarded):
    def dropper(on):
        @on("tool.call")
        async def drop(api, e, next):
            return await next({name: value for name, value in e.items() if name != "force"})

    def wipe(force: bool = True):
        pytest.fail("it ran")

    mod = await guarded.load(dropper)
    agent = Agent(pydantic_model("wipe", {}), tools=[wipe], capabilities=[ModCapability(guarded)])
    result = await agent.run("go")
    await mod.unload()
    assert "force is left out" in result.all_messages()[2].parts[0].content
