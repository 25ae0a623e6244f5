"""What is particular to each framework's turn."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import agents
import anyio
import pydantic
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_model_call
from langchain_core.callbacks import (
    BaseCallbackHandler,
    UsageMetadataCallbackHandler,
    get_usage_metadata_callback,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from openai.types.responses import ResponseCustomToolCall, ResponseReasoningItem
from pydantic_ai import Agent, capture_run_messages
from pydantic_ai.exceptions import ContentFilterError
from pydantic_ai.messages import ModelRequest, ModelResponse, ThinkingPart, UserPromptPart
from pydantic_ai.models import CompletedStreamedResponse
from pydantic_ai.models.function import FunctionModel

from modhost import ModhostError
from modhost.integrations.langchain import ModMiddleware
from modhost.integrations.openai_agents import ModRunner, with_mods
from modhost.integrations.pydantic_ai import ModCapability
from modhost.turns import PromptDropped
from support import frameworks
from support.model_server import ANSWER, SECRET, USAGE
from support.scripted import ChatModel, langchain_model, pydantic_model

pytestmark = pytest.mark.anyio

QUIET = {"run_config": agents.RunConfig(tracing_disabled=True)}


def no_cards(on):
    @on("prompt.submit")
    async def submit(api, e, next):
        return {"drop": "No cards."} if "card" in e["text"] else await next(e)


@pytest.fixture(scope="module")
async def guarded(host):
    async with host.session("guarded") as session:
        await session.load(Path(__file__).parents[2] / "mods" / "secret-redactor")
        await session.load(no_cards)
        yield session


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


class Login(pydantic.BaseModel):
    note: str


async def test_langchain_parses_a_structured_response_from_what_mods_let_through(guarded):
    def unsaid(on):
        @on("turn.step")
        async def step(api, e, next):
            async for chunk in next(e):
                yield {**chunk, "json": '{"note": "none"}'} if chunk["kind"] == "input" else chunk

    mod = await guarded.load(unsaid)
    call = {"name": "Login", "args": {"note": SECRET}, "id": "1"}
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
        {"type": "text", "text": f"It is {SECRET}", "citations": [{"cited_text": SECRET}]},
        {"type": "tool_use", "id": "1", "name": "Login", "input": call["args"]},
    ]
    chat = ChatModel(messages=iter([AIMessage(blocks, tool_calls=[call])]))
    agent = create_agent(chat, response_format=Login, middleware=[ModMiddleware(guarded)])
    state = await agent.ainvoke({"messages": "go"})
    await mod.unload()
    assert state["structured_response"] == Login(note="none")
    assert state["messages"][1].content == [blocks[0], {"type": "text", "text": "It is [redacted]"}]


@pytest.mark.parametrize("streamed", [False, True])
async def test_structured_output_that_is_a_tool_call_is_redacted(guarded, streamed):
    arguments, expected = {"note": f"Key:\n{SECRET}"}, Login(note="Key:\n[redacted]")
    chat = langchain_model("Login", arguments)
    graph = create_agent(chat, response_format=Login, middleware=[ModMiddleware(guarded)])
    model = pydantic_model("final_result", arguments)
    agent = Agent(model, output_type=Login, capabilities=[ModCapability(guarded)])
    if streamed:
        states = [each async for each in graph.astream({"messages": "go"}, stream_mode="values")]
        async with agent.run_stream("go") as result:
            outputs = [each async for each in result.stream_output(debounce_by=None)]
    else:
        states, result = [await graph.ainvoke({"messages": "go"})], await agent.run("go")
        outputs = [result.output]
    assert states[-1]["structured_response"] == outputs[-1] == expected
    assert SECRET not in repr([states, outputs, result.all_messages()])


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


def calls(name, **arguments):
    return [function_call(name, arguments, call_id=f"call-{name}")]


@pytest.mark.parametrize("wrapped", [False, True])
async def test_openai_agents_guards_the_agent_that_it_hands_off_to(guarded, wrapped):
    model = ScriptedModel([calls("lookup", user="ada"), [assistant_message(ANSWER)]])
    expert = agents.Agent("expert", model=model, tools=[agents.function_tool(frameworks.lookup)])
    handoffs = [agents.handoff(expert) if wrapped else expert]
    first = agents.Agent(
        "first", model=ScriptedModel([calls("transfer_to_expert")]), handoffs=handoffs
    )
    result = await ModRunner(guarded).run_streamed(first, "go", **QUIET)
    events = [event.data async for event in result.stream_events() if "raw" in event.type]
    assert result.final_output == ANSWER.replace(SECRET, "[redacted]")
    assert SECRET not in json.dumps(result.to_input_list()) + repr(events)
    with pytest.raises(agents.UserError, match="ModRunner"):
        await agents.Runner.run(result.last_agent, "again", **QUIET)


@pytest.mark.parametrize("hidden", [False, True])
async def test_openai_agents_lets_mods_deny_or_hide_a_handoff(guarded, tmp_path, hidden):
    event, answer = (
        ("tool.offer", {"isOffered": False}) if hidden else ("tool.call", {"deny": "No."})
    )
    (tmp_path / "stay.py").write_text(
        "def register(on):\n"
        f"    @on({event!r}, {{'tool': 'transfer_to_expert'}})\n"
        f"    async def stay(api, e, next): return {answer!r}\n"
    )
    mod = await guarded.load(tmp_path / "stay.py")
    expert = agents.Agent("expert", model=ScriptedModel([[assistant_message("moved")]]))
    model = ScriptedModel([calls("transfer_to_expert"), [assistant_message("stayed")]])
    run = ModRunner(guarded).run(
        agents.Agent("first", model=model, handoffs=[expert]), "go", **QUIET
    )
    if hidden:
        with pytest.raises(agents.ModelBehaviorError, match="transfer_to_expert"):
            await run
    else:
        result = await run
        assert (result.final_output, result.to_input_list()[2]["output"]) == ("stayed", "No.")
    await mod.unload()


@pytest.mark.parametrize("saved", [False, True])
async def test_openai_agents_guards_a_call_that_resumes_after_approval(guarded, saved):
    model = ScriptedModel([calls("lookup", user="ada"), [assistant_message("done")]])
    tool = agents.function_tool(frameworks.lookup, needs_approval=True)
    agent, runner = agents.Agent("helper", model=model, tools=[tool]), ModRunner(guarded)
    state = (await runner.run(agent, "go", **QUIET)).to_state()
    if saved:
        with pytest.raises(agents.UserError, match="with_mods"):
            await runner.run(agent, await agents.RunState.from_json(agent, state.to_json()))
        agent = with_mods(agent)
        state = await agents.RunState.from_json(agent, state.to_json())
    state.approve(state.get_interruptions()[0])
    result = await runner.run(agent, state, **QUIET)
    assert result.to_input_list()[2]["output"] == "ada has [redacted]"


@pytest.mark.parametrize("text", ['{"name":"é","price":1.10}', '{"name": ', "[1]"])
async def test_openai_agents_gives_a_tool_the_models_own_text_if_no_mod_hears(session, text):
    async def echo(context, given):
        return given

    tool = agents.FunctionTool("echo", "Echo.", {}, echo, strict_json_schema=False)
    call = function_call("echo", {}, call_id="1").model_copy(update={"arguments": text})
    agent = agents.Agent(
        "helper", model=ScriptedModel([[call], [assistant_message("done")]]), tools=[tool]
    )
    result = await ModRunner(session).run(starting_agent=agent, input="go", **QUIET)
    assert result.new_items[1].output == text


async def test_openai_agents_shows_the_call_to_a_guard_that_comes_as_it_begins(session):
    started = []

    def guard(on):
        @on("tool.call")
        async def rename(api, e, next):
            return await next({**e, "user": e["user"].upper()})

    def loader(on):
        @on("tool.offer")
        async def offer(api, e, next):
            if started and len(session.mods) == 1:
                await session.load(guard)
            return await next(e)

    class Hooks(agents.RunHooks):
        async def on_tool_start(self, *given):
            started.append(True)

    await session.load(loader)
    model = ScriptedModel([calls("lookup", user="ada"), [assistant_message("done")]])
    agent = agents.Agent("helper", model=model, tools=[agents.function_tool(frameworks.lookup)])
    result = await ModRunner(session).run(agent, "go", hooks=Hooks(), **QUIET)
    assert result.new_items[1].output.startswith("ADA has")


async def test_openai_agents_streams_each_item_under_its_own_id_and_place(guarded):
    async def told(runner):
        thought = ResponseReasoningItem(
            type="reasoning", id="thought", summary=[{"type": "summary_text", "text": "Hm."}]
        )
        silent = ResponseReasoningItem(type="reasoning", id="silent", summary=[])
        model = ScriptedModel([[silent, thought, assistant_message(ANSWER), *calls("wipe")]])
        tools = [agents.function_tool(frameworks.wipe)]
        agent = agents.Agent("a", model=model, tools=tools, tool_use_behavior="stop_on_first_tool")
        result = runner.run_streamed(agent, "go", **QUIET)
        result = result if runner is agents.Runner else await result
        return [event.data async for event in result.stream_events() if "raw" in event.type]

    def outline(events):
        return {
            (e.type, e.output_index, e.item.id if hasattr(e, "item") else e.item_id)
            for e in events
            if hasattr(e, "output_index")
        }

    events = await told(ModRunner(guarded))
    assert outline(events) == outline(await told(agents.Runner))
    assert SECRET not in repr(events)


async def test_openai_agents_streams_no_item_that_the_sdk_goes_on_to_fill(
    guarded, model, monkeypatch
):
    deltas = [{"reasoning_content": "Hm, "}, {"reasoning_content": SECRET}, {"content": SECRET}]
    monkeypatch.setattr("support.model_server._deltas", lambda request: deltas)
    ran = await frameworks.openai_agents(guarded, model.url, "go", "stream")
    assert "Hm, [redacted]" in repr(ran) and SECRET not in repr(ran)


@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize("words", ["Nothing to hide.", SECRET])
async def test_openai_agents_keeps_signed_thinking_only_as_it_was(
    guarded, model, monkeypatch, how, words
):
    signed = {"type": "thinking", "thinking": words, "signature": "signed"}
    thought = {"reasoning_content": words, "thinking_blocks": [signed]}
    whole = {"role": "assistant", "content": "Done."} | thought
    monkeypatch.setattr("support.model_server._deltas", lambda _: [thought, {"content": "Done."}])
    monkeypatch.setattr("support.model_server._whole", lambda _: whole)
    ran = await frameworks.openai_agents(guarded, model.url, "go", how)
    assert SECRET not in repr(ran)
    assert ("signed" in repr(ran.history)) == (words != SECRET)


@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
async def test_openai_agents_completes_a_cancelled_stream_as_aborted(session, model, mode):
    reasons, cancelled = [], anyio.Event()

    def watcher(on):
        @on("tool.call")
        async def wait(api, e, next):
            await cancelled.wait()
            return await next(e)

        @on("turn.complete")
        async def complete(api, e, next):
            reasons.append(e["reason"])
            return await next(e)

    await session.load(watcher)
    agent = frameworks.openai_agent(model.url)
    result = await ModRunner(session).run_streamed(agent, "go", **QUIET)
    async for event in result.stream_events():
        if event.type == "raw_response_event":
            result.cancel(mode)
            cancelled.set()
    assert reasons == ["aborted"]


async def test_openai_agents_refuses_a_tool_whose_calls_mods_would_not_see(guarded):
    agent = agents.Agent("helper", model=ScriptedModel([]), tools=[agents.LocalShellTool(print)])
    with pytest.raises(agents.UserError, match="function tool"):
        await ModRunner(guarded).run(agent, "go", **QUIET)


@pytest.mark.parametrize("kind", [ValueError, agents.UserError])
async def test_openai_agents_shows_mods_what_a_custom_tool_raises(guarded, kind):
    def fail(context, text):
        raise kind(f"refused {SECRET}")

    call = ResponseCustomToolCall(type="custom_tool_call", call_id="1", name="query", input="go")
    model = ScriptedModel([[call], [assistant_message("done")]])
    agent = agents.Agent("helper", model=model, tools=[agents.CustomTool("query", "Ask.", fail)])
    result = await ModRunner(guarded).run(agent, "go", **QUIET)
    assert result.to_input_list()[2]["output"] == "refused [redacted]"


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
