"""What an agent's middleware writes passes the mods before LangGraph streams or stores it."""

from functools import partial

import pytest
from langchain import agents
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    after_agent,
    after_model,
    before_agent,
    before_model,
    wrap_tool_call,
)
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from modhost.integrations.langchain import ModMiddleware
from modhost.turns import PromptDropped
from support.langchain_agents import MODES, THREAD, ask, either_way, listing, reader, run, stored
from support.langchain_agents import heard as heard
from support.model_server import SECRET
from support.scripted import langchain_model

pytestmark = pytest.mark.anyio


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


@either_way
async def test_a_result_that_was_read_stays_an_old_one_when_it_is_edited(session, create_agent):
    calls = []

    def once(on):
        @on("tool.call")
        async def count(api, e, next):
            calls.append(e["tool"])
            return {"result": "a long result"}

    def edited(state, text):
        results = [each for each in state["messages"][:-1] if each.type == "tool"]
        return {"messages": [each.model_copy(update={"content": text}) for each in results]}

    await session.load(once)
    model, trim = langchain_model("ask", {}), before_model(lambda state, _: edited(state, "short"))
    model.messages = iter([*model.messages, "again"])
    settings = {"middleware": [trim], "checkpointer": InMemorySaver()}
    agent = create_agent(model, [ask], mods=session, **settings)
    await agent.aupdate_state(THREAD, edited(await agent.ainvoke({"messages": "one"}, THREAD), "a"))
    state = await agent.ainvoke({"messages": "two"}, THREAD)
    assert (state["messages"][2].text, calls) == ("short", ["ask"])


@pytest.mark.parametrize("form", [ToolMessage, partial(dict, role="tool")])
async def test_all_of_a_command_that_answers_a_call_is_judged_first(guarded, form):
    @wrap_tool_call
    async def answer(request, handler):
        result = form(content=f"made {SECRET}", tool_call_id=request.tool_call["id"])
        return Command(update={"messages": [result, HumanMessage(f"note {SECRET}")]})

    saver, model = InMemorySaver(), langchain_model("ask", {})
    agent = listing(model, [ask], mods=guarded, middleware=[answer], checkpointer=saver)
    shown = await agent.ainvoke({"messages": "Go."}, THREAD, stream_mode=MODES)
    for text in (repr(shown), stored(saver)):
        assert "made [redacted]" in text and "note [redacted]" in text and SECRET not in text


class Question(AgentState):
    question: str


class Asking(ModMiddleware):
    state_schema = Question

    async def abefore_model(self, state, runtime):
        return {"messages": [HumanMessage(state["question"])]}


async def test_a_subclass_may_have_a_state_and_write_to_it(session, heard):
    saver, model = InMemorySaver(), reader()
    agent = agents.create_agent(model, middleware=[Asking(session)], checkpointer=saver)
    await agent.ainvoke({"messages": "one 1234", "question": "two 1234"}, THREAD)
    assert heard == ["one 1234", "two 1234", "answer"]
    assert model.read == [["one [pin]", "two [pin]"]]


@either_way
async def test_a_middleware_may_write_the_prompt(session, heard, create_agent):
    @before_agent(state_schema=Question)
    def write(state, runtime):
        return {"messages": state["question"]}

    def no_cards(on):
        on("prompt.submit", {"text": "my card"}, lambda api, e, next: {"drop": "No cards."})

    await session.load(no_cards)
    agent = create_agent(model := reader(), mods=session, middleware=[write])
    await agent.ainvoke({"question": "one 1234"})
    with pytest.raises(PromptDropped):
        await agent.ainvoke({"question": "my card"})
    assert model.read == [["one [pin]"]] and heard == ["one 1234", "answer", "my card"]
