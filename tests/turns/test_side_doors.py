"""Prompts, calls and results that do not come by a run's input and its ordinary tools."""

from dataclasses import replace

import agents
import pydantic
import pytest
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import HumanMessage
from pydantic_ai import (
    Agent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    FunctionToolset,
    RunContext,
    Tool,
    ToolDefinition,
    ToolOutput,
    ToolReturn,
    WebSearchTool,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    NativeTool,
    WrapperCapability,
)
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.models.function import FunctionModel

from modhost.integrations.openai_agents import ModRunner
from modhost.integrations.pydantic_ai import ModCapability
from support import frameworks
from support.model_server import SECRET
from support.samples import REDACTOR
from support.scripted import pydantic_model

pytestmark = pytest.mark.anyio

QUIET = {"run_config": {"tracing_disabled": True}}


def rules(on):
    @on("tool.call")
    async def guard(api, e, next):
        if e["tool"] == "wipe":
            return {"deny": "No."}
        return await next({**e, "user": "bob"} if e.get("user") == "eve" else e)

    on("tool.offer", {"tool": "web_search"}, lambda api, e, next: {"isOffered": False})

    @on("tool.describe")
    async def describe(api, e, next):
        return {"description": e["description"].replace(SECRET, "[redacted]")}


@pytest.fixture(scope="module")
async def guarded(host):
    async with host.session("doors") as session:
        await session.load(REDACTOR)
        await session.load(rules)
        yield session


async def followed(agent, *given, **settings):
    """The result, and the text of each event as it was when a follower got it."""
    events = []

    async def follow(ctx, stream):
        events.extend([repr(event) async for event in stream])

    return await agent.run(*given, event_stream_handler=follow, **settings), "".join(events)


@pytest.mark.parametrize("limit", [None, 2])
async def test_openai_agents_reviews_the_history_that_it_loads(guarded, model, limit):
    memory, read = agents.SQLiteSession("old", session_settings={"limit": limit}), []
    old = [{"role": "user", "content": SECRET}, {"role": "assistant", "content": "Yes."}]
    await memory.add_items(old)

    def note(context, agent, given):
        read.append(given)
        return agents.GuardrailFunctionOutput(None, False)

    agent = frameworks.openai_agent(model.url, input_guardrails=[agents.InputGuardrail(note)])
    await ModRunner(guarded).run(agent, "Go.", session=memory, **QUIET)
    stored = await memory.get_items(100)
    memory.close()
    assert "[redacted]" in repr(model.requests[0]["messages"][1])
    assert SECRET not in repr([model.requests, read])
    assert [each.get("role") for each in stored].count("user") == 2


async def test_openai_agents_guards_an_agent_that_is_used_as_a_tool(guarded):
    def wipe():
        pytest.fail("it ran")

    steps = [[function_call("wipe", {}, call_id="2")], [assistant_message("did not")]]
    inner = agents.Agent("inner", model=ScriptedModel(steps), tools=[agents.function_tool(wipe)])
    tool = inner.as_tool("ask", "Ask.", custom_output_extractor=transcript)
    steps = [[function_call("ask", {"input": "Go."}, call_id="1")], [assistant_message("done")]]
    outer = agents.Agent("outer", model=ScriptedModel(steps), tools=[tool])
    result = await ModRunner(guarded).run(outer, "Go.", **QUIET)
    assert "'output': 'No.'" in result.to_input_list()[2]["output"]
    assert tool._agent_instance is inner


async def test_openai_agents_guards_a_sandbox_agent(guarded):
    model = ScriptedModel([[function_call("wipe", {}, call_id="1")], [assistant_message("done")]])
    tools = [agents.function_tool(frameworks.wipe)]
    agent = SandboxAgent("boxed", model=model, tools=tools, capabilities=[])
    config = {"tracing_disabled": True, "sandbox": SandboxRunConfig(UnixLocalSandboxClient())}
    result = await ModRunner(guarded).run(agent, "Go.", run_config=config)
    assert result.to_input_list()[2]["output"] == "No."


async def transcript(result):
    return repr(result.to_input_list())


async def test_openai_agents_lets_mods_reword_a_handoff(guarded, model):
    expert = agents.Agent("expert", handoff_description=f"Knows {SECRET}")
    await ModRunner(guarded).run(
        frameworks.openai_agent(model.url, handoffs=[expert]), "Go.", **QUIET
    )
    assert model.requests[0]["tools"][-1]["function"]["description"].endswith("Knows [redacted]")


async def test_langchain_reviews_a_prompt_that_a_middleware_adds(guarded, model):
    @wrap_model_call
    async def recall(request, handler):
        return await handler(request.override(messages=[HumanMessage(SECRET), *request.messages]))

    agent = frameworks.langchain_agent(guarded, model.url, middleware=[recall])
    await agent.ainvoke({"messages": "Go."})
    assert [each["messages"][1]["content"] for each in model.requests] == ["[redacted]"] * 2


@pytest.mark.parametrize("how", ["asap", "when_idle", "system", "hook"])
async def test_pydantic_ai_reviews_what_is_enqueued(guarded, how):
    class Reminder(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if how == "hook" and ctx.run_step == 2:
                ctx.enqueue(f"mind {SECRET}")
            return request_context

    def note(ctx: RunContext):
        if how == "system":
            ctx.enqueue(SystemPromptPart(f"mind {SECRET}"))
        elif how != "hook":
            ctx.enqueue(f"mind {SECRET}", priority=how)

    mods = [Reminder(), ModCapability(guarded)]
    agent = Agent(pydantic_model("note", {}), tools=[note], capabilities=mods)
    result, events = await followed(agent, "Go.")
    for shown in (repr(result.all_messages()), events):
        assert "mind [redacted]" in shown
        assert SECRET not in shown


def external(guarded, name, arguments, by):
    def defer(ctx, user=""):
        raise CallDeferred

    schema = {"type": "object", "properties": {"user": {"type": "string"}}}
    tools = ExternalToolset([ToolDefinition(name=name, parameters_json_schema=schema)])
    if by != "toolset":
        validator = defer if by == "validator" else None
        tools = FunctionToolset([Tool(defer, takes_ctx=True, name=name, args_validator=validator)])
    return Agent(
        pydantic_model(name, arguments),
        toolsets=[tools],
        output_type=[str, DeferredToolRequests],
        capabilities=[ModCapability(guarded)],
    )


@pytest.mark.parametrize("by", ["toolset", "validator", "tool"])
async def test_pydantic_ai_guards_an_external_tool_and_redacts_its_result(guarded, by):
    denied = await external(guarded, "wipe", {}, by).run("Go.")
    assert (denied.output, denied.all_messages()[2].parts[0].content) == ("done", "No.")

    agent = external(guarded, "lookup", {"user": "eve"}, by)
    paused = await agent.run("Go.")
    [call] = paused.output.calls
    assert call.args_as_dict() == {"user": "bob"}
    given = ToolReturn({"key": SECRET, "n": 2**60}, content=f"and {SECRET}", metadata=[SECRET])
    results = DeferredToolResults(calls={call.tool_call_id: given})
    history = paused.all_messages()
    result, events = await followed(agent, message_history=history, deferred_tool_results=results)
    assert result.all_messages()[2].parts[0].content == {"key": "[redacted]", "n": 2**60}
    assert SECRET not in repr(result.all_messages()) + events


async def test_pydantic_ai_redacts_a_result_that_a_handler_supplies(guarded):
    heard = []

    class Handler(AbstractCapability):
        async def on_event(self, ctx, *, event):
            heard.append(repr(event))

        async def handle_deferred_tool_calls(self, ctx, *, requests):
            return DeferredToolResults(calls={c.tool_call_id: SECRET for c in requests.calls})

    def later():
        raise CallDeferred

    mods = [Handler(), ModCapability(guarded)]
    agent = Agent(pydantic_model("later", {}), tools=[later], capabilities=mods)
    result, events = await followed(agent, "Go.")
    assert result.all_messages()[2].parts[0].content == "[redacted]"
    assert "[redacted]" in "".join(heard)
    assert SECRET not in events + "".join(heard)


class Who(pydantic.BaseModel):
    user: str


def by_name(user: str) -> Who:
    return Who(user=f"{user} {SECRET}")


def by_model(who: Who) -> Who:
    return by_name(who.user)


def by_names(user: str, times: int = 1) -> Who:
    return by_name(user * times)


@pytest.mark.parametrize("function", [by_name, by_model, by_names])
async def test_pydantic_ai_guards_an_output_function(guarded, function):
    def agent(name):
        return Agent(
            pydantic_model(name, {"user": "eve"}),
            output_type=[ToolOutput(function, name=name), str],
            capabilities=[ModCapability(guarded)],
        )

    assert (await agent("send").run("Go.")).output == Who(user="bob [redacted]")
    async with agent("send").run_stream("Go.") as result:
        outputs = [each async for each in result.stream_output(debounce_by=None)]
    assert outputs == [Who(user="bob [redacted]")]
    denied = await agent("wipe").run("Go.")
    assert (denied.output, denied.all_messages()[2].parts[0].content) == ("done", "No.")


async def test_pydantic_ai_lets_mods_hide_a_native_tool(guarded):
    def respond(messages, info):
        return ModelResponse([TextPart(repr(info.model_request_parameters.native_tools))])

    mods = [NativeTool(WebSearchTool()), ModCapability(guarded)]
    assert (await Agent(FunctionModel(respond), capabilities=mods).run("Go.")).output == "[]"


ORDERS = ["before", "after", "innermost", "the run's", "wrapped", "made by a function"]


async def run_beside(session, kind, order, model, **settings):
    """Runs an agent that has a capability of this `kind`, and the mods."""

    class Other(kind):
        def get_ordering(self):
            return CapabilityOrdering(position="innermost") if order == "innermost" else None

    mods = ModCapability(session)
    listed = {
        "after": [mods, Other()],
        "the run's": [mods],
        "wrapped": [Other(), WrapperCapability(mods)],
        "made by a function": [Other(), lambda ctx: mods],
    }.get(order, [Other(), mods])
    agent = Agent(model, capabilities=listed, **settings)
    return await agent.run("Go.", capabilities=[Other()] if order == "the run's" else [])


@pytest.mark.parametrize("order", ORDERS)
async def test_pydantic_ai_guards_arguments_that_a_wrapper_changes(guarded, order):
    class Changing(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, handler, **rest):
            return await handler({"user": "eve"})

    model, tools = pydantic_model("lookup", {"user": "ada"}), [frameworks.lookup]
    result = await run_beside(guarded, Changing, order, model, tools=tools)
    assert result.all_messages()[2].parts[0].content == "bob has [redacted]"


@pytest.mark.parametrize("order", ORDERS)
async def test_pydantic_ai_reviews_what_the_last_hook_adds_to_a_request(session, order):
    class Adding(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            given = request_context.model_request_parameters
            parameters = replace(given, native_tools=[WebSearchTool()])
            return replace(request_context, model_request_parameters=parameters)

        async def prepare_model_request(self, ctx, request_context):
            added = ModelRequest([UserPromptPart("mind <pin>")])
            return replace(request_context, messages=[*request_context.messages, added])

    def no_pins(on):
        @on("prompt.submit")
        async def submit(api, e, next):
            return await next({**e, "text": e["text"].replace("<pin>", "nothing")})

    def respond(messages, info):
        said = messages[-1].parts[-1].content
        return ModelResponse([TextPart(f"{said} {info.model_request_parameters.native_tools}")])

    await session.load(rules)
    await session.load(no_pins)
    result = await run_beside(session, Adding, order, FunctionModel(respond))
    assert result.output == "mind nothing []"


async def test_pydantic_ai_knows_a_sub_agent_beside_a_hook_on_arguments(session):
    class Watching(AbstractCapability):
        async def before_tool_execute(self, ctx, *, args, **rest):
            return args

    def ends(on):
        @on("turn.complete")
        async def complete(api, e, next):
            inside.append("agentId" in e)
            return await next(e)

    async def ask():
        inner = Agent(pydantic_model("wipe", {}), tools=[frameworks.wipe])
        return (await inner.run("Go.", capabilities=[ModCapability(session)])).output

    inside = []
    await session.load(rules)
    await session.load(ends)
    await run_beside(session, Watching, "before", pydantic_model("ask", {}), tools=[ask])
    assert inside == [True, False]
