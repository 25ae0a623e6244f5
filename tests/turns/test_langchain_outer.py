"""A graph of the embedder's own that begins with an agent gives its input to the mods first."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph

from modhost.integrations.langchain import asubmit
from modhost.turns import PromptDropped
from support.langchain_agents import (
    MODES,
    THREAD,
    beginning_with,
    either_way,
    listing,
    reader,
    run,
    stored,
)
from support.langchain_agents import heard as heard
from support.model_server import SECRET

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
    await run(graph, blocking, {"messages": "one"}, THREAD)
    assert heard == ["one", "aborted"]


async def test_mods_get_nothing_that_another_node_may_keep_from_the_agent(session, heard):
    builder = StateGraph(MessagesState).add_node("agent", listing(reader(), mods=session))
    graph = builder.set_conditional_entry_point(lambda state: "__end__").compile()
    await graph.ainvoke({"messages": "private"})
    assert (heard, type(graph)) == ([], CompiledStateGraph)
