"""The adapters with Anthropic's clients: signed thinking, cache marks and the provider's tools."""

import json
from functools import partial

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_anthropic.middleware.pause_turn import AnthropicPauseTurnMiddleware
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from modhost.integrations.langchain import ModMiddleware
from modhost.integrations.pydantic_ai import ModCapability
from support.frameworks import SYSTEM, Ran, lookup, wipe
from support.messages_server import MessagesHandler, blocks_of, text, thinking, use
from support.model_server import ANSWER, SECRET, model_server
from support.samples import REDACTOR

pytestmark = pytest.mark.anyio

NAME = "claude-sonnet-4-6"
PAGE = {"url": "https://example.com/a", "title": "A"}
SEARCH = [
    use("srvtoolu_1", "web_search", query="ada") | {"type": "server_tool_use"},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": [{"type": "web_search_result", "encrypted_content": "e1", **PAGE}],
    },
]
CITATION = {"type": "web_search_result_location", "cited_text": "Hi", "encrypted_index": "i"} | PAGE
CALLS = [use("toolu_1", "lookup", user="ada"), use("toolu_2", "wipe")]
HIDDEN = {"type": "redacted_thinking", "data": "opaque"}


async def langchain(session, url, prompt, stream, version):
    model = ChatAnthropic(
        model=NAME, base_url=url, api_key="none", max_tokens=1000, output_version=version
    )
    middleware = [AnthropicPromptCachingMiddleware(), AnthropicPauseTurnMiddleware()]
    middleware += [ModMiddleware(session)] if session else []
    agent = create_agent(model, [lookup, wipe], system_prompt=SYSTEM, middleware=middleware)
    modes = ["messages", "values"] if stream else ["values"]
    items = [item async for item in agent.astream({"messages": prompt}, stream_mode=modes)]
    messages = [data for mode, data in items if mode == "values"][-1]["messages"]
    return Ran(messages[-1].text, messages, events=items[1:])


async def pydantic(session, url, prompt, stream):
    events, mods = [], [ModCapability(session)] if session else []

    async def follow(ctx, given):
        events.extend([event async for event in given])

    agent = pydantic_ai.Agent(
        AnthropicModel(NAME, provider=AnthropicProvider(base_url=url, api_key="none")),
        instructions=SYSTEM,
        tools=[lookup, wipe],
        capabilities=[NativeTool(pydantic_ai.WebSearchTool()), *mods],
        model_settings={
            "max_tokens": 1000,
            "anthropic_cache_instructions": True,
            "anthropic_cache_tool_definitions": True,
        },
    )
    result = await agent.run(prompt, event_stream_handler=follow if stream else None)
    return Ran(result.output, result.all_messages(), events=events)


AGENTS = {
    f"{name}{' streamed' if stream else ''}": partial(agent, stream=stream)
    for name, agent in {
        "langchain v0": partial(langchain, version="v0"),
        "langchain v1": partial(langchain, version="v1"),
        "pydantic ai": pydantic,
    }.items()
    for stream in (False, True)
}


@pytest.fixture(params=AGENTS)
def run(request):
    """Runs one turn, and returns its outcome and the requests that the model got."""

    async def run(session, *replies, prompt="Hello"):
        with model_server(MessagesHandler) as server:
            server.replies = list(replies)
            ran = await AGENTS[request.param](session, server.url.removesuffix("/v1"), prompt)
            assert server.replies == []
            return ran, server.requests

    return run


def said_in(request):
    """The model's first reply, as it gets it back."""
    return next(blocks_of(m) for m in request["messages"] if m["role"] == "assistant")


@pytest.mark.parametrize(
    "replies",
    [
        [[thinking("Hm, who is it?"), HIDDEN, text("Looking."), *CALLS], [text("Done.")]],
        [[thinking(""), *CALLS], [text("Done.")]],
        [[*SEARCH, text("Hi", citations=[CITATION]), *CALLS], [text("Done.")]],
        [[text("Searching."), *SEARCH], [text("Done.")]],
    ],
    ids=["thinking", "omitted thinking", "search", "paused"],
)
async def test_a_mod_that_changes_nothing_changes_no_request(session, run, replies):
    def register(on):
        @on("turn.step")
        async def step(api, e, next):
            async for chunk in next(e):
                yield chunk

        @on("session.append")
        @on("prompt.*")
        @on("tool.*")
        async def passes(api, e, next):
            return await next(e)

    await session.load(register, name="passes", tier="append")
    (plain, expected), (ran, requests) = await run(None, *replies), await run(session, *replies)
    assert requests == expected
    assert ran.answer == plain.answer


@pytest.mark.parametrize("before", [[], SEARCH], ids=["alone", "after a search"])
async def test_a_redacted_reply_is_one_that_the_provider_takes_back(session, run, before):
    await session.load(REDACTOR)
    clean = thinking("Nothing to hide.")
    quoted = text(f"It is {SECRET}.", citations=[CITATION | {"cited_text": SECRET}])
    ran, requests = await run(
        session,
        [clean, *before, thinking(f"I recall {SECRET} here."), quoted, *CALLS],
        [thinking(f"So {SECRET}."), text(ANSWER)],
        prompt=f"Is it {SECRET}?",
    )
    assert ran.answer == ANSWER.replace(SECRET, "[redacted]")
    for piece in (SECRET[:9], SECRET[-9:], SECRET[11:17]):
        assert piece not in json.dumps(requests) + repr(ran)
    sent = said_in(requests[1])
    assert sent[0] == clean
    assert [b["type"] for b in sent[1 : 1 + len(before)]] == [b["type"] for b in before]
    assert sent[-3:] == [text("It is [redacted]."), *CALLS]


async def test_a_thought_that_the_answer_overtakes_keeps_its_place_and_signature(session, run):
    await session.load(REDACTOR)
    reply = [thinking("Let me see, " * 30 + "and so"), text("Looking. " * 60), *CALLS]
    _, requests = await run(session, reply, [text("Done.")])
    assert said_in(requests[1]) == reply


async def test_a_mod_drops_one_call_and_rewrites_another(session, run):
    def register(on):
        @on("turn.step")
        async def step(api, e, next):
            async for chunk in next(e):
                if chunk["kind"] == "input":
                    yield {**chunk, "json": chunk["json"].replace("d", "v")}
                elif chunk.get("name") != "wipe":
                    yield chunk

    await session.load(register, name="editor")
    signed = thinking("Hm.")
    _, requests = await run(session, [signed, *SEARCH, *CALLS], [text("Done.")])
    first, searched, _, call = said_in(requests[1])
    assert (first, searched, call) == (signed, SEARCH[0], use("toolu_1", "lookup", user="ava"))


async def test_blocks_that_a_mod_drops_are_not_sent_back_empty(session, run):
    def register(on):
        @on("turn.step")
        async def step(api, e, next):
            async for chunk in next(e):
                if chunk.get("text") not in ("Hm.", "Looking."):
                    yield chunk

    await session.load(register, name="silent")
    _, requests = await run(session, [thinking("Hm."), text("Looking."), *CALLS], [text("Done.")])
    assert said_in(requests[1]) == CALLS


async def test_an_edited_system_prompt_is_still_cached(session, run):
    def register(on):
        @on("prompt.section")
        async def section(api, e, next):
            return {"text": e["text"].replace("brief", "kind")}

    await session.load(register, name="rules", tier="append")
    _, [request] = await run(session, [text("Done.")])
    last = request["system"][-1]
    assert last["text"].endswith("Be kind.") and last["cache_control"]["type"] == "ephemeral"


async def test_a_tool_that_the_provider_runs_is_no_call_to_mods(session, run):
    heard = []

    def register(on):
        @on("turn.step")
        async def step(api, e, next):
            async for chunk in next(e):
                heard.append(chunk)
                yield chunk

    await session.load(register, name="listener")
    ran, _ = await run(session, [*SEARCH, text("Done.")])
    assert {chunk["kind"] for chunk in heard} - {"engine"} == {"text", "stop"}
    assert heard[-1]["stopReason"] == "end_turn"
    assert heard[-1]["usage"]["input_tokens"] == 30
    assert "tool_name=''" not in repr(ran)


async def test_pydantic_ai_streams_the_input_of_a_tool_that_the_provider_runs(session):
    await session.load(REDACTOR)
    with model_server(MessagesHandler) as server:
        server.replies = [[*SEARCH, text("Done.")]]
        ran = await pydantic(session, server.url.removesuffix("/v1"), "Hello", stream=True)
    ended = [event.part for event in ran.events if event.event_kind == "part_end"]
    assert (ended[0].tool_name, ended[0].args_as_dict()) == ("web_search", {"query": "ada"})
