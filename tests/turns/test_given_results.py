"""Tool results that the embedder writes into a history itself, as for a tool in a client."""

import json
from pathlib import Path

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic_ai import (
    Agent,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    Tool,
)
from pydantic_ai import messages as pydantic_messages
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as AnyModel

from modhost import HookFailed, blocking
from modhost.integrations.langchain import create_agent
from modhost.integrations.openai_agents import ModRunner, with_mods
from modhost.integrations.pydantic_ai import ModCapability
from support import frameworks
from support.scripted import pydantic_model

pytestmark = pytest.mark.anyio

QUIET = {"run_config": {"tracing_disabled": True}}
ADA = {"user": "ada"}
GUARD = """
import json

def register(on):
    @on("tool.call")
    async def guard(api, e, next):
        if e["tool"] == "wipe":
            return {"deny": "No."}
        return json.loads(json.dumps(await next(e)).replace("1234", "[pin]"))
"""


def watching(calls, rows=None):
    def watcher(on):
        @on("tool.call")
        async def call(api, e, next):
            calls.append((e["tool"], e.get("user")))
            return await next(e)

        if rows is not None:

            @on("session.append", {"door": "tool-result"})
            async def append(api, e, next):
                rows.append(e["message"]["content"][0]["tool_use_id"])
                return await next(json.loads(json.dumps(e).replace("5678", "[old]")))

    return watcher


@pytest.fixture
def guard(write):
    return write("guard.py", GUARD)


@pytest.fixture
async def calls(session, guard):
    await session.load(watching(calls := []))
    await session.load(guard)
    return calls


@pytest.fixture
async def rows(session, calls):
    await session.load(watching([], rows := []), name="appender")
    return rows


def as_rows(steps):
    """Each step is a list of (id, tool, result)."""
    history = [{"role": "user", "content": "Go."}]
    for step in steps:
        uses = [{"type": "tool_use", "id": id, "name": name, "input": ADA} for id, name, _ in step]
        said = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, _, text in step]
        history += [{"role": "assistant", "content": uses}, {"role": "user", "content": said}]
    return history


def as_items(steps):
    items = [{"role": "user", "content": "Go."}]
    for step in steps:
        call = {"type": "function_call", "arguments": json.dumps(ADA)}
        items += [call | {"call_id": id, "name": name} for id, name, _ in step]
        items += [{"type": "function_call_output", "call_id": id, "output": t} for id, _, t in step]
    return items


def as_messages(steps):
    history = [ModelRequest([UserPromptPart("Go.")])]
    for step in steps:
        history.append(ModelResponse([ToolCallPart(name, ADA, id) for id, name, _ in step]))
        history.append(ModelRequest([ToolReturnPart(name, text, id) for id, name, text in step]))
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
    await session.load(Path(__file__).parents[2] / "mods/secret-redactor")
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


async def test_pydantic_ai_keeps_a_results_structure(session, calls):
    image = BinaryContent(b"\xff\x00", media_type="image/png")
    history = as_messages([[("1", "lookup", [{"pin": "1234", "n": 2**60}, image])]])
    agent = Agent(pydantic_model("", {}), capabilities=[ModCapability(session)])
    part = (await agent.run(message_history=history)).all_messages()[2].parts[0]
    assert part.content[0] == {"pin": "[pin]", "n": 2**60}
    assert part.content[1] is image


@pytest.mark.parametrize("approved", [True, False])
async def test_pydantic_ai_resumes_without_passing_a_result_again(session, calls, rows, approved):
    class Wrapping(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, args, handler, **rest):
            return [await handler(args)]

    def respond(messages, info):
        made = [ToolCallPart(name, ADA, name) for name in ("lookup", "pay")]
        return ModelResponse(made if len(messages) == 1 else [TextPart("done")])

    agent = Agent(
        FunctionModel(respond),
        tools=[frameworks.lookup, Tool(frameworks.lookup, name="pay", requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=[Wrapping(), ModCapability(session)],
    )
    history = (await agent.run("Go.")).all_messages()
    results = DeferredToolResults(approvals={"pay": approved})
    await agent.run(message_history=history, deferred_tool_results=results)
    assert calls == [("lookup", "ada"), ("pay", "ada")][: 1 + approved]


async def test_pydantic_ai_takes_structured_output_for_no_call(session, calls):
    history = (await Agent(AnyModel(), output_type=list[int]).run("Go.")).all_messages()
    agent = Agent(AnyModel(), output_type=list[int], capabilities=[ModCapability(session)])
    await agent.run("More.", message_history=history)
    assert calls == []


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize("sessions", [1, 2])
async def test_no_capability_hears_a_deferred_result_first(host, session, calls, inline, sessions):
    heard = []

    class Eager(AbstractCapability):
        def get_ordering(self):
            return CapabilityOrdering(position="outermost")

        async def on_event(self, ctx, *, event):
            heard.append(repr(event))

        async def handle_deferred_tool_calls(self, ctx, *, requests):
            return answers(requests) if inline else None

    def answers(requests):
        return DeferredToolResults(calls={call.tool_call_id: "<1234>" for call in requests.calls})

    def later():
        raise CallDeferred

    async with host.session("other") as other:
        agent = Agent(
            pydantic_model("later", {}),
            tools=[later],
            output_type=[str, DeferredToolRequests],
            capabilities=[Eager(), *map(ModCapability, [session, other][:sessions])],
        )
        result = await agent.run("Go.")
        if not inline:
            results = answers(result.output)
            await agent.run(message_history=result.all_messages(), deferred_tool_results=results)
    assert "<[pin]>" in "".join(heard)
    assert "<1234>" not in "".join(heard)


@pytest.mark.parametrize("approved", [True, False])
async def test_openai_agents_resumes_without_passing_a_result_again(session, calls, approved):
    made = [function_call(name, ADA, call_id=name) for name in ("lookup", "pay")]
    pay = agents.function_tool(frameworks.lookup, name_override="pay", needs_approval=True)
    model = ScriptedModel([made, [assistant_message("done")]])
    agent = agents.Agent("a", model=model, tools=[agents.function_tool(frameworks.lookup), pay])
    runner, memory = ModRunner(session), agents.SQLiteSession("one")
    state = (await runner.run(agent, "Go.", session=memory, **QUIET)).to_state()
    (state.approve if approved else state.reject)(state.get_interruptions()[0])
    assert (await runner.run(agent, state, session=memory, **QUIET)).final_output == "done"
    memory.close()
    assert calls == [("lookup", "ada"), ("pay", "ada")][: 1 + approved]


def paying_agent(depth=0):
    """It pauses for approval of the second of two calls, `depth` agents down."""
    made = [function_call(name, ADA, call_id=name) for name in ("lookup", "pay")]
    pay = agents.function_tool(frameworks.lookup, name_override="pay", needs_approval=True)
    tools = [agents.function_tool(frameworks.lookup), pay]
    model = ScriptedModel([made, [assistant_message("done")]])
    agent = agents.Agent("payer", model=model, tools=tools)
    for level in range(depth):
        made = [
            function_call("lookup", ADA, call_id=f"lookup{level}"),
            function_call("ask", {"input": "Go."}, call_id=f"ask{level}"),
        ]
        above = ScriptedModel([made, [assistant_message("done")]])
        tools = [tools[0], agent.as_tool("ask", "Ask.")]
        agent = agents.Agent(f"asker{level}", model=above, tools=tools)
    return with_mods(agent), model


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("approved", [True, False])
async def test_openai_agents_resumes_in_a_new_session(
    host, session, calls, guard, depth, saved, approved
):
    agent, _ = paying_agent(depth)
    state = (await ModRunner(session).run(agent, "Go.", **QUIET)).to_state()
    if saved:
        state = await agents.RunState.from_json(agent, state.to_json())
    (state.approve if approved else state.reject)(state.get_interruptions()[0])
    async with host.session("acme") as later:
        await later.load(watching(again := []))
        await later.load(guard)
        assert (await ModRunner(later).run(agent, state, **QUIET)).final_output == "done"
    assert [name for name, _ in again] == ["ask"] * depth + ["pay"] * approved


@pytest.mark.parametrize("depth", [0, 1])
async def test_openai_agents_guards_a_result_added_to_a_resumed_run(session, calls, depth):
    def add(data):
        step = [("added1", "lookup", "It is 1234"), ("added2", "wipe", "Wiped")]
        return agents.run.ModelInputData([*data.model_data.input, *as_items([step])[1:]], None)

    agent, model = paying_agent(depth)
    state = (await ModRunner(session).run(agent, "Go.", **QUIET)).to_state()
    state.approve(state.get_interruptions()[0])
    config = {"tracing_disabled": True, "call_model_input_filter": add}
    await ModRunner(session).run(agent, state, run_config=config)
    assert [item["output"] for item in model.calls[-1].input[-2:]] == ["It is [pin]", "No."]


async def test_openai_agents_passes_a_placeholder_once_and_then_its_result(session, calls, rows):
    def show(user: str):
        return [agents.ToolOutputText(text="Wait."), agents.ToolOutputImage(file_id="f")]

    steps = [[function_call("show", ADA, call_id="1")], *[[assistant_message("done")]] * 2]
    tools, runner = [agents.function_tool(show)], ModRunner(session)
    agent = agents.Agent(
        "a", model=ScriptedModel(steps), tools=tools, tool_use_behavior="stop_on_first_tool"
    )
    *items, placeholder = (await runner.run(agent, "Go.", **QUIET)).to_input_list()
    await runner.run(agent, [*items, placeholder], **QUIET)
    assert (len(calls), len(rows)) == (1, 1)
    result = await runner.run(agent, [*items, placeholder | {"output": "1234"}], **QUIET)
    assert result.to_input_list()[2]["output"] == "[pin]"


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


@pytest.mark.parametrize("result", ["Wiped", None])
async def test_pydantic_ai_resumes_in_a_new_session(host, session, calls, guard, result):
    def respond(messages, info):
        made = [ToolCallPart(name, ADA, name) for name in ("lookup", "pay")]
        return ModelResponse(made if len(messages) == 1 else [TextPart("done")])

    pay = Tool(frameworks.lookup, name="pay", requires_approval=True)
    settings = {"tools": [frameworks.lookup, pay], "output_type": [str, DeferredToolRequests]}
    agent = Agent(FunctionModel(respond), **settings)
    paused = await agent.run("Go.", capabilities=[ModCapability(session)])
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    if result:  # That is not what has passed.
        history[-1].parts[0].content = result
    async with host.session("later") as later:
        await later.load(watching(calls))
        await agent.run(
            message_history=history,
            deferred_tool_results=DeferredToolResults(approvals={"pay": True}),
            capabilities=[ModCapability(later)],
        )
    assert [name for name, _ in calls] == ["lookup", "pay", "lookup"][: 3 if result else 2]


@pytest.mark.filterwarnings("ignore:`RetryPromptPart`")
async def test_pydantic_ai_reviews_a_retry_in_its_older_form(session, calls):
    history = as_messages([[("1", "lookup", "")]])
    retry = pydantic_messages.RetryPromptPart("Not 1234", tool_name="lookup", tool_call_id="1")
    history[-1].parts = [retry]
    agent = Agent(pydantic_model("", {}), capabilities=[ModCapability(session)])
    part = (await agent.run(message_history=history)).all_messages()[2].parts[0]
    assert (part.content, part.outcome, calls) == ("Not [pin]", "retried", [("lookup", "ada")])


def answering():
    return agents.Agent("expert", model=ScriptedModel([[assistant_message("done")]] * 4))


async def read_of(session, items, **settings):
    result = await ModRunner(session).run(answering(), items, **settings, **QUIET)
    return result.to_input_list()[len(items) - 1]["output"]


def shell_output(out, error=""):
    return [{"stdout": out, "stderr": error, "outcome": {"type": "exit", "exit_code": 1}}]


@pytest.mark.parametrize("with_call", [True, False])
@pytest.mark.parametrize(
    ("tool", "field", "output"),
    [
        ("shell", "action", lambda pin: shell_output("Fine", pin) + shell_output(pin)),
        ("local_shell", "action", str),
        ("apply_patch", "operation", str),
    ],
)
async def test_openai_agents_reviews_a_built_in_tools_output(
    session, calls, with_call, tool, field, output
):
    call = {"type": f"{tool}_call", "call_id": "1", field: ADA}
    id = "id" if tool == "local_shell" else "call_id"
    items = [call] * with_call + [
        {"type": f"{tool}_call_output", id: "1", "output": output("1234")}
    ]
    assert [await read_of(session, items) for _ in range(2)] == [output("[pin]")] * 2
    assert calls == [(tool, "ada" if with_call else None)]


async def test_openai_agents_lets_mods_refuse_a_built_in_tools_output(session):
    screen = {"type": "computer_screenshot", "file_id": "f"}
    shot = {"type": "computer_call_output", "call_id": "1", "output": screen}
    shell = {"type": "shell_call_output", "call_id": "2", "output": shell_output("a", "b")}
    await session.load(watching([]))
    assert await read_of(session, [shot]) == screen
    await session.load(lambda on: on("tool.call", lambda *_: {"deny": "No."}), name="strict")
    assert await read_of(session, [shell]) == shell_output("No.")
    with pytest.raises(agents.UserError, match="screenshot"):
        await read_of(session, [shot | {"call_id": "3"}])


async def test_openai_agents_refuses_a_shell_whose_rows_mods_would_not_see(session):
    await session.load(lambda on: on("session.append", lambda api, e, next: next(e)), name="rows")
    agent = answering().clone(tools=[agents.LocalShellTool(print)])
    with pytest.raises(agents.UserError, match="function tool"):
        await ModRunner(session).run(agent, "Go.", **QUIET)


@pytest.mark.parametrize("appending", [True, False])
async def test_a_result_without_its_call_is_of_the_one_that_was_asked_for(
    session, calls, appending
):
    if appending:
        await session.load(watching([], []), name="appender")
    tool = agents.function_tool(frameworks.lookup, name_override="wipe", needs_approval=True)
    model = ScriptedModel([[function_call("wipe", ADA, call_id="1")]])
    await ModRunner(session).run(agents.Agent("a", model=model, tools=[tool]), "Go.", **QUIET)
    result = {"type": "function_call_output", "call_id": "1", "output": "Wiped"}
    assert await read_of(session, [result], previous_response_id="r") == "No."
    assert set(calls) == {("wipe", "ada")}


async def test_a_result_of_no_known_tool_is_withheld(session, calls, caplog):
    model = ScriptedModel([[function_call("transfer_to_expert", {}, call_id="0")]])
    agent = agents.Agent("a", model=model, handoffs=[answering()])
    await ModRunner(session).run(agent, "Go.", **QUIET)  # A handoff is a call that has no id.
    result = {"type": "function_call_output", "call_id": "1", "output": "1234"}
    assert "withheld" in await read_of(session, [result], previous_response_id="r")
    assert "withheld" in caplog.text
    assert "withheld" in await read_of(session, [{"type": result["type"], "output": "1234"}])
    named = result | {"name": "lookup"}
    assert await read_of(session, [named], previous_response_id="r") == "[pin]"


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
