"""Tool results that the embedder writes into a history itself, as for a tool in a client."""

import json

import agents
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic_ai import (
    Agent,
)
from pydantic_ai.messages import (
    ModelResponse,
    TextPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel

from modhost import HookFailed, blocking
from modhost.integrations.langchain import create_agent
from modhost.integrations.openai_agents import ModRunner
from modhost.integrations.pydantic_ai import ModCapability
from support import frameworks
from support.given import ADA, QUIET, as_items, as_messages
from support.given import calls as calls
from support.given import guard as guard
from support.given import rows as rows
from support.samples import REDACTOR

pytestmark = pytest.mark.anyio


def as_rows(steps):
    """Each step is a list of (id, tool, result)."""
    history = [{"role": "user", "content": "Go."}]
    for step in steps:
        uses = [{"type": "tool_use", "id": id, "name": name, "input": ADA} for id, name, _ in step]
        said = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, _, text in step]
        history += [{"role": "assistant", "content": uses}, {"role": "user", "content": said}]
    return history


def results_in(history):
    blocks = [block for row in history[2::2] for block in row["content"]]
    return [c if isinstance(c := b["content"], str) else c[0]["text"] for b in blocks]


def sent(model):
    return [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "tool"]


async def own_loop(session, model, steps):
    history, read = as_rows(steps), []

    async def ask(e, emit):
        read.extend(results_in(history))

    async with session.turn(history=history) as turn:
        await turn.step(ask)
    return read


async def pydantic(session, model, steps):
    read = []

    def respond(messages, info):
        read.extend(p.content for m in messages for p in m.parts if isinstance(p, ToolReturnPart))
        return ModelResponse([TextPart("done")])

    agent = Agent(FunctionModel(respond), capabilities=[ModCapability(session)])
    await agent.run(message_history=as_messages(steps))
    return read


async def openai_input(session, model, steps):
    await ModRunner(session).run(frameworks.openai_agent(model.url), as_items(steps), **QUIET)
    return sent(model)


async def openai_streamed(session, model, steps):
    agent = frameworks.openai_agent(model.url)
    result = await ModRunner(session).run_streamed(agent, as_items(steps), **QUIET)
    [event async for event in result.stream_events()]
    return sent(model)


async def openai_stored(session, model, steps, given=0):
    memory, items = agents.SQLiteSession("one"), as_items(steps)
    await memory.add_items(items[: len(items) - given])
    agent, rest = frameworks.openai_agent(model.url), items[len(items) - given :]
    await ModRunner(session).run(agent, rest, session=memory, **QUIET)
    memory.close()
    return sent(model)


async def openai_calls_stored(session, model, steps):
    return await openai_stored(session, model, steps, given=len(steps[-1]))


async def openai_filter(session, model, steps):
    def add(data):
        return agents.run.ModelInputData(as_items(steps), None)

    config = {"tracing_disabled": True, "call_model_input_filter": add}
    await ModRunner(session).run(frameworks.openai_agent(model.url), "Go.", run_config=config)
    return sent(model)


every_way = pytest.mark.parametrize(
    "run",
    [
        *(own_loop, pydantic, openai_input, openai_streamed),
        *(openai_stored, openai_calls_stored, openai_filter),
    ],
)


@every_way
async def test_an_unread_result_passes_the_guards_once(session, model, calls, run):
    step = [("1", "lookup", "It is 1234"), ("2", "wipe", "Wiped"), ("3", "lookup", "None")]
    final = ["It is [pin]", "No.", "None"]
    assert await run(session, model, [step]) == final
    assert await run(session, model, [step]) == final
    stored = [(id, name, text) for (id, name, _), text in zip(step, final, strict=True)]
    assert await run(session, model, [stored]) == final
    assert calls == [("lookup", "ada"), ("wipe", "ada"), ("lookup", "ada")]

    again = [("1", "lookup", "Still 1234")]  # Some models use an id again.
    assert (await run(session, model, [step, again]))[-3:] == [*final[1:], "Still [pin]"]
    assert (await run(session, model, [step, [("3", "lookup", "None")]]))[0] == final[0]
    assert len(calls) == 4


@every_way
async def test_an_older_result_passes_no_guard_again(session, model, calls, rows, run):
    steps = [[("1", "wipe", "Was 5678")], [("2", "lookup", "1234 5678")]]
    for _ in range(2):
        assert await run(session, model, steps) == ["Was [old]", "[pin] [old]"]
    assert (calls, sorted(rows)) == ([("lookup", "ada")], ["1", "2"])


async def langchain(session, model, steps):
    agent = create_agent(ChatOpenAI(base_url=model.url, api_key="none"), mods=session)
    rows = [{"role": "user", "content": "Go."}]
    for step in steps:
        asked = [{"id": id, "name": name, "args": ADA} for id, name, _ in step]
        rows.append(AIMessage("", tool_calls=asked))
        rows += [ToolMessage(text, tool_call_id=id) for id, _, text in step]
    await agent.ainvoke({"messages": rows})
    return sent(model)


@pytest.mark.parametrize("run", [*every_way.args[1], langchain])
async def test_the_sample_redactor_covers_a_restored_conversation(session, model, run):
    await session.load(REDACTOR)
    steps = [[("1", "lookup", "TOKEN=old"), ("2", "lookup", "1.0")], [("3", "lookup", "TOKEN=new")]]
    assert await run(session, model, steps) == ["TOKEN=[redacted]", "1.0", "TOKEN=[redacted]"]


async def test_a_redactor_that_fails_on_an_older_result_lets_no_model_read_it(session, model):
    def broken(on):
        on("history.result", lambda api, e, next: 1 / 0)

    await session.load(broken)
    with pytest.raises(HookFailed):
        await openai_input(session, model, [[("1", "lookup", "old")], [("2", "lookup", "new")]])
    assert not model.requests


@pytest.mark.parametrize("name", [name for name in frameworks.AGENTS if "langchain" not in name])
async def test_a_result_of_the_run_itself_passes_once(session, model, calls, rows, name):
    await frameworks.AGENTS[name](session, model.url, "Go.")
    assert (calls, len(rows)) == ([("lookup", "ada")], 1)


async def test_a_mods_own_tool_is_not_run_again(session, model):
    ran = []

    def counter(on):
        @on("session.start")
        async def start(api, e, next):
            await api.tool.register({"name": "add", "description": "Add."})
            return await next(e)

        @on("tool.call")
        async def call(api, e, next):
            ran.append(e)
            return {"result": "again"}

    await session.load(counter)
    assert await own_loop(session, model, [[("1", session.tools[0].name, "once")]]) == ["once"]
    assert ran == []


async def test_what_mods_leave_of_a_result_is_as_it_was(session, calls):
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    page = {"type": "document", "source": {"type": "text", "data": "1234"}}
    history = as_rows([[("1", "lookup", ["1234", image, page]), ("2", "wipe", "Wiped")]])
    history[1]["content"].append({"type": "tool_use", "id": "3", "name": "look", "input": {}})
    history[2]["content"] += [
        kept := {"type": "tool_result", "tool_use_id": "3", "content": "Fine"},
        note := {"type": "text", "text": "Go on.", "cache_control": {"type": "ephemeral"}},
    ]
    async with session.turn(history=history) as turn:
        await turn.submit("More.")
    first, second, *rest = history[2]["content"]
    assert first["content"][0] == {"type": "text", "text": "[pin]"}
    assert first["content"][1] is image
    assert first["content"][2]["source"]["data"] == "[pin]"
    assert (second["content"][0]["text"], second["is_error"]) == ("No.", True)
    assert (rest[0] is kept, rest[1] is note) == (True, True)


async def test_a_guard_that_fails_withholds_the_result(session, model, write):
    source = "def register(on):\n    on('tool.call', lambda api, e, next: 1 / 0)\n"
    await session.load(write("broken.py", source))
    first, later = [("1", "lookup", "1234")], [("2", "lookup", "1234")]
    for steps in ([first], [first, later]):
        assert "1234" not in repr(await own_loop(session, model, steps))


def test_a_blocking_turn_reviews_results(guard):
    history, read = as_rows([[("1", "lookup", "1234")]]), []
    with blocking.Host() as host, host.session("acme") as session:
        session.load(guard)
        with session.turn(history=history) as turn:
            turn.step(lambda e, emit: read.extend(results_in(history)))
            assert turn.review_result("2", "Wiped", call=("wipe", {})) == (["No."], True)
            turn.note_result("3", "Wiped")
            assert turn.review_result("3", "Wiped", call=("wipe", {})) == (["Wiped"], False)
    assert read == ["[pin]"]


@pytest.mark.parametrize("with_id", [True, False])
@pytest.mark.parametrize("appending", [True, False])
async def test_an_own_loop_passes_each_result_once(session, calls, with_id, appending):
    async def ask(e, emit):
        for index, name in enumerate(["lookup", "client"] if e["index"] == 0 else []):
            await emit({"kind": "tool", "index": index, "id": f"{name}-1", "name": name})
            await emit({"kind": "input", "index": index, "json": json.dumps(ADA)})

    async with session.turn(history=(history := [])) as turn:
        await turn.submit("Go.")
        await turn.step(ask)
        id = "lookup-1" if with_id else None
        answer = await session.call_tool("lookup", ADA, lambda _: "1234", id=id)
        for id, text in {"client-1": "1234", "lookup-1": answer["result"]}.items():
            if appending:
                await turn.append_result(id, text)
            else:
                result = {"type": "tool_result", "tool_use_id": id, "content": text}
                history.append({"role": "user", "content": [result]})
        await turn.step(ask)
    assert calls == [("lookup", "ada"), ("client", "ada")]
    assert (repr(history).count("[pin]"), "1234" in repr(history)) == (2, False)


async def ask_for_lookup(e, emit):
    await emit({"kind": "tool", "index": 0, "id": "1", "name": "lookup"})


@pytest.mark.parametrize("id", ["1", None])
async def test_turns_side_by_side_pass_each_call_once(session, calls, id):
    async with session.turn() as one, session.turn() as two:
        answers = []
        for turn in (one, two):
            await turn.submit("Go.")
            await turn.step(ask_for_lookup)
            answers.append(await session.call_tool("lookup", {}, lambda _: "1234", id=id))
        for turn, answer in zip((one, two), answers, strict=True):
            assert await turn.append_result("1", answer) == ["[pin]"]
    assert len(calls) == 2


@pytest.mark.parametrize("id", ["1", None])
async def test_an_earlier_call_does_not_vouch_for_a_later_result(session, calls, id):
    async with session.turn() as turn:
        await session.call_tool("lookup", {}, lambda _: "", id=id)
        await turn.step(ask_for_lookup)
        assert await turn.append_result("1", "1234") == ["[pin]"]


IMAGE = {"type": "image", "source": {"data": "AAAA"}}


@pytest.mark.parametrize(
    ("first", "again", "final"),
    [
        ([IMAGE, "It is 1234"], ["It is 1234", IMAGE], [IMAGE, "It is [pin]"]),
        (["1234", "b", IMAGE], ["1234\n\nb", IMAGE], ["[pin]", "b", IMAGE]),
    ],
)
async def test_a_judged_result_may_come_back_in_another_layout(session, calls, first, again, final):
    async with session.turn() as turn:
        for parts in first, again:
            assert (await turn.review_result("1", parts, call=("lookup", ADA))).parts == final
    assert len(calls) == 1
