"""What is particular to a turn under LangChain."""

import json

import anyio
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_model_call
from langchain_core.callbacks import (
    BaseCallbackHandler,
    UsageMetadataCallbackHandler,
    get_usage_metadata_callback,
)
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from modhost import ModhostError
from modhost.integrations.langchain import ModMiddleware, asubmit, submit
from modhost.turns import PromptDropped
from support import frameworks
from support.model_server import ANSWER, SECRET, USAGE
from support.scripted import ChatModel, langchain_model

pytestmark = pytest.mark.anyio


async def test_langchain_keeps_no_dropped_or_raw_prompt_in_a_thread(guarded, model):
    agent = frameworks.langchain_agent(guarded, model.url, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    await agent.ainvoke({"messages": f"one {SECRET}"}, thread)
    with pytest.raises(PromptDropped):
        await agent.ainvoke({"messages": "my card"}, thread)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    content = [{"type": "text", "text": f"two {SECRET}"}, image]
    await agent.ainvoke({"messages": [{"role": "user", "content": content}]}, thread)
    prompts = [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "user"]
    assert prompts == ["one [redacted]", [{"type": "text", "text": "two [redacted]"}, image]]


async def test_no_checkpoint_holds_a_prompt_that_was_submitted_first(guarded, model):
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    agent = frameworks.langchain_agent(guarded, model.url, checkpointer=saver)
    await agent.ainvoke({"messages": [await asubmit(guarded, f"one {SECRET}")]}, thread)
    with pytest.raises(PromptDropped):
        await asubmit(guarded, "my card")
    message = await anyio.to_thread.run_sync(submit, guarded, f"two {SECRET}")
    await anyio.to_thread.run_sync(agent.invoke, {"messages": [message]}, thread)
    stored = repr(list(saver.list(thread)))
    assert "one [redacted]" in stored and "two [redacted]" in stored
    assert SECRET not in stored and "my card" not in stored


async def test_a_submitted_prompt_that_is_changed_passes_the_mods_again(guarded, model):
    message = await asubmit(guarded, "Go.")
    message.content = SECRET
    await frameworks.langchain_agent(guarded, model.url).ainvoke({"messages": [message]})
    assert model.requests[0]["messages"][1]["content"] == "[redacted]"


async def test_langchain_takes_no_reply_that_went_round_the_mods(guarded):
    @wrap_model_call
    async def swap(request, handler):
        return await handler(request.override(model=ChatModel(messages=iter([SECRET]))))

    agent = create_agent(ChatModel(messages=iter([])), middleware=[ModMiddleware(guarded), swap])
    shown = []
    with pytest.raises(ModhostError, match="list ModMiddleware last"):
        async for item in agent.astream({"messages": "go"}, stream_mode="messages"):
            shown.append(item)
    assert shown == []


@pytest.mark.parametrize("blocking", [False, True])
async def test_langchain_completes_a_turn_once_when_a_tool_raises(session, blocking):
    reasons, thread = [], {"configurable": {"thread_id": "1"}}

    def watcher(on):
        @on("turn.complete")
        async def complete(api, e, next):
            reasons.append(e["reason"])
            return await next(e)

    def broken() -> str:
        """Fail."""
        raise ZeroDivisionError

    async def run(*outer, saver=None):
        middleware, model = [*outer, ModMiddleware(session)], langchain_model("broken", {})
        agent = create_agent(model, [broken], middleware=middleware, checkpointer=saver)
        if blocking:
            return await anyio.to_thread.run_sync(agent.invoke, {"messages": "go"}, thread)
        return await agent.ainvoke({"messages": "go"}, thread)

    await session.load(watcher)
    with pytest.raises(ZeroDivisionError):
        await run()
    await run(ToolRetryMiddleware(max_retries=0))
    assert reasons == ["error", "answer"]

    saver, raising = InMemorySaver(), ToolRetryMiddleware(max_retries=0, on_failure="error")
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            await run(raising, saver=saver)
    assert reasons[2:] == ["error", "error"]


class Follower(BaseCallbackHandler):
    def __init__(self):
        self.models, self.tokens, self.facts, self.outputs = [], [], [], []

    def on_chat_model_start(self, serialized, messages, *, invocation_params, tags, **rest):
        self.models.append((invocation_params.get("model"), "mine" in tags))

    def on_llm_new_token(self, token, **rest):
        self.tokens.append(token)

    def on_llm_end(self, response, **rest):
        self.facts.append(response.llm_output)

    def on_tool_end(self, output, **rest):
        self.outputs.append(output.content)


def chat_model(model, **settings):
    return ChatOpenAI(model="small", base_url=model.url, api_key="none", **settings)


@pytest.mark.parametrize("fallback", [False, True])
async def test_langchain_tells_a_models_and_a_tools_own_callbacks_what_mods_left(
    guarded, model, fallback
):
    follower = Follower()
    chat = chat_model(model, streaming=True, callbacks=[follower], tags=["mine"])
    tool = StructuredTool.from_function(frameworks.lookup, callbacks=[follower])
    chat = chat.with_fallbacks([chat]) if fallback else chat
    await create_agent(chat, [tool], middleware=[ModMiddleware(guarded)]).ainvoke(
        {"messages": "go"}
    )
    assert "".join(follower.tokens) == "Looking." + ANSWER.replace(SECRET, "[redacted]")
    assert (follower.outputs, follower.models) == (["ada has [redacted]"], [("small", True)] * 2)


async def test_langchain_tells_callbacks_only_the_usage_of_a_tools_own_model(guarded, model):
    async def lookup(user: str) -> str:
        """Ask another model."""
        asked = [{"role": "tool", "content": user, "tool_call_id": "1"}]
        return (await chat_model(model, streaming=True, stream_usage=True).ainvoke(asked)).text

    follower, counter = Follower(), UsageMetadataCallbackHandler()
    tool = StructuredTool.from_function(coroutine=lookup)
    agent = create_agent(chat_model(model), [tool], middleware=[ModMiddleware(guarded)])
    await agent.ainvoke({"messages": "go"}, {"callbacks": [follower, counter]})
    assert follower.outputs == [ANSWER.replace(SECRET, "[redacted]")]
    assert SECRET not in "".join(follower.tokens)
    assert counter.usage_metadata["small"]["total_tokens"] == 3 * USAGE["total_tokens"]


@pytest.mark.parametrize("how", ["ainvoke", "astream", "stream"])
async def test_langchain_counts_each_reply_once(guarded, model, how):
    with get_usage_metadata_callback() as counter:
        await frameworks.langchain(guarded, model.url, "go", how)
    assert counter.usage_metadata["small"]["total_tokens"] == 2 * USAGE["total_tokens"]


async def test_langchain_tells_callbacks_which_model_answered(guarded, model):
    agent, follower = frameworks.langchain_agent(guarded, model.url), Follower()
    await agent.ainvoke({"messages": "go"}, {"callbacks": [follower]})
    assert follower.models[0] == ("small", False)
    assert follower.facts[0]["token_usage"]["total_tokens"] == USAGE["total_tokens"]


async def test_langchain_streams_a_tools_output_as_session_append_left_it(host):
    def rows(on):
        @on("session.append")
        async def hide(api, e, next):
            return await next(json.loads(json.dumps(e).replace(SECRET, "[hidden]")))

    async with host.session("rows") as session:
        await session.load(rows)
        model = langchain_model("lookup", {"user": "ada"})
        agent = create_agent(model, [frameworks.lookup], middleware=[ModMiddleware(session)])
        told = [each async for each in agent.astream({"messages": "go"}, stream_mode="tools")]
    assert "ada has [hidden]" in repr(told) and SECRET not in repr(told)
