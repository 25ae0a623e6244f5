"""An agent gives its input to the mods before LangGraph has it."""

import json
import subprocess
import sys
from dataclasses import dataclass

import anyio
import pytest
from langchain import agents
from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    SummarizationMiddleware,
    after_agent,
    after_model,
    before_agent,
    before_model,
)
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.errors import GraphRecursionError
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Overwrite, interrupt

from modhost.integrations.langchain import ModMiddleware, asubmit, create_agent
from modhost.turns import PromptDropped
from support.model_server import SECRET
from support.scripted import ChatModel, langchain_model

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:`astream_events")]

THREAD = {"configurable": {"thread_id": "1"}}
MODES = ["values", "updates", "messages", "checkpoints", "tasks", "debug"]


class Reader(ChatModel):
    read: list = []  # noqa: RUF012

    def _generate(self, messages, *rest, **settings):
        self.read.append([message.text for message in messages])
        return super()._generate(messages, *rest, **settings)


def reader():
    return Reader(messages=iter(["Yes."] * 9))


def stored(saver):
    return repr(list(saver.list(None)))


def ask() -> str:
    """Ask a person."""
    return interrupt("Well?")


async def run(agent, blocking, *given, **settings):
    if blocking:
        return await anyio.to_thread.run_sync(lambda: agent.invoke(*given, **settings))
    return await agent.ainvoke(*given, **settings)


@pytest.fixture
async def heard(session):
    heard = []

    def watcher(on):
        @on("prompt.submit")
        async def submit(api, e, next):
            heard.append(e["text"])
            return await next({**e, "text": e["text"].replace("1234", "[pin]")})

        @on("turn.complete")
        async def complete(api, e, next):
            heard.append(e["reason"])
            return await next(e)

    await session.load(watcher)
    return heard


def listing(model, tools=(), *, mods, middleware=(), **settings):
    middleware = [*middleware, ModMiddleware(mods)]
    return agents.create_agent(model, list(tools), middleware=middleware, **settings)


either_way = pytest.mark.parametrize("create_agent", [create_agent, listing])


@either_way
@pytest.mark.parametrize("how", ["astream", "stream", "v2", "v3", "abatch"])
async def test_no_stream_or_checkpoint_has_the_prompt_as_typed(guarded, how, create_agent):
    saver, given = InMemorySaver(), {"messages": f"one {SECRET}"}
    agent = create_agent(reader(), mods=guarded, checkpointer=saver).with_config(THREAD)
    if how == "astream":
        shown = [each async for each in agent.astream(given, stream_mode=MODES)]
    elif how == "stream":
        shown = await anyio.to_thread.run_sync(lambda: list(agent.stream(given, stream_mode=MODES)))
    elif how == "v2":
        shown = [each async for each in agent.astream_events(given)]
    elif how == "v3":
        shown = [each async for each in await agent.astream_events(given, version="v3")]
    else:
        shown = await agent.abatch([given])
    for text in (repr(shown), stored(saver)):
        assert "one [redacted]" in text and SECRET not in text
    assert given == {"messages": f"one {SECRET}"}


@dataclass
class Input:
    messages: list


@pytest.mark.parametrize(
    "given",
    [
        {"messages": ("user", SECRET)},
        {"messages": [("user", SECRET), ("assistant", "Yes."), HumanMessage("Go.")]},
        {"messages": Overwrite([HumanMessage(SECRET)])},
        {"messages": {"__overwrite__": [HumanMessage(SECRET)]}},
        {"messages": {"type": "__overwrite__", "value": [HumanMessage(SECRET)]}},
        Input([SECRET]),
        Command(update={"messages": SECRET}, goto="model"),
        Command(update=[("messages", SECRET)], goto="model"),
    ],
)
async def test_every_form_of_input_is_judged(guarded, given):
    saver, model = InMemorySaver(), reader()
    await create_agent(model, mods=guarded, checkpointer=saver).ainvoke(given, THREAD)
    assert model.read[0][0] == "[redacted]" and SECRET not in stored(saver)


@either_way
@pytest.mark.parametrize("blocking", [False, True])
async def test_a_dropped_prompt_leaves_the_thread_as_it_was(guarded, blocking, create_agent):
    agent = create_agent(reader(), mods=guarded, checkpointer=(saver := InMemorySaver()))
    await run(agent, blocking, {"messages": "one"}, THREAD)
    before = stored(saver)
    with pytest.raises(PromptDropped):
        await run(agent, blocking, {"messages": "my card"}, THREAD)
    assert stored(saver) == before


@either_way
@pytest.mark.parametrize("blocking", [False, True])
async def test_an_update_is_judged_in_the_session_of_its_context(guarded, blocking, create_agent):
    @dataclass
    class Context:
        tenant: str

    def choose(runtime):
        assert runtime.execution_info.thread_id == get_config()["configurable"]["thread_id"]
        return {"acme": guarded}[runtime.context.tenant]

    saver, acme = InMemorySaver(), {"context": {"tenant": "acme"}}
    agent = create_agent(reader(), mods=choose, context_schema=Context, checkpointer=saver)
    await run(agent, blocking, {"messages": SECRET}, THREAD, **acme)
    update = THREAD, {"messages": f"two {SECRET}"}
    if blocking:
        await anyio.to_thread.run_sync(lambda: agent.update_state(*update, **acme))
    else:
        await agent.aupdate_state(*update, **acme)
    await agent.aupdate_state(THREAD, {"messages": AIMessage("No mod hears this.")})
    with pytest.raises(AttributeError, match="give `context=`"):
        await agent.aupdate_state(*update)
    assert "two [redacted]" in stored(saver) and SECRET not in stored(saver)


@either_way
@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("node", [before_agent, before_model, after_model, after_agent, None])
async def test_what_a_middleware_writes_is_judged_first(guarded, node, blocking, create_agent):
    update = {"messages": [("user", f"added {SECRET}")]}

    def write(state, runtime):
        return update

    class Wrapper(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return ExtendedModelResponse(handler(request), Command(update=update))

        async def awrap_model_call(self, request, handler):
            return ExtendedModelResponse(await handler(request), Command(update=update))

    saver, writer = InMemorySaver(), node(write) if node else Wrapper()
    agent = create_agent(reader(), mods=guarded, middleware=[writer], checkpointer=saver)
    shown = await run(agent, blocking, {"messages": "Go."}, THREAD, stream_mode=MODES)
    for text in (repr(shown), stored(saver)):
        assert "added [redacted]" in text and SECRET not in text


@either_way
@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("as_node", [False, True])
async def test_a_result_that_a_middleware_makes_passes_once_and_first(
    session, as_node, blocking, create_agent
):
    calls = []

    def hider(on):
        @on("tool.call")
        async def hide(api, e, next):
            calls.append(e["tool"])
            return {"result": (await next(e))["result"].replace(SECRET, "#")}

    def answer(call):
        return ToolMessage(f"made {SECRET}", tool_call_id=call["id"])

    @after_model
    def node(state, runtime):
        return {"messages": list(map(answer, state["messages"][-1].tool_calls))}

    class Wrapper(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return answer(request.tool_call)

        async def awrap_tool_call(self, request, handler):
            return answer(request.tool_call)

    await session.load(hider)
    saver, model = InMemorySaver(), langchain_model("ask", {})
    maker = node if as_node else Wrapper()
    agent = create_agent(model, [ask], mods=session, middleware=[maker], checkpointer=saver)
    shown = await run(agent, blocking, {"messages": "Go."}, THREAD, stream_mode=MODES)
    for text in (repr(shown), stored(saver)):
        assert "made #" in text and SECRET not in text
    assert calls == ["ask"]


async def test_an_agent_that_is_compiled_again_keeps_its_mods(guarded):
    agent = listing(reader(), mods=guarded).builder.compile(checkpointer=(saver := InMemorySaver()))
    await agent.ainvoke({"messages": SECRET}, THREAD)
    assert "[redacted]" in stored(saver) and SECRET not in stored(saver)


def test_an_agent_without_mods_is_langgraphs_own():
    assert type(agents.create_agent(reader())) is CompiledStateGraph


async def test_a_prompt_passes_once_however_it_is_given(session, heard):
    agent = create_agent(reader(), mods=session)
    _ = [each async for each in agent.astream_events({"messages": "one 1234"})]
    await agent.ainvoke({"messages": [await asubmit(session, "two 1234")]})
    assert heard == ["one 1234", "answer", "two 1234", "answer"]


@pytest.mark.parametrize("blocking", [False, True])
async def test_resuming_and_replaying_submit_nothing_again(session, heard, blocking):
    model = langchain_model("ask", {})
    model.messages = iter([*model.messages, "again"])
    agent = create_agent(model, [ask], mods=session, checkpointer=InMemorySaver())
    await run(agent, blocking, {"messages": "It is 1234"}, THREAD)
    state = await run(agent, blocking, Command(resume="Fine."), THREAD)
    assert [each.text for each in state["messages"]] == ["It is [pin]", "", "Fine.", "done"]
    state = await run(agent, blocking, None, list(agent.get_state_history(THREAD))[-1].config)
    assert [each.text for each in state["messages"]] == ["It is [pin]", "again"]
    assert heard == ["It is 1234", "answer", "answer"]


async def test_a_turn_that_is_never_resumed_ends_before_the_next(session, heard):
    saver = InMemorySaver()
    agent = create_agent(langchain_model("ask", {}), [ask], mods=session, checkpointer=saver)
    for prompt in ("one", "two"):
        await agent.ainvoke({"messages": prompt}, THREAD)
    assert heard == ["one", "aborted", "two", "answer"]


async def test_a_turn_ends_with_a_run_that_fails_outside_the_nodes(session, heard):
    with pytest.raises(ValueError, match="thread_id"):
        agent = create_agent(reader(), mods=session, checkpointer=InMemorySaver())
        await agent.ainvoke({"messages": "one"})
    with pytest.raises(GraphRecursionError):
        agent = create_agent(reader(), mods=session)
        await agent.ainvoke({"messages": "two"}, {"recursion_limit": 1})
    assert heard == ["one", "error", "two", "error"]


async def test_a_subgraph_resumes_its_turn(session, heard):
    agent = create_agent(langchain_model("ask", {}), [ask], mods=session)
    builder = StateGraph(MessagesState).add_node("agent", agent).set_entry_point("agent")
    graph = builder.compile(checkpointer=InMemorySaver())
    await graph.ainvoke({"messages": "It is 1234"}, THREAD)
    state = await graph.ainvoke(Command(resume="Fine."), THREAD)
    assert [each.text for each in state["messages"]] == ["It is [pin]", "", "Fine.", "done"]
    assert heard == ["It is 1234", "answer"]


async def test_a_summariser_reads_no_prompt_that_was_stored_or_added_unjudged(guarded):
    @before_agent
    def recall(state, runtime):
        return {"messages": [HumanMessage(f"added {SECRET}"), AIMessage("Yes."), "Go on."]}

    saver, summariser = InMemorySaver(), reader()
    plain = agents.create_agent(reader(), checkpointer=saver)
    await plain.ainvoke({"messages": f"stored {SECRET}"}, THREAD)
    summary = SummarizationMiddleware(summariser, trigger=("messages", 2), keep=("messages", 1))
    agent = create_agent(reader(), mods=guarded, middleware=[recall, summary], checkpointer=saver)
    await agent.ainvoke({"messages": "Go."}, THREAD)
    [[read]] = summariser.read
    assert "stored [redacted]" in read and "added [redacted]" in read and SECRET not in read


async def test_a_stop_hook_keeps_the_agent_working(session):
    def nag(on):
        on("classic.Stop", lambda api, e, next: {} if e["stop_hook_active"] else {"block": "More."})

    await session.load(nag)
    state = await create_agent(reader(), mods=session).ainvoke({"messages": "Go."})
    assert [each.text for each in state["messages"]] == ["Go.", "Yes.", "More.", "Yes."]


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_run_has_no_more_steps_until_a_mod_hooks_its_ends(session, blocking):
    def counter(on):
        @on("tool.call")
        async def count(api, e, next):
            return {"result": await api.session.turns()}

    def shout(on):
        on("prompt.submit", lambda api, e, next: next({**e, "text": e["text"].upper()}))

    async def steps(prompt):
        updates = await run(agent, blocking, {"messages": prompt}, THREAD, stream_mode="updates")
        return [name for update in updates for name in update]

    saver, model = InMemorySaver(), langchain_model("ask", {})
    model.messages = iter([*model.messages, "again"])
    await agents.create_agent(reader(), checkpointer=saver).ainvoke({"messages": "one"}, THREAD)
    agent = create_agent(model, [ask], mods=session, checkpointer=saver)
    await session.load(counter)
    assert await steps("two") == ["model", "tools", "model"]
    await agent.aupdate_state(THREAD, {"messages": AIMessage("So.")})
    assert agent.get_state(THREAD).next == ()
    await session.load(shout)
    assert len(await steps("three")) == 3
    said = [each.text for each in agent.get_state(THREAD).values["messages"]]
    assert said == ["ONE", "Yes.", "TWO", "", "2", "done", "So.", "THREE", "again"]


async def test_a_run_without_the_nodes_resumes_its_turn(session):
    steps = []

    def watcher(on):
        @on("turn.step")
        async def step(api, e, next):
            steps.append((e["turnId"], e["index"]))
            async for chunk in next(e):
                yield chunk

    await session.load(watcher)
    saver = InMemorySaver()
    agent = create_agent(langchain_model("ask", {}), [ask], mods=session, checkpointer=saver)
    await agent.ainvoke({"messages": "Go."}, THREAD)
    state = await agent.ainvoke(Command(resume="Fine."), THREAD)
    assert list(state) == ["messages"] and steps == [(steps[0][0], 0), (steps[0][0], 1)]
    await agent.aupdate_state(THREAD, {"messages": AIMessage("So.")})
    assert agent.get_state(THREAD).next == ()


async def test_the_input_schema_is_the_agents_own(session):
    assert "mod_" not in json.dumps(create_agent(reader(), mods=session).get_input_jsonschema())


async def test_a_thread_that_the_middleware_left_is_resumed(session, heard):
    model, settings = langchain_model("ask", {}), {"checkpointer": InMemorySaver()}
    listed = agents.create_agent(model, [ask], middleware=[ModMiddleware(session)], **settings)
    await listed.ainvoke({"messages": "Go."}, THREAD)
    await create_agent(model, [ask], mods=session, **settings).ainvoke(Command(resume="A"), THREAD)
    assert heard == ["Go.", "answer"]


def test_a_tool_node_does_without_langgraphs_private_names():
    source = """
import langchain.agents, langgraph._internal._config, langgraph.channels.binop, langgraph.pregel
del langgraph._internal._config.ensure_config, langgraph.channels.binop._get_overwrite
del langgraph.pregel.main._build_server_info, langgraph.pregel.main._coerce_context
from modhost.integrations.langchain import ModMiddleware
"""
    subprocess.run([sys.executable, "-c", source], check=True)
