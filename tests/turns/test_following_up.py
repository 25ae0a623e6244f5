"""A `classic.Stop` hook keeps the agent working, and each turn completes exactly once."""

import anyio
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.messages import AIMessage
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from modhost.integrations.langchain import ModMiddleware
from modhost.integrations.pydantic_ai import ModCapability
from support import frameworks
from support.frameworks import AGENTS
from support.model_server import ANSWER
from support.scripted import ChatModel, langchain_model

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:`astream_events")]


@pytest.fixture
async def heard(session):
    """The first answer is not enough. What the hook asks for is `heard[0]`."""
    heard = ["Check 1234."]

    def nag(on):
        @on("prompt.submit")
        async def submit(api, e, next):
            if "card" in e["text"]:
                return {"drop": "No cards."}
            return await next({**e, "text": e["text"].replace("1234", "[pin]")})

        @on("turn.start")
        async def start(api, e, next):
            heard.append(e["text"])
            return await next(e)

        @on("turn.complete")
        async def complete(api, e, next):
            heard.append(e["reason"] + " of a sub-agent" * ("agentId" in e))
            return await next(e)

        @on("classic.Stop")
        async def stop(api, e, next):
            return {} if e["stop_hook_active"] else {"block": heard[0]}

    await session.load(nag)
    return heard


@pytest.mark.parametrize("agent", AGENTS)
async def test_the_agent_goes_on_with_the_hooks_words(session, model, heard, agent):
    ran = await AGENTS[agent](session, model.url, "Go.")
    prompts = [each for each in model.requests[-1]["messages"] if each["role"] == "user"]
    assert (len(model.requests), len(prompts), ran.answer) == (4, 2, ANSWER)
    assert "Check [pin]." in repr(prompts[1])
    assert "Check [pin]." in repr(ran.history)
    assert heard[1:] == ["Go.", "answer", "Check [pin].", "answer"]


@pytest.mark.parametrize("agent", ["langchain ainvoke", "pydantic ai run", "openai agents run"])
async def test_a_dropped_follow_up_leaves_the_answer(session, model, heard, agent):
    heard[0] = "Send the card."
    assert (await AGENTS[agent](session, model.url, "Go.")).answer == ANSWER
    assert (len(model.requests), heard[1:]) == (2, ["Go.", "answer"])


async def test_pydantic_ai_ends_a_run_whose_output_has_been_handed_over(session, model, heard):
    agent = frameworks.pydantic_agent(session, model.url)
    asked = (await agent.run("Go.")).all_messages()[:3]
    del heard[1:]
    async with agent.run_stream(message_history=asked) as result:
        assert await result.get_output() == ANSWER
    assert heard.count("answer") == 1


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("failures", [1, 2])
async def test_langchain_completes_once_beneath_a_retry(session, heard, blocking, failures):
    class Flaky(ChatModel):
        left: int = failures

        def _generate(self, *given, **named):
            self.left -= 1
            if self.left >= 0:
                raise ConnectionError
            return super()._generate(*given, **named)

    heard[0] = "card"
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure="error")
    agent = create_agent(Flaky(messages=iter(["done"])), middleware=[retry, ModMiddleware(session)])
    given = {"messages": "Go."}
    run = anyio.to_thread.run_sync(agent.invoke, given) if blocking else agent.ainvoke(given)
    if failures == 1:
        await run
    else:
        with pytest.raises(ConnectionError):
            await run
    assert heard[1:] == ["Go.", "answer" if failures == 1 else "error"]


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_sub_agent_does_not_raise_stop(session, heard, blocking):
    def inner(model):
        return create_agent(model, middleware=[ModMiddleware(session)])

    def ask() -> str:
        """Ask."""
        agent = inner(ChatModel(messages=iter([AIMessage("yes")])))
        return agent.invoke({"messages": "Well?"})["messages"][-1].text

    async def ask_later() -> str:
        """Ask."""
        model = FunctionModel(lambda *_: ModelResponse([TextPart("yes")]))
        return (await Agent(model, capabilities=[ModCapability(session)]).run("Well?")).output

    heard[0], tool, given = "card", ask if blocking else ask_later, {"messages": "Go."}
    model = langchain_model(tool.__name__, {})
    agent = create_agent(model, [tool], middleware=[ModMiddleware(session)])
    await (anyio.to_thread.run_sync(agent.invoke, given) if blocking else agent.ainvoke(given))
    assert heard[1:] == ["Go.", "Well?", "answer of a sub-agent", "answer"]
