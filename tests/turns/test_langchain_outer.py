"""A graph of the embedder's own that begins with an agent gives its input to the mods first."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, TypedDict

import anyio
import pytest
from langchain import agents
from langchain.agents.middleware import after_model, before_agent, wrap_model_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.graph import MessagesState, StateGraph, add_messages
from langgraph.types import Command, RetryPolicy, interrupt

from modhost.integrations.langchain import ModMiddleware, asubmit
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
@pytest.mark.parametrize("depth", [1, 2])
async def test_no_stream_or_checkpoint_has_the_prompt_as_typed(guarded, create_agent, depth):
    inner, saver = create_agent(reader(), mods=guarded), InMemorySaver()
    inner = beginning_with(inner).compile() if depth == 2 else inner
    graph = beginning_with(inner).compile(checkpointer=saver).with_config(THREAD)
    shown = [each async for each in graph.astream({"messages": SECRET}, stream_mode=MODES)]
    shown += [each async for each in graph.astream_events({"messages": SECRET})]
    before = stored(saver)
    with pytest.raises(PromptDropped):
        await graph.ainvoke({"messages": "my card"})
    assert stored(saver) == before
    assert "[redacted]" in before and SECRET not in before + repr(shown)


@pytest.mark.parametrize("blocking", [False, True])
async def test_each_prompt_passes_once(session, heard, blocking):
    agent = listing(model := reader(), mods=session)
    graph = beginning_with(agent).compile(checkpointer=InMemorySaver())
    await run(graph, blocking, {"messages": "one 1234"}, THREAD)
    await run(graph, blocking, {"messages": [await asubmit(session, "two 1234")]}, THREAD)
    assert heard == ["one 1234", "answer", "two 1234", "answer"]
    assert model.read[-1] == ["one [pin]", "Yes.", "two [pin]"]


async def test_a_second_agent_has_a_turn_of_its_own(session, heard):
    builder = beginning_with(listing(reader(), mods=session))
    builder.add_node("note", lambda state: {"messages": "two"}).add_edge("agent", "note")
    builder.add_node("second", listing(reader(), mods=session)).add_edge("note", "second")
    await builder.compile().ainvoke({"messages": "one"})
    assert heard == ["one", "answer", "two", "answer"]


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_turn_ends_with_a_run_that_stops_before_the_agent(session, heard, blocking):
    builder = beginning_with(listing(reader(), mods=session))
    graph = builder.compile(checkpointer=InMemorySaver(), interrupt_before=["agent"])
    await run(graph, blocking, {"messages": "one 1234"}, THREAD)
    assert heard == ["one 1234", "aborted"]
    await run(graph, blocking, Command(update={"messages": "two"}), THREAD)
    assert heard == ["one 1234", "aborted", "two", "answer"]


async def test_mods_get_nothing_that_another_node_may_keep_from_the_agent(session, heard):
    builder = StateGraph(MessagesState).add_node("agent", listing(reader(), mods=session))
    graph = builder.set_conditional_entry_point(lambda state: "__end__").compile()
    await graph.ainvoke({"messages": "private"})
    assert heard == []


async def test_mods_get_only_what_a_reducer_lets_through(session, heard):
    class State(TypedDict):
        messages: Annotated[list, lambda old, new: add_messages(old, "public")]

    builder = StateGraph(State).add_node("agent", listing(reader(), mods=session))
    await builder.set_entry_point("agent").compile().ainvoke({"messages": "private"})
    assert heard == ["public", "answer"]


async def test_a_retry_does_not_submit_the_prompt_again(session, heard):
    failures = [ConnectionError()]

    @wrap_model_call
    async def flaky(request, handler):
        if failures:
            raise failures.pop()
        return await handler(request)

    agent = agents.create_agent(reader(), middleware=[flaky, ModMiddleware(session)])
    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node("agent", agent, retry_policy=policy)
    await builder.set_entry_point("agent").compile().ainvoke({"messages": "one 1234"})
    assert heard == ["one 1234", "error", "answer"]


async def test_a_node_that_repeats_the_prompt_submits_it(session, heard):
    builder = beginning_with(listing(reader(), mods=session))
    builder.add_node("again", lambda state: {"messages": "one"}).add_edge("again", "agent")
    builder.add_conditional_edges(
        "agent", lambda state: "again" if len(state["messages"]) < 3 else "__end__"
    )
    await builder.compile().ainvoke({"messages": "one"})
    assert heard == ["one", "answer", "one", "answer"]


async def test_the_session_is_the_one_that_the_agent_picks(session, heard):
    def pick(runtime):
        config = get_config()
        assert (config["configurable"]["tenant"], config["metadata"]["plan"]) == ("acme", "pro")
        return runtime.context

    agent = listing(reader(), mods=pick).with_config(configurable={"tenant": "acme"})
    builder = StateGraph(MessagesState).add_node("agent", agent, metadata={"plan": "pro"})
    await builder.set_entry_point("agent").compile().ainvoke({"messages": "one"}, context=session)
    assert heard == ["one", "answer"]


@dataclass(frozen=True)
class Plain:
    messages: list


@pytest.mark.parametrize("form", [HumanMessage, lambda text: {"role": "user", "content": text}])
async def test_an_edited_message_keeps_its_form(session, heard, form):
    builder = StateGraph(Plain).add_node("agent", listing(reader(), mods=session))
    graph, given = builder.set_entry_point("agent").compile(), Plain([form("one 1234")])
    first, *_ = [each async for each in graph.astream(given, stream_mode="values")]
    [message] = first["messages"]
    assert type(message) is type(given.messages[0])
    assert "one [pin]" in repr(message) and "1234" in repr(given)


async def test_a_prompt_that_is_sent_again_has_one_turn(session, heard):
    graph = beginning_with(listing(reader(), mods=session)).compile(checkpointer=InMemorySaver())
    for _ in range(2):
        await graph.ainvoke({"messages": HumanMessage("one 1234", id="1")}, THREAD)
    assert heard == ["one 1234", "answer"] * 2


async def test_it_holds_for_a_graph_that_a_node_calls(guarded):
    inner, saver = beginning_with(listing(reader(), mods=guarded)).compile(), InMemorySaver()

    async def node(state):
        return await inner.ainvoke({"messages": SECRET})

    await beginning_with(node).compile(checkpointer=saver).ainvoke({"messages": "Go."}, THREAD)
    assert "[redacted]" in stored(saver) and SECRET not in stored(saver)


async def test_it_holds_for_a_graph_that_is_first_called_after_a_pause(guarded):
    inner, saver = beginning_with(listing(reader(), mods=guarded)).compile(), InMemorySaver()

    async def node(state):
        interrupt("Go on?")
        return await inner.ainvoke({"messages": SECRET})

    graph = beginning_with(node).compile(checkpointer=saver)
    for given in ({"messages": "Go."}, Command(resume="Yes.")):
        await graph.ainvoke(given, THREAD)
    assert "[redacted]" in stored(saver) and SECRET not in stored(saver)


async def test_a_graph_and_an_agent_in_one_node_each_resume_their_own_run(session, heard):
    first, second = (listing(langchain_model("ask", {}), [ask], mods=session) for _ in range(2))
    graphs, prompts = {"a": beginning_with(first).compile(), "b": second}, {}

    async def call(name):
        with suppress(GraphInterrupt):
            prompts[name] = (await graphs[name].ainvoke({"messages": name}))["messages"][0].text

    async def node(state):
        async with anyio.create_task_group() as group:
            for name in graphs:
                group.start_soon(call, name)
        if not prompts:
            raise GraphInterrupt(())

    graph = beginning_with(node).compile(checkpointer=InMemorySaver())
    for given in ({"messages": "Go."}, Command(resume="Yes.")):
        await graph.ainvoke(given, THREAD | {"callbacks": [BaseCallbackHandler()]})
    assert prompts and all(name == prompt for name, prompt in prompts.items())


async def test_a_streamed_config_holds_nothing_of_ours(session, heard):
    graph = beginning_with(listing(reader(), mods=session)).compile(checkpointer=InMemorySaver())
    async for each in graph.astream({"messages": "one"}, THREAD, stream_mode="checkpoints"):
        assert "modhost" not in json.dumps(each["config"])


async def test_a_pause_inside_the_agent_keeps_the_turn(session, heard):
    pause = before_agent(lambda state, runtime: interrupt("Go on?") and None)
    agent = agents.create_agent(reader(), middleware=[pause, ModMiddleware(session)])
    graph = beginning_with(agent).compile(checkpointer=InMemorySaver())
    for given in ({"messages": "one"}, Command(resume="Yes.")):
        await graph.ainvoke(given, THREAD)
    assert heard == ["one", "answer"]


async def test_an_agent_with_other_mods_submits_a_prompt_that_is_handed_off(host, session, heard):
    def hand() -> Command:
        """Hand off."""
        return Command(goto="second", graph=Command.PARENT)

    async with host.session("other") as other:
        await other.load(lambda on: on("prompt.submit", lambda api, e, next: {"drop": "No."}))
        builder = beginning_with(listing(langchain_model("hand", {}), [hand], mods=session))
        graph = builder.add_node("second", listing(reader(), mods=other)).compile()
        with pytest.raises(PromptDropped):
            await graph.ainvoke({"messages": "one 1234"})
    assert heard == ["one 1234", "aborted"]


async def test_no_event_has_the_prompt_that_a_resumed_node_gives_again(guarded):
    inner = beginning_with(listing(langchain_model("ask", {}), [ask], mods=guarded)).compile()

    async def node(state):
        return await inner.ainvoke({"messages": SECRET})

    graph = beginning_with(node).compile(checkpointer=InMemorySaver())
    await graph.ainvoke({"messages": "Go."}, THREAD)
    shown = repr([each async for each in graph.astream_events(Command(resume="Yes."), THREAD)])
    assert "[redacted]" in shown and SECRET not in shown


async def test_a_run_that_answers_and_then_routes_to_its_parent_has_answered(session, heard):
    route = after_model(lambda state, runtime: Command(graph=Command.PARENT, goto="save"))
    agent = agents.create_agent(reader(), middleware=[route, ModMiddleware(session)])
    graph = beginning_with(agent).add_node("save", lambda state: None).compile()
    await graph.ainvoke({"messages": "one"})
    assert heard == ["one", "answer"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda agent: agent.with_retry(),
        lambda agent: agent.with_fallbacks([listing(reader(), mods=agent.mods)]),
        lambda agent: agent.with_types(input_type=MessagesState).with_retry(),
    ],
)
async def test_it_holds_for_an_agent_in_a_wrapper(session, heard, wrap):
    saver = InMemorySaver()
    graph = beginning_with(wrap(listing(reader(), mods=session))).compile(checkpointer=saver)
    await graph.ainvoke({"messages": f"{SECRET} 1234"}, THREAD)
    assert heard == [f"{SECRET} 1234", "answer"]
    assert f"{SECRET} [pin]" in stored(saver) and f"{SECRET} 1234" not in stored(saver)


async def test_a_wrapper_may_give_the_context(session, heard):
    agent = listing(reader(), mods=lambda runtime: runtime.context).bind(context=session)
    first, *_ = [
        each
        async for each in beginning_with(agent)
        .compile()
        .astream({"messages": "one 1234"}, stream_mode="values")
    ]
    assert (first["messages"][0].text, heard) == ("one [pin]", ["one 1234", "answer"])


def side_by_side(first, second):
    return beginning_with(first).add_node("second", second).set_entry_point("second")


@pytest.mark.parametrize("blocking", [False, True])
async def test_it_holds_for_several_agents_of_one_session(session, heard, blocking):
    agents, saver = [listing(reader(), mods=session) for _ in range(2)], InMemorySaver()
    graph = side_by_side(*agents).compile(checkpointer=saver)
    await run(graph, blocking, {"messages": "pin 1234"}, THREAD)
    assert heard == ["pin 1234", "answer", "answer"] and "pin 1234" not in stored(saver)


async def test_no_mod_edits_what_an_agent_of_another_session_gets(host, session, heard):
    async with host.session("other") as other:
        agents = listing(reader(), mods=session), listing(model := reader(), mods=other)
        await side_by_side(*agents).compile().ainvoke({"messages": "one 1234"})
    assert (heard, model.read) == (["one 1234", "answer"], [["one 1234"]])


async def test_a_prompt_in_a_command_to_go_to_the_agent_begins_a_turn(session):
    def register(on):
        @on("prompt.submit")
        async def submit(api, e, next):
            return {"drop": "No."} if e["text"] == "no" else await next({**e, "context": ["Hint."]})

    await session.load(register)
    graph = beginning_with(listing(model := reader(), mods=session)).compile(InMemorySaver())
    await graph.ainvoke({"messages": "one"}, THREAD)
    with pytest.raises(PromptDropped):
        await graph.ainvoke(Command(update={"messages": "no"}, goto="agent"), THREAD)
    await graph.ainvoke(Command(update={"messages": "two"}, goto="agent"), THREAD)
    assert model.read[1:] == [["one\n\nHint.", "Yes.", "two\n\nHint."]]
