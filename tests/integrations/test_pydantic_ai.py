import datetime
from dataclasses import dataclass
from typing import Annotated

import pydantic
import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    ToolReturn,
    UnexpectedModelBehavior,
)
from pydantic_ai.capabilities import Hooks
from pydantic_ai.exceptions import SkipToolExecution, UserError
from pydantic_ai.messages import CustomEvent

from modhost.integrations.pydantic_ai import ModCapability
from support.scripted import pydantic_model
from support.tool_mods import SECRET

pytestmark = pytest.mark.anyio

IMAGE = BinaryContent(b"\x89PNG", media_type="image/png")


class Payment(pydantic.BaseModel):
    amount: int
    on: datetime.date
    account: int


class Bench:
    def __init__(self, sessions):
        self.sessions = sessions
        self.ran = []
        self.offered = []

    async def call(self, name, arguments, tenant="acme", tools=None):
        def shell(command: str, tool: str = "") -> str:
            self.ran.append(command + tool)
            return f"ran {command}"

        agent = Agent(
            pydantic_model(name, arguments, self.offered),
            tools=tools or [shell],
            output_type=[str, DeferredToolRequests],
            capabilities=[ModCapability(lambda ctx: self.sessions[ctx.deps])],
        )
        self.result = await agent.run("go", deps=tenant)
        return self.result.all_messages()[-2].parts[0]


@pytest.fixture
def bench(sessions):
    return Bench(sessions)


async def test_deny_applies_to_its_own_tenant_whatever_the_arguments_are_called(bench):
    arguments = {"command": "push --force", "tool": "!"}
    part = await bench.call("shell", arguments)
    assert (part.content, part.outcome, bench.ran) == ("No force.", "failed", [])
    await bench.call("shell", arguments, "plain")
    assert bench.ran == ["push --force!"]


async def test_rewrite_answer_and_context(bench):
    assert (await bench.call("shell", {"command": "rm x", "tool": "!"})).content == "ran trash x"
    assert bench.ran == ["trash x!"]
    assert (await bench.call("shell", {"command": "cached"})).content == "from the cache"
    await bench.call("shell", {"command": "noted"})
    assert b"Mind the gap." in bench.result.all_messages_json()


@pytest.mark.parametrize("one_model", [False, True])
async def test_a_guard_sees_validated_arguments_and_its_rewrite_is_validated(bench, one_model):
    if one_model:

        def pay(payment: Payment):
            bench.ran.append(tuple(dict(payment).values()))
    else:

        def pay(amount: int, on: datetime.date, account: int):
            bench.ran.append((amount, on, account))

    await bench.call("pay", {"amount": "500", "on": "2030-01-02", "account": 2**63}, tools=[pay])
    assert bench.ran == [(100, datetime.date(2030, 1, 2), 2**63)]


async def test_an_untouched_model_stays_a_model(bench):
    payment = Payment(amount=1, on="2030-01-02", account=2**63)

    def get():
        return payment

    assert (await bench.call("get", {}, tools=[get])).content == payment


async def test_redaction_reaches_every_part_of_a_tool_return(bench):
    def get():
        return ToolReturn({"key": SECRET}, content=[SECRET, IMAGE], metadata={"raw": SECRET})

    part = await bench.call("get", {}, tools=[get])
    assert (part.content, part.metadata) == ({"key": "[hidden]"}, {"raw": "[hidden]"})
    transcript = bench.result.all_messages_json()
    assert SECRET.encode() not in transcript and b'"kind":"binary"' in transcript


@pytest.mark.parametrize(("said", "read"), [("again", "again"), (SECRET, "[hidden]")])
async def test_model_retry_reaches_the_model_redacted(bench, said, read):
    def get():
        raise ModelRetry(said)

    part = await bench.call("get", {}, tools=[get])
    expected = await bench.call("get", {}, "plain", tools=[get])
    assert (part.content, type(part), part.outcome) == (read, type(expected), expected.outcome)


async def test_a_validation_error_inside_a_tool_reaches_the_model_redacted(bench):
    def get():
        return Payment(amount=SECRET)

    assert "[hidden]" in (await bench.call("get", {}, tools=[get])).content
    assert SECRET.encode() not in bench.result.all_messages_json()


async def test_a_guard_sees_aliased_and_secret_arguments_as_the_tool_does(bench):
    def shell(command: pydantic.SecretStr):
        bench.ran.append(command.get_secret_value())

    def pay(size: Annotated[int, pydantic.Field(alias="amount")]):
        bench.ran.append(size)

    await bench.call("shell", {"command": "push --force"}, tools=[shell])
    await bench.call("shell", {"command": "rm x"}, tools=[shell])
    await bench.call("pay", {"amount": "500"}, tools=[pay])
    assert bench.ran == ["trash x", 100]


async def test_the_retry_budget_still_ends_a_run(sessions):
    def get():
        raise ModelRetry(SECRET)

    agent = Agent("test", tools=[get], capabilities=[ModCapability(sessions["acme"])])
    with pytest.raises(UnexpectedModelBehavior):
        await agent.run("go")


@pytest.mark.parametrize("error", [ConnectionError(), ModelRetry("again")])
async def test_retry(bench, error):
    def flaky():
        bench.ran.append("flaky")
        if len(bench.ran) == 1:
            raise error
        return "up"

    assert (await bench.call("flaky", {}, tools=[flaky])).content == "up"


async def test_a_tools_exception_reaches_the_caller(bench):
    def broken():
        raise ZeroDivisionError(SECRET)

    with pytest.raises(ZeroDivisionError, match=SECRET):  # No model reads it, so no mod does.
        await bench.call("broken", {}, tools=[broken])


async def test_a_request_for_approval_cannot_be_caught_by_a_hook(bench):
    def pause(ctx: RunContext):
        bench.ran.append("pause")
        raise ApprovalRequired

    await bench.call("pause", {}, tools=[pause])
    assert [call.tool_name for call in bench.result.output.approvals] == bench.ran == ["pause"]


async def test_a_mods_tool_is_offered_to_its_tenant_and_runs(bench):
    assert (await bench.call("mcp__policy__greet", {"name": "Ada"})).content == "Hello, Ada"
    assert bench.offered == ["shell", "mcp__policy__greet"]
    await bench.call("shell", {"command": "ls"}, "plain")
    assert bench.offered == ["shell"]


async def beside(session, command, before, mods_last=True):
    """Calls `shell` beside a capability whose `before_tool_execute` is `before`."""
    ran = []

    def shell(command: str) -> str:
        ran.append(command)
        return f"ran {command}"

    async def hook(ctx, *, call, tool_def, args):
        return before(args)

    both = [Hooks(before_tool_execute=hook), ModCapability(session)]
    model = pydantic_model("shell", {"command": command})
    agent = Agent(model, tools=[shell], capabilities=both if mods_last else both[::-1])
    return (await agent.run("go")).all_messages()[-2].parts[0].content, ran


async def test_a_guard_sees_what_another_capability_made_of_the_arguments(sessions):
    seen = []

    def appending(text):
        return lambda args: seen.append(text) or {"command": args["command"] + text}

    def in_place(args):
        args["command"] += " --force"
        return args

    def skip(args):
        raise SkipToolExecution(SECRET)

    acme = sessions["acme"]
    assert await beside(acme, "push", appending(" --force")) == ("No force.", [])
    assert await beside(acme, "push", in_place) == ("No force.", [])
    assert await beside(acme, "rm", appending(" x")) == ("ran trash x", ["trash x"])
    assert seen == [" --force", " x"]
    assert await beside(acme, "ls", skip) == ("[hidden]", [])
    assert await beside(acme, "ls", dict, mods_last=False) == ("ran ls", ["ls"])
    with pytest.raises(UserError, match="list ModCapability last"):
        await beside(acme, "push", in_place, mods_last=False)


async def test_a_mod_retries_beside_a_capability_that_changes_the_arguments(sessions):
    ran = []

    def flaky(n: int) -> str:
        ran.append(n)
        if len(ran) == 1:
            raise ConnectionError
        return "up"

    async def double(ctx, *, call, tool_def, args):
        return {"n": args["n"] * 2}

    capabilities = [Hooks(before_tool_execute=double), ModCapability(sessions["acme"])]
    model = pydantic_model("flaky", {"n": 1})
    await Agent(model, tools=[flaky], capabilities=capabilities).run("go")
    assert ran == [2, 2]


@dataclass(kw_only=True)
class Said(CustomEvent):
    text: str


@pytest.mark.parametrize(("tenant", "shown"), [("acme", False), ("plain", True)])
async def test_what_a_tool_emits_is_withheld_only_while_a_mod_hooks_tools(sessions, tenant, shown):
    async def tell(ctx: RunContext) -> str:
        await ctx.emit(Said(text=SECRET))
        return "fine"

    async def follow(ctx, stream):
        events.extend([event async for event in stream])

    events, mods = [], ModCapability(sessions[tenant])
    agent = Agent(pydantic_model("tell", {}), tools=[tell], capabilities=[mods])
    await agent.run("go", event_stream_handler=follow)
    assert [each.text for each in events if isinstance(each, Said)] == [SECRET] * shown
