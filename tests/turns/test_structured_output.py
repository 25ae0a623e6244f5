"""A framework parses structured output from what the mods let through."""

import pydantic
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from pydantic_ai import Agent

from modhost.integrations.langchain import ModMiddleware
from modhost.integrations.pydantic_ai import ModCapability
from support.model_server import SECRET
from support.scripted import ChatModel, langchain_model, pydantic_model

pytestmark = pytest.mark.anyio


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
