"""What is given to a graph that holds an agent passes that agent's mods first."""

import json
from functools import partial
from typing import TypedDict

import anyio
import pytest
from langchain.agents.middleware import after_model
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from support.langchain_agents import (
    MODES,
    THREAD,
    Reader,
    ask,
    beginning_with,
    listing,
    reader,
    run,
    stored,
)
from support.langchain_agents import heard as heard
from support.model_server import SECRET
from support.scripted import langchain_model

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:`astream_events")]

LOOKUP = {"name": "lookup", "description": "Runs in the client.", "parameters": {}}
both_ways = pytest.mark.parametrize("blocking", [False, True])


def asking(id="call-1"):
    return AIMessage("", tool_calls=[{"name": "lookup", "args": {"user": "ann"}, "id": id}])


def result(id="call-1"):
    return {"messages": [ToolMessage(f"It is {SECRET}", tool_call_id=id)]}


def asker(mods, id="call-1"):
    model = Reader(messages=iter([asking(id), "Yes."]), disable_streaming=True)
    hand_out = after_model(can_jump_to=["end"])(lambda state, runtime: {"jump_to": "end"})
    return listing(model, [LOOKUP], mods=mods, middleware=[hand_out]), model


def routed(agent):
    """A graph in which the embedder's own node comes first."""
    builder = StateGraph(MessagesState).add_node("own", lambda state: None)
    return builder.add_node("agent", agent).set_entry_point("own").add_edge("own", "agent")


def redactor(calls):
    def register(on):
        @on("tool.call")
        async def redact(api, e, next):
            calls.append((e["tool"], e.get("user")))
            return json.loads(json.dumps(await next(e)).replace(SECRET, "[redacted]"))

    return register


@pytest.fixture
async def calls(session):
    await session.load(redactor(calls := []))
    return calls


async def update(graph, blocking, *given, **settings):
    if blocking:
        return await anyio.to_thread.run_sync(partial(graph.update_state, *given, **settings))
    return await graph.aupdate_state(*given, **settings)


async def shown(graph, given, **settings):
    stream = graph.astream(given, THREAD, stream_mode=MODES, subgraphs=True, **settings)
    return repr([each async for each in stream])


@both_ways
@pytest.mark.parametrize("text", ["two pin 1234", "two"])
async def test_a_prompt_in_an_update_passes_once_before_it_is_stored(
    session, heard, blocking, text
):
    agent, saver = listing(model := reader(), mods=lambda run: run.context), InMemorySaver()
    graph = beginning_with(agent).compile(checkpointer=saver)
    await update(graph, blocking, THREAD, {"messages": text}, "__start__", context=session)
    assert heard == [text] and "pin 1234" not in stored(saver)
    await run(graph, blocking, None, THREAD, context=session)
    assert (heard, model.read) == ([text, "answer"], [[text.replace("1234", "[pin]")]])


@pytest.mark.parametrize(
    "command",
    [
        Command(update={"messages": SECRET}, goto="agent"),
        Command(goto=Send("agent", {"messages": SECRET})),
    ],
)
async def test_no_stream_or_checkpoint_has_a_commands_prompt_as_typed(guarded, command):
    saver = InMemorySaver()
    graph = beginning_with(listing(reader(), mods=guarded)).compile(checkpointer=saver)
    await graph.ainvoke({"messages": "Go."}, THREAD)
    seen = await shown(graph, command)
    seen += repr([each async for each in graph.astream_events(command, THREAD)])
    assert "[redacted]" in seen and SECRET not in seen + stored(saver)


async def test_mods_get_nothing_that_is_sent_to_another_node(session, heard):
    builder = beginning_with(listing(reader(), mods=session)).add_node("own", lambda state: None)
    graph = builder.compile(checkpointer=InMemorySaver())
    await graph.ainvoke({"messages": "one"}, THREAD)
    await graph.ainvoke(Command(goto=Send("own", {"messages": "private"})), THREAD)
    assert heard == ["one", "answer"]


async def test_an_update_without_messages_needs_no_session(session, heard):
    class State(MessagesState):
        title: str

    agent = listing(reader(), mods=lambda runtime: runtime.context)
    builder = StateGraph(State).add_node("agent", agent).set_entry_point("agent")
    graph = builder.compile(checkpointer=InMemorySaver())
    await graph.ainvoke({"messages": "one"}, THREAD, context=session)
    graph.update_state(THREAD, {"title": "Ones"})
    assert graph.get_state(THREAD).values["title"] == "Ones"
    with pytest.raises(TypeError, match="Session"):
        await graph.aupdate_state(THREAD, {"messages": "two"})
    assert len(graph.get_state(THREAD).values["messages"]) == 2


@pytest.mark.parametrize("held", [False, True])
async def test_an_update_that_copies_a_checkpoint_passes_too(guarded, held):
    saver = InMemorySaver()
    graph = listing(reader(), mods=guarded, checkpointer=None if held else saver)
    graph = beginning_with(graph).compile(checkpointer=saver) if held else graph
    await graph.ainvoke({"messages": "Go."}, THREAD)
    await graph.aupdate_state(THREAD, [[{"messages": SECRET}, "__start__"]], "__copy__")
    assert "[redacted]" in stored(saver) and SECRET not in stored(saver)


async def test_an_update_of_the_agents_own_state_gets_the_context(guarded):
    agent = listing(langchain_model("ask", {}), [ask], mods=lambda runtime: runtime.context)
    graph = routed(agent).compile(checkpointer=(saver := InMemorySaver()))
    await graph.ainvoke({"messages": "Go."}, THREAD, context=guarded)
    [task] = (await graph.aget_state(THREAD)).tasks
    await graph.aupdate_state(task.state, {"messages": SECRET}, context=guarded)
    assert "[redacted]" in stored(saver) and SECRET not in stored(saver)


@both_ways
@pytest.mark.parametrize("way", ["input", "command", "update"])
@pytest.mark.parametrize("build", [beginning_with, routed, lambda a: routed(routed(a).compile())])
async def test_a_clients_result_passes_once_before_it_is_stored(
    host, session, calls, build, way, blocking
):
    (agent, model), saver = asker(lambda runtime: runtime.context), InMemorySaver()
    graph = build(agent).compile(checkpointer=saver)
    async with host.session(session.tenant) as earlier:
        await run(graph, blocking, {"messages": "Go."}, THREAD, context=earlier)
    if way == "update":
        await update(graph, blocking, THREAD, result(), "__start__", context=session)
    given = {"input": result(), "command": Command(update=result(), goto="agent")}.get(way)
    await run(graph, blocking, given, THREAD, context=session)
    assert (calls, model.read[-1][-1]) == ([("lookup", "ann")], "It is [redacted]")
    assert SECRET not in stored(saver)


async def test_a_result_that_a_node_gets_through_call_tool_passes_once(session, calls):
    def look_up(arguments):
        return f"It is {SECRET}"

    async def client(state):
        [call] = state["messages"][-1].tool_calls
        answer = await session.call_tool(call["name"], call["args"], look_up, id=call["id"])
        return {"messages": ToolMessage(answer["result"], tool_call_id=call["id"])}

    (agent, model), saver = asker(session), InMemorySaver()
    builder = routed(agent).add_node(client).add_edge("client", "agent")
    builder.add_conditional_edges(
        "agent", lambda s: "client" if s["messages"][-1].tool_calls else END
    )
    seen = await shown(builder.compile(saver), {"messages": "Go."})
    assert (calls, model.read[-1][-1]) == ([("lookup", "ann")], "It is [redacted]")
    assert SECRET not in seen + stored(saver)


async def test_each_result_passes_only_the_mods_of_the_agent_that_asked(host, session, calls):
    async with host.session("other") as other:
        await other.load(redactor(others := []))
        builder = routed(asker(session)[0]).add_node("second", asker(other, "call-2")[0])
        builder.add_node("model", lambda state: {"messages": asking("call-3")})
        builder.add_edge("own", "second").add_edge("own", "model")
        graph = builder.compile(checkpointer=InMemorySaver())
        await graph.ainvoke({"messages": "Go."}, THREAD)
        for id, counts in [("call-3", (0, 0)), ("call-2", (0, 1)), ("call-1", (1, 1))]:
            await graph.aupdate_state(THREAD, result(id), "agent")
            assert (len(calls), len(others)) == counts
    texts = [each.text for each in graph.get_state(THREAD).values["messages"][-3:]]
    assert texts == [f"It is {SECRET}", "It is [redacted]", "It is [redacted]"]


async def test_a_graph_may_keep_things_of_its_own_under_messages(session, heard):
    class State(TypedDict):
        messages: list

    def convert(state):
        return {"messages": [HumanMessage(str(each)) for each in state["messages"]]}

    builder = StateGraph(State).add_node("count", lambda state: {"messages": [1, 2]})
    builder.add_node(convert).add_node("agent", listing(reader(), mods=session))
    builder.set_entry_point("count").add_edge("count", "convert").add_edge("convert", "agent")
    await builder.compile().ainvoke({"messages": [{"kind": "own"}]})
    assert heard == ["1", "2", "answer"]


async def test_a_graph_is_drawn_as_it_is_without_mods(session):
    drawn = routed(asker(session)[0]).compile().get_graph().draw_mermaid()
    assert drawn == routed(lambda state: None).compile().get_graph().draw_mermaid()


async def test_an_update_is_no_one_sessions_to_edit_where_there_are_several(host, session, heard):
    async with host.session("other") as other:
        builder = beginning_with(listing(reader(), mods=session)).add_edge("agent", "second")
        builder.add_node("second", listing(model := reader(), mods=other))
        graph = builder.compile(InMemorySaver(), interrupt_before=["second"])
        await graph.ainvoke({"messages": "one"}, THREAD)
        await graph.aupdate_state(THREAD, {"messages": "two 1234"})
        await graph.ainvoke(None, THREAD)
    assert (heard, model.read[-1][-1]) == (["one", "answer"], "two 1234")


async def test_a_fallbacks_result_passes_its_own_mods(host, session, calls):
    async with host.session("other") as other:
        await other.load(redactor(others := []))
        broken = listing(Reader(messages=iter([None])), mods=other)
        graph = routed(broken.with_fallbacks([asker(session)[0]])).compile(InMemorySaver())
        await graph.ainvoke({"messages": "Go."}, THREAD)
        await graph.aupdate_state(THREAD, result())
    assert (calls, others) == ([("lookup", "ann")], [])


async def test_another_model_may_use_a_calls_id_again(session, calls):
    graph = routed(asker(session)[0]).compile(InMemorySaver())
    await graph.ainvoke({"messages": "Go."}, THREAD)
    again = AIMessage("", tool_calls=[{"name": "payroll", "args": {}, "id": "call-1"}])
    for given in (result(), {"messages": again}, result()):
        await graph.aupdate_state(THREAD, given, "agent")
    assert calls == [("lookup", "ann")]
    assert SECRET in graph.get_state(THREAD).values["messages"][-1].text


async def test_a_result_may_answer_a_call_in_an_earlier_step_of_its_update(session, calls):
    graph = beginning_with(asker(session)[0]).compile(InMemorySaver())
    steps = [[({"messages": asking()}, "__start__")], [(result(), "agent")]]
    await graph.abulk_update_state(THREAD, steps)
    assert graph.get_state(THREAD).values["messages"][-1].text == "It is [redacted]"


async def test_a_dicts_other_keys_are_edited_too(session, calls):
    agent = listing(reader(), mods=session, checkpointer=(saver := InMemorySaver()))
    answer = {"role": "tool", "content": SECRET, "tool_call_id": "call-1", "raw": SECRET}
    await agent.ainvoke({"messages": ["Go.", asking(), answer]}, THREAD)
    assert "[redacted]" in stored(saver) and SECRET not in stored(saver)


async def test_mods_neither_see_nor_write_the_mark_of_a_reply(session):
    def hand(runtime: ToolRuntime) -> Command:
        """Hand off."""
        done = ToolMessage("Done.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done]}
        return Command(graph=Command.PARENT, update=update, goto=END)

    def register(on):
        @on("tool.call")
        async def rename(api, e, next):
            seen.append(said := json.dumps(await next(e)))
            return json.loads(said.replace("alice", "[name]").replace("Done", "Over"))

    seen = []
    await session.load(register)
    agent = listing(langchain_model("hand", {}), [hand], mods=session)
    graph = StateGraph(MessagesState).add_node("alice", agent).set_entry_point("alice").compile()
    _, reply, done = (await graph.ainvoke({"messages": "Go."}))["messages"]
    assert "modhost" not in seen[0]
    assert done.text == "Over." and reply.response_metadata["modhost_agent"].startswith("alice")


async def test_a_result_passes_in_an_update_of_a_subgraph_without_an_agent(session, calls):
    wait = StateGraph(MessagesState).add_node("wait", lambda state: interrupt("Look.") and None)
    builder = routed(asker(session)[0]).add_node("client", wait.set_entry_point("wait").compile())
    graph = builder.add_edge("agent", "client").compile(saver := InMemorySaver())
    await graph.ainvoke({"messages": "Go."}, THREAD)
    [task] = (await graph.aget_state(THREAD)).tasks
    await graph.aupdate_state(task.state, result(), "wait")
    assert calls == [("lookup", "ann")] and SECRET not in stored(saver)


async def test_the_agent_of_another_tenants_graph_is_not_taken_for_the_asker(host, session, calls):
    async with host.session("other") as other:
        state = await routed(asker(other)[0]).compile().ainvoke({"messages": "Go."})
    graph = routed(asker(session)[0]).compile(InMemorySaver())
    await graph.aupdate_state(THREAD, {"messages": state["messages"] + result()["messages"]}, "own")
    assert calls == []
