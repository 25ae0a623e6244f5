"""Results that Pydantic AI is given, or resumes with."""

import pytest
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
    ModelResponse,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as AnyModel

from modhost.integrations.pydantic_ai import ModCapability
from support import frameworks
from support.given import ADA, as_messages, watching
from support.given import calls as calls
from support.given import guard as guard
from support.given import rows as rows
from support.scripted import pydantic_model

pytestmark = pytest.mark.anyio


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
