"""A client may send its earlier prompts again, as they were typed."""

import pytest
from langchain_core.messages import ChatMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

from modhost.integrations.openai_agents import ModRunner
from modhost.turns import PromptDropped
from support import frameworks

pytestmark = pytest.mark.anyio


@pytest.fixture
async def heard(session):
    heard = []

    def guard(on):
        @on("prompt.submit")
        async def submit(api, e, next):
            heard.append(e["text"])
            if "card" in e["text"]:
                return {"drop": "No cards."}
            if "crash" in e["text"]:
                raise ValueError
            text = e["text"].replace("1234", "[pin]")
            return await next({**e, "text": text, "context": ["Monday."]})

    await session.load(guard)
    return heard


def chat(prompts):
    """Each prompt but the last has been answered."""
    pairs = [[("user", prompt), ("assistant", "Yes.")] for prompt in prompts]
    return [{"role": role, "content": text} for pair in pairs for role, text in pair][:-1]


async def own_loop(session, model, prompts):
    history = chat(prompts)[:-1]
    async with session.turn(history=history) as turn:
        await turn.submit(prompts[-1])
    model.requests.append({"messages": history})


async def langchain(session, model, prompts):
    await frameworks.langchain_agent(session, model.url).ainvoke({"messages": chat(prompts)})


async def pydantic(session, model, prompts):
    history = []
    for prompt in prompts[:-1]:
        history += [ModelRequest([UserPromptPart(prompt)]), ModelResponse([TextPart("Yes.")])]
    await frameworks.pydantic_agent(session, model.url).run(prompts[-1], message_history=history)


async def openai_agents(session, model, prompts):
    agent = frameworks.openai_agent(model.url)
    await ModRunner(session).run(agent, chat(prompts), run_config={"tracing_disabled": True})


def sent(model):
    contents = [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"]
    return [c if isinstance(c, str) else "\n\n".join(b["text"] for b in c) for c in contents]


@pytest.mark.parametrize("run", [own_loop, langchain, pydantic, openai_agents])
async def test_the_model_gets_only_prompts_that_the_guards_saw(session, model, heard, run):
    await run(session, model, ["old 1234", "my card", "new 1234"])
    first = ["old [pin]", "[This message was withheld.]", "new [pin]\n\nMonday."]
    assert sent(model) == first
    for history in (["old 1234", "my card", "new 1234"], first):
        await run(session, model, [*history, "more"])
        assert sent(model) == [*first, "more\n\nMonday."]
    assert heard == ["old 1234", "my card", "new 1234", "more", "more"]

    model.requests.clear()
    with pytest.raises(PromptDropped):
        await run(session, model, ["crash 1234", "go"])
    assert model.requests == []


async def test_langchain_guards_a_prompt_of_any_class_and_one_added_mid_run(session, model, heard):
    settings = {"checkpointer": InMemorySaver(), "interrupt_after": ["tools"]}
    agent = frameworks.langchain_agent(session, model.url, **settings)
    thread = {"configurable": {"thread_id": "1"}}
    await agent.ainvoke({"messages": [ChatMessage("one 1234", role="user")]}, thread)
    await agent.aupdate_state(thread, {"messages": "two 1234"}, as_node="tools")
    await agent.ainvoke(None, thread)
    assert sent(model) == ["one [pin]\n\nMonday.", "two [pin]"]


async def test_a_text_block_is_a_prompt_wherever_it_lies(session, heard):
    result = {"type": "tool_result", "tool_use_id": "1", "content": "Done."}
    history = [{"role": "user", "content": [result, {"type": "text", "text": "It is 1234"}]}]
    async with session.turn(history=history) as turn:
        assert await turn.submit([{"type": "text", "text": "1234"}]) == ["[pin]", "Monday."]
        with pytest.raises(PromptDropped):
            await turn.submit([{"type": "text", "text": "my card"}])
    assert history[0]["content"] == [result, {"type": "text", "text": "It is [pin]"}]


async def test_a_text_block_that_no_mod_changes_keeps_its_fields(session):
    history, block = [], {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    async with session.turn(history=history) as turn:
        await turn.submit([block])
    assert history == [{"role": "user", "content": [block]}]


@pytest.mark.parametrize("kind", ["text", "input_text"])
async def test_guards_read_a_text_block_of_either_api(session, model, heard, kind):
    prompt = [{"role": "user", "content": [{"type": kind, "text": "my card"}]}]
    with pytest.raises(PromptDropped):
        await frameworks.langchain_agent(session, model.url).ainvoke({"messages": prompt})
    with pytest.raises(PromptDropped):
        agent = frameworks.openai_agent(model.url)
        await ModRunner(session).run(agent, prompt, run_config={"tracing_disabled": True})
    assert model.requests == []


@pytest.mark.parametrize("framework", ["langchain", "pydantic", "openai"])
async def test_a_dropped_prompt_that_stays_in_a_history_stops_no_other(
    session, model, heard, framework
):
    async def run(*prompts):
        rows = [{"role": "user", "content": prompt} for prompt in prompts]
        if framework == "langchain":
            await frameworks.langchain_agent(session, model.url).ainvoke({"messages": rows})
        elif framework == "pydantic":
            history = [ModelRequest([UserPromptPart(prompt)]) for prompt in prompts[:-1]]
            agent = frameworks.pydantic_agent(session, model.url)
            await agent.run(prompts[-1], message_history=history)
        else:
            agent = frameworks.openai_agent(model.url)
            await ModRunner(session).run(agent, rows, run_config={"tracing_disabled": True})

    for prompts in (["my card"], ["fine", "my card"], ["crash", "fine"]):
        with pytest.raises(PromptDropped):
            await run(*prompts)
    assert model.requests == []
    await run("my card", "fine")
    assert sent(model) == ["[This message was withheld.]", "fine\n\nMonday."]
