"""What is particular to a turn under the OpenAI Agents SDK."""

import json

import agents
import anyio
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall, ResponseReasoningItem

from modhost.integrations.openai_agents import ModRunner, with_mods
from support import frameworks
from support.model_server import ANSWER, SECRET

pytestmark = pytest.mark.anyio

QUIET = {"run_config": agents.RunConfig(tracing_disabled=True)}


def calls(name, **arguments):
    return [function_call(name, arguments, call_id=f"call-{name}")]


@pytest.mark.parametrize("wrapped", [False, True])
async def test_openai_agents_guards_the_agent_that_it_hands_off_to(guarded, wrapped):
    model = ScriptedModel([calls("lookup", user="ada"), [assistant_message(ANSWER)]])
    expert = agents.Agent("expert", model=model, tools=[agents.function_tool(frameworks.lookup)])
    handoffs = [agents.handoff(expert) if wrapped else expert]
    first = agents.Agent(
        "first", model=ScriptedModel([calls("transfer_to_expert")]), handoffs=handoffs
    )
    result = await ModRunner(guarded).run_streamed(first, "go", **QUIET)
    events = [event.data async for event in result.stream_events() if "raw" in event.type]
    assert result.final_output == ANSWER.replace(SECRET, "[redacted]")
    assert SECRET not in json.dumps(result.to_input_list()) + repr(events)
    with pytest.raises(agents.UserError, match="ModRunner"):
        await agents.Runner.run(result.last_agent, "again", **QUIET)


@pytest.mark.parametrize("hidden", [False, True])
async def test_openai_agents_lets_mods_deny_or_hide_a_handoff(guarded, tmp_path, hidden):
    event, answer = (
        ("tool.offer", {"isOffered": False}) if hidden else ("tool.call", {"deny": "No."})
    )
    (tmp_path / "stay.py").write_text(
        "def register(on):\n"
        f"    @on({event!r}, {{'tool': 'transfer_to_expert'}})\n"
        f"    async def stay(api, e, next): return {answer!r}\n"
    )
    mod = await guarded.load(tmp_path / "stay.py")
    expert = agents.Agent("expert", model=ScriptedModel([[assistant_message("moved")]]))
    model = ScriptedModel([calls("transfer_to_expert"), [assistant_message("stayed")]])
    run = ModRunner(guarded).run(
        agents.Agent("first", model=model, handoffs=[expert]), "go", **QUIET
    )
    if hidden:
        with pytest.raises(agents.ModelBehaviorError, match="transfer_to_expert"):
            await run
    else:
        result = await run
        assert (result.final_output, result.to_input_list()[2]["output"]) == ("stayed", "No.")
    await mod.unload()


@pytest.mark.parametrize("saved", [False, True])
async def test_openai_agents_guards_a_call_that_resumes_after_approval(guarded, saved):
    model = ScriptedModel([calls("lookup", user="ada"), [assistant_message("done")]])
    tool = agents.function_tool(frameworks.lookup, needs_approval=True)
    agent, runner = agents.Agent("helper", model=model, tools=[tool]), ModRunner(guarded)
    state = (await runner.run(agent, "go", **QUIET)).to_state()
    if saved:
        with pytest.raises(agents.UserError, match="with_mods"):
            await runner.run(agent, await agents.RunState.from_json(agent, state.to_json()))
        agent = with_mods(agent)
        state = await agents.RunState.from_json(agent, state.to_json())
    state.approve(state.get_interruptions()[0])
    result = await runner.run(agent, state, **QUIET)
    assert result.to_input_list()[2]["output"] == "ada has [redacted]"


@pytest.mark.parametrize("text", ['{"name":"é","price":1.10}', '{"name": ', "[1]"])
async def test_openai_agents_gives_a_tool_the_models_own_text_if_no_mod_hears(session, text):
    async def echo(context, given):
        return given

    tool = agents.FunctionTool("echo", "Echo.", {}, echo, strict_json_schema=False)
    call = function_call("echo", {}, call_id="1").model_copy(update={"arguments": text})
    agent = agents.Agent(
        "helper", model=ScriptedModel([[call], [assistant_message("done")]]), tools=[tool]
    )
    result = await ModRunner(session).run(starting_agent=agent, input="go", **QUIET)
    assert result.new_items[1].output == text


async def test_openai_agents_shows_the_call_to_a_guard_that_comes_as_it_begins(session):
    started = []

    def guard(on):
        @on("tool.call")
        async def rename(api, e, next):
            return await next({**e, "user": e["user"].upper()})

    def loader(on):
        @on("tool.offer")
        async def offer(api, e, next):
            if started and len(session.mods) == 1:
                await session.load(guard)
            return await next(e)

    class Hooks(agents.RunHooks):
        async def on_tool_start(self, *given):
            started.append(True)

    await session.load(loader)
    model = ScriptedModel([calls("lookup", user="ada"), [assistant_message("done")]])
    agent = agents.Agent("helper", model=model, tools=[agents.function_tool(frameworks.lookup)])
    result = await ModRunner(session).run(agent, "go", hooks=Hooks(), **QUIET)
    assert result.new_items[1].output.startswith("ADA has")


async def test_openai_agents_streams_each_item_under_its_own_id_and_place(guarded):
    async def told(runner):
        thought = ResponseReasoningItem(
            type="reasoning", id="thought", summary=[{"type": "summary_text", "text": "Hm."}]
        )
        silent = ResponseReasoningItem(type="reasoning", id="silent", summary=[])
        model = ScriptedModel([[silent, thought, assistant_message(ANSWER), *calls("wipe")]])
        tools = [agents.function_tool(frameworks.wipe)]
        agent = agents.Agent("a", model=model, tools=tools, tool_use_behavior="stop_on_first_tool")
        result = runner.run_streamed(agent, "go", **QUIET)
        result = result if runner is agents.Runner else await result
        return [event.data async for event in result.stream_events() if "raw" in event.type]

    def outline(events):
        return {
            (e.type, e.output_index, e.item.id if hasattr(e, "item") else e.item_id)
            for e in events
            if hasattr(e, "output_index")
        }

    events = await told(ModRunner(guarded))
    assert outline(events) == outline(await told(agents.Runner))
    assert SECRET not in repr(events)


async def test_openai_agents_streams_no_item_that_the_sdk_goes_on_to_fill(
    guarded, model, monkeypatch
):
    deltas = [{"reasoning_content": "Hm, "}, {"reasoning_content": SECRET}, {"content": SECRET}]
    monkeypatch.setattr("support.model_server._deltas", lambda request: deltas)
    ran = await frameworks.openai_agents(guarded, model.url, "go", "stream")
    assert "Hm, [redacted]" in repr(ran) and SECRET not in repr(ran)


@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize("words", ["Nothing to hide.", SECRET])
async def test_openai_agents_keeps_signed_thinking_only_as_it_was(
    guarded, model, monkeypatch, how, words
):
    signed = {"type": "thinking", "thinking": words, "signature": "signed"}
    thought = {"reasoning_content": words, "thinking_blocks": [signed]}
    whole = {"role": "assistant", "content": "Done."} | thought
    monkeypatch.setattr("support.model_server._deltas", lambda _: [thought, {"content": "Done."}])
    monkeypatch.setattr("support.model_server._whole", lambda _: whole)
    ran = await frameworks.openai_agents(guarded, model.url, "go", how)
    assert SECRET not in repr(ran)
    assert ("signed" in repr(ran.history)) == (words != SECRET)


@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
async def test_openai_agents_completes_a_cancelled_stream_as_aborted(session, model, mode):
    reasons, cancelled = [], anyio.Event()

    def watcher(on):
        @on("tool.call")
        async def wait(api, e, next):
            await cancelled.wait()
            return await next(e)

        @on("turn.complete")
        async def complete(api, e, next):
            reasons.append(e["reason"])
            return await next(e)

    await session.load(watcher)
    agent = frameworks.openai_agent(model.url)
    result = await ModRunner(session).run_streamed(agent, "go", **QUIET)
    async for event in result.stream_events():
        if event.type == "raw_response_event":
            result.cancel(mode)
            cancelled.set()
    assert reasons == ["aborted"]


async def test_openai_agents_refuses_a_tool_whose_calls_mods_would_not_see(guarded):
    agent = agents.Agent("helper", model=ScriptedModel([]), tools=[agents.LocalShellTool(print)])
    with pytest.raises(agents.UserError, match="function tool"):
        await ModRunner(guarded).run(agent, "go", **QUIET)


@pytest.mark.parametrize("kind", [ValueError, agents.UserError])
async def test_openai_agents_shows_mods_what_a_custom_tool_raises(guarded, kind):
    def fail(context, text):
        raise kind(f"refused {SECRET}")

    call = ResponseCustomToolCall(type="custom_tool_call", call_id="1", name="query", input="go")
    model = ScriptedModel([[call], [assistant_message("done")]])
    agent = agents.Agent("helper", model=model, tools=[agents.CustomTool("query", "Ask.", fail)])
    result = await ModRunner(guarded).run(agent, "go", **QUIET)
    assert result.to_input_list()[2]["output"] == "refused [redacted]"
