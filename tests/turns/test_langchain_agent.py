"""An agent gives its input to the mods before LangGraph has it."""

import json
import operator
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated

import anyio
import pytest
from langchain import agents
from langchain.agents.middleware import (
    AgentState,
    SummarizationMiddleware,
    before_agent,
)
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.errors import GraphRecursionError, InvalidUpdateError
from langgraph.func import entrypoint
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Overwrite, Send

from modhost import ModhostError
from modhost.integrations.langchain import ModMiddleware, asubmit, create_agent
from modhost.turns import PromptDropped
from support.langchain_agents import (
    MODES,
    THREAD,
    ask,
    beginning_with,
    either_way,
    listing,
    reader,
    run,
    stored,
)
from support.langchain_agents import heard as heard
from support.model_server import SECRET
from support.scripted import langchain_model

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:`astream_events")]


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
        Command(goto=Send("model", {"messages": [HumanMessage(SECRET)]})),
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


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_resumed_parent_submits_only_the_runs_that_are_new(session, heard, blocking):
    asker = listing(langchain_model("ask", {}), [ask], mods=session)
    other = listing(model := reader(), mods=session)

    def node(state):
        for agent, prompt in (other, "one 1234"), (asker, "two 1234"), (other, "three 1234"):
            agent.invoke({"messages": prompt})

    async def anode(state):
        for agent, prompt in (other, "one 1234"), (asker, "two 1234"), (other, "three 1234"):
            await agent.ainvoke({"messages": prompt})

    builder = StateGraph(MessagesState).add_node("n", node if blocking else anode)
    graph = builder.set_entry_point("n").compile(checkpointer=InMemorySaver())
    await run(graph, blocking, {"messages": []}, THREAD)
    await run(graph, blocking, Command(resume="Fine."), THREAD)
    assert heard == ["one 1234", "answer", "two 1234", "answer", "three 1234", "answer"]
    assert model.read == [["one [pin]"], ["three [pin]"]]


async def test_a_prompt_that_was_stored_ahead_of_its_run_passes_once(session, heard):
    agent = listing(model := reader(), mods=session, checkpointer=InMemorySaver())
    await agent.aupdate_state(THREAD, {"messages": "one 1234"}, "__start__")
    await agent.ainvoke(None, THREAD)
    assert (heard, model.read) == (["one 1234", "answer"], [["one [pin]"]])


async def test_an_agent_with_a_checkpointer_runs_in_a_graph_without_one(guarded):
    agent = listing(reader(), mods=guarded, checkpointer=InMemorySaver())
    graph = StateGraph(MessagesState).add_node("agent", agent).set_entry_point("agent").compile()
    assert (await graph.ainvoke({"messages": "Go."}, THREAD))["messages"][-1].text == "Yes."


async def test_a_state_may_keep_its_messages_as_dicts(guarded):
    class Plain(AgentState):
        messages: Annotated[list, operator.add]

    settings = {"state_schema": Plain, "checkpointer": InMemorySaver()}
    plain = agents.create_agent(reader(), **settings)
    await plain.ainvoke({"messages": [{"role": "user", "content": SECRET}]}, THREAD)
    agent = listing(model := reader(), mods=guarded, **settings)
    await agent.ainvoke({"messages": [{"role": "user", "content": "two"}]}, THREAD)
    assert model.read == [["[redacted]", "Yes.", "two"]]


async def test_an_input_that_is_no_state_is_langgraphs_error(guarded):
    with pytest.raises(InvalidUpdateError):
        await listing(reader(), mods=guarded).ainvoke("Go.")


async def test_a_blocking_update_on_the_loop_names_its_remedy(guarded):
    agent = listing(reader(), mods=guarded, checkpointer=InMemorySaver())
    with pytest.raises(ModhostError, match="use aupdate_state"):
        agent.update_state(THREAD, {"messages": "Go."})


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


@either_way
async def test_no_event_echoes_a_result_that_a_run_is_resumed_with(guarded, create_agent):
    model = langchain_model("ask", {})
    agent = create_agent(model, [ask], mods=guarded, checkpointer=InMemorySaver())
    await agent.ainvoke({"messages": "Go."}, THREAD)
    resume = Command(resume=f"it is {SECRET}")
    shown = repr([each async for each in agent.astream_events(resume, THREAD)])
    assert "it is [redacted]" in shown and SECRET not in shown


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("outer", [False, True])
async def test_no_callback_gets_a_result_that_a_run_is_resumed_with(guarded, blocking, outer):
    class Follower(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, **rest):
            told.append(inputs)

    told, saver = [], InMemorySaver()
    agent = listing(langchain_model("ask", {}), [ask], mods=guarded)
    graph = (beginning_with(agent) if outer else agent.builder).compile(checkpointer=saver)
    await graph.ainvoke({"messages": "Go."}, THREAD)
    config = THREAD | {"callbacks": [Follower()]}
    state = await run(graph, blocking, Command(resume=f"it is {SECRET}"), config)
    assert state["messages"][2].text == "it is [redacted]"
    assert isinstance(told[0], Command) and SECRET not in repr(told)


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


async def test_no_event_of_an_outer_graph_echoes_a_resume(guarded):
    agent = listing(langchain_model("ask", {}), [ask], mods=guarded)
    inner = beginning_with(agent).compile()
    graph = beginning_with(inner).compile(checkpointer=InMemorySaver())
    await graph.ainvoke({"messages": "Go."}, THREAD)
    resume = Command(resume=f"it is {SECRET}")
    shown = repr([each async for each in graph.astream_events(resume, THREAD)])
    assert "it is [redacted]" in shown and SECRET not in shown


async def test_only_a_tracer_gets_the_resume_of_a_graph_that_looks_its_agent_up(guarded):
    known = {"it": listing(langchain_model("ask", {}), [ask], mods=guarded)}

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(prompt):
        return await known["it"].ainvoke({"messages": prompt})

    await flow.ainvoke("Go.", THREAD)
    config = THREAD | {"callbacks": [tracer := RunCollectorCallbackHandler()]}
    events = flow.astream_events(Command(resume=f"it is {SECRET}"), config)
    shown = repr([each async for each in events])
    assert "it is [redacted]" in shown and SECRET not in shown
    assert SECRET in repr(tracer.traced_runs[0].inputs)


async def test_a_subgraphs_turn_that_is_never_resumed_ends_before_the_next(session, heard):
    agent = create_agent(langchain_model("ask", {}), [ask], mods=session)
    graph = beginning_with(agent).compile(checkpointer=InMemorySaver())
    for prompt in ("one", "two"):
        await graph.ainvoke({"messages": prompt}, THREAD)
    assert heard[:2] == ["one", "aborted"] and heard[-1] == "answer"


async def test_another_graph_with_the_same_thread_id_ends_no_turn(session, heard):
    asker = create_agent(langchain_model("ask", {}), [ask], mods=session)
    graph = beginning_with(asker).compile(checkpointer=InMemorySaver())
    other = beginning_with(create_agent(reader(), mods=session))
    await graph.ainvoke({"messages": "one"}, THREAD)
    await other.compile(checkpointer=InMemorySaver()).ainvoke({"messages": "two"}, THREAD)
    await graph.ainvoke(Command(resume="Fine."), THREAD)
    assert heard == ["one", "two", "answer", "answer"]
