"""Results that the OpenAI Agents SDK is given, or resumes with."""

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call

from modhost.integrations.openai_agents import ModRunner, with_mods
from support import frameworks
from support.given import ADA, QUIET, as_items, watching
from support.given import calls as calls
from support.given import guard as guard
from support.given import rows as rows

pytestmark = pytest.mark.anyio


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
