"""A tool result that the embedder writes into a LangChain history passes the mods once."""

import json

import anyio
import pytest
from langchain import agents
from langchain.agents.middleware import (
    AgentMiddleware,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, ChatMessage, FunctionMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from modhost.integrations.langchain import ModMiddleware, create_agent
from support.scripted import ChatModel

pytestmark = pytest.mark.anyio

THREAD = {"configurable": {"thread_id": "1"}}
IMAGE = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}


def asking(name="lookup", **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": "call-1"}])


def lookup(user: str) -> str:
    """Find a user."""
    if user == "nobody":
        raise KeyError(user)
    return "It is 1234"


class Reader(ChatModel):
    read: list = []  # noqa: RUF012

    def _generate(self, messages, *rest, **settings):
        self.read[:] = [each for each in messages if isinstance(each, ToolMessage)]
        return super()._generate(messages, *rest, **settings)


def redactor(calls):
    def register(on):
        @on("tool.call")
        async def redact(api, e, next):
            calls.append((e["tool"], e.get("user")))
            if e.get("user") == "eve":
                return {"deny": "No."}
            return json.loads(json.dumps(await next(e)).replace("1234", "[pin]"))

    return register


@pytest.fixture
async def calls(session):
    await session.load(redactor(calls := []))
    return calls


@pytest.fixture(params=["made", "listed"])
def make(request):
    def make(session, *replies, middleware=(), **settings):
        model = Reader(messages=iter([*replies, "done", "done"]))
        if request.param == "made":
            agent = create_agent(model, [lookup], mods=session, middleware=middleware, **settings)
        else:
            middleware = [*middleware, ModMiddleware(session)]
            agent = agents.create_agent(model, [lookup], middleware=middleware, **settings)
        return agent, model.read

    return make


@pytest.fixture(params=["ainvoke", "invoke"])
def run(request):
    async def run(agent, given):
        if request.param == "ainvoke":
            return await agent.ainvoke(given, THREAD)
        return await anyio.to_thread.run_sync(agent.invoke, given, THREAD)

    return run


async def test_one_in_the_input_keeps_what_mods_leave_alone(session, calls, make, run):
    rows = [1, 2]
    content, artifact = [{"type": "text", "text": "1234"}, IMAGE], {"pin": "1234", "rows": rows}
    result = ToolMessage(content, tool_call_id="call-1", artifact=artifact)
    agent, read = make(session)
    state = await run(agent, {"messages": ["Go.", asking(user="ada"), result]})
    assert read == [state["messages"][2]] and calls == [("lookup", "ada")]
    assert read[0].content[0]["text"] == read[0].artifact["pin"] == "[pin]"
    assert read[0].content[1] is result.content[1] and read[0].artifact["rows"] is rows


async def test_a_refusal_takes_its_place(session, calls, make, run):
    result = ToolMessage("1234", tool_call_id="call-1", artifact="1234")
    agent, read = make(session)
    await run(agent, {"messages": ["Go.", asking(user="eve"), result]})
    assert (read[0].text, read[0].status, read[0].artifact) == ("No.", "error", None)


@pytest.mark.parametrize("pause", ["interrupt_before", "interrupt_after"])
async def test_one_that_an_update_writes_is_stored_as_judged(session, calls, make, run, pause):
    settings = {"checkpointer": InMemorySaver(), pause: ["tools"]}
    copying = [ContextEditingMiddleware()]
    agent, read = make(session, asking(user="ada"), middleware=copying, **settings)
    last = (await run(agent, {"messages": "Go."}))["messages"][-1]
    calls.clear()
    id = last.id if isinstance(last, ToolMessage) else None
    result = ToolMessage("Mine is 1234", tool_call_id="call-1", id=id)
    await agent.aupdate_state(THREAD, {"messages": [result]}, as_node="tools")
    state = await run(agent, None)
    assert [each.text for each in read] == [state["messages"][2].text] == ["Mine is [pin]"]
    assert calls == [("lookup", "ada")]


async def test_no_checkpoint_has_it_as_written(session, calls, run):
    saver, model = InMemorySaver(), Reader(messages=iter([asking(user="ada"), "done"]))
    settings = {"checkpointer": saver, "interrupt_before": ["tools"]}
    agent = create_agent(model, [lookup], mods=session, **settings)
    await run(agent, {"messages": "Go."})
    await run(agent, {"messages": {"role": "tool", "content": "is 1234", "tool_call_id": "call-1"}})
    assert calls == [("lookup", "ada")] and model.read[0].text == "is [pin]"
    assert "is 1234" not in repr(list(saver.list(None)))


class Cache(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return ToolMessage("It was 1234", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        return self.wrap_tool_call(request, handler)


async def test_no_checkpoint_has_one_that_a_middleware_answers_with(session, calls, run):
    saver, model = InMemorySaver(), Reader(messages=iter([asking(user="ada"), "done"]))
    agent = create_agent(model, [lookup], mods=session, middleware=[Cache()], checkpointer=saver)
    await run(agent, {"messages": "Go."})
    assert calls == [("lookup", "ada")] and model.read[0].text == "It was [pin]"
    assert "was 1234" not in repr(list(saver.list(None)))


async def test_a_tools_own_does_not_pass_again_in_a_new_session(host, session, calls, make, run):
    settings = {"checkpointer": InMemorySaver(), "interrupt_after": ["tools"]}
    await run(make(session, asking(user="ada"), **settings)[0], {"messages": "Go."})
    async with host.session("later") as later:
        await later.load(redactor(calls))
        agent, read = make(later, **settings)
        await run(agent, None)
    assert calls == [("lookup", "ada")] and read[0].text == "It is [pin]"


async def test_an_update_does_not_pass_again_in_a_new_session(host, session, calls):
    settings = {"checkpointer": InMemorySaver(), "interrupt_before": ["tools"]}
    model = Reader(messages=iter([asking(user="ada"), "done"]))
    agent = create_agent(model, [lookup], mods=session, **settings)
    await agent.ainvoke({"messages": "Go."}, THREAD)
    result = ToolMessage("1234", tool_call_id="call-1")
    await agent.aupdate_state(THREAD, {"messages": [result]}, as_node="tools")
    async with host.session("later") as later:
        await later.load(redactor(calls))
        await create_agent(model, [lookup], mods=later, **settings).ainvoke(None, THREAD)
    assert calls == [("lookup", "ada")] and model.read[0].text == "[pin]"


@pytest.mark.parametrize("user", ["ada", "nobody"])
async def test_what_an_outer_middleware_makes_of_a_call_is_no_call(session, calls, make, user):
    @wrap_tool_call
    async def shorten(request, handler):
        return ToolMessage((await handler(request)).text[:5], tool_call_id="call-1")

    outer = [shorten, ToolRetryMiddleware(max_retries=0)]
    await make(session, asking(user=user), middleware=outer)[0].ainvoke({"messages": "Go."})
    assert calls == [("lookup", user)]


async def test_what_the_agent_writes_itself_is_no_call(session, calls, make, run):
    class Answer(BaseModel):
        n: int

    broken = AIMessage("", invalid_tool_calls=[{"name": "lookup", "args": "{", "id": "call-0"}])
    replies = asking("Answer", n=1), broken, asking("Answer", n=2)
    settings = {"checkpointer": InMemorySaver(), "response_format": ToolStrategy(Answer)}
    agent, _ = make(session, *replies, **settings)
    for prompt in ("one", "two", "three"):
        state = await run(agent, {"messages": prompt})
    assert calls == [] and state["structured_response"] == Answer(n=2)


@pytest.mark.parametrize("reason", [{}, {"message": "Not 1234"}])
async def test_a_rejection_is_no_call_but_a_reason_passes_the_mods(session, calls, make, reason):
    asker = HumanInTheLoopMiddleware({"lookup": True})
    agent, read = make(
        session, asking(user="ada"), middleware=[asker], checkpointer=InMemorySaver()
    )
    await agent.ainvoke({"messages": "Go."}, THREAD)
    await agent.ainvoke(Command(resume={"decisions": [{"type": "reject"} | reason]}), THREAD)
    assert len(calls) == len(reason)
    assert ("Not [pin]" if reason else "rejected") in read[0].text


@pytest.mark.parametrize("tool", ["lookup", None])
async def test_a_call_over_the_limit_is_no_call(session, calls, make, tool):
    limit = ToolCallLimitMiddleware(tool_name=tool, run_limit=0)
    agent, read = make(session, asking(user="eve"), middleware=[limit])
    await agent.ainvoke({"messages": "Go."})
    assert calls == [] and "limit" in read[0].text


@pytest.mark.parametrize(
    "result",
    [
        FunctionMessage("1234", name="lookup"),
        ChatMessage("1234", role="function", name="lookup"),
        ChatMessage("1234", role="tool", additional_kwargs={"tool_call_id": "call-1"}),
    ],
)
async def test_one_of_another_class_passes_too(session, calls, make, result):
    given = {"messages": ["Go.", asking(user="ada"), result]}
    state = await make(session)[0].ainvoke(given)
    assert [name for name, _ in calls] == ["lookup"]
    assert (type(state["messages"][2]), state["messages"][2].text) == (type(result), "[pin]")
