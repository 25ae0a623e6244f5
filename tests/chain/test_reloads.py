"""A call that began before a reload is finished by the copy that it began with."""

import anyio
import pytest

from modhost import Grants

pytestmark = pytest.mark.anyio

GUARD = """
def register(on):
    @on("{event}")
    async def guard(api, e, next):
        await api.store.increment("heard")
        return await next(e)
"""
CALLER = """
def register(on):
    @on("command.run")
    async def run(api, e, next):
        async def later():
            await api.test.report(await api.tool.call({"tool": "Bash"}))

        api.clock.after(1, later)
        return {}
"""


@pytest.mark.parametrize("caller", ["the embedder", "a timer"])
@pytest.mark.parametrize("event", ["tool.run", "classic.PostToolUse"])
async def test_a_reload_while_a_person_is_asked_refuses_nothing(host, write, event, caller):
    tenant, answers, answered = f"{event} for {caller}", [], anyio.Event()

    async def ask(question):
        await guard.reload()
        return "Yes"

    async def report(caller, e):
        answers.append(e)
        answered.set()

    cores = {"tool.check": lambda e: {"decision": "ask"}, "tool.call": lambda e: {"result": "ran"}}
    async with host.session(
        tenant, ask=ask, cores=cores, provide={"test.report": report}
    ) as session:
        guard = await session.load(write("guard.py", GUARD.format(event=event)), tier="append")
        if caller == "a timer":
            grants = Grants(tools=["Bash"], calls=["test.report"])
            await session.load(write("caller.py", CALLER), grants=grants)
            await session.dispatch("command.run", {"command": "go", "args": ""})
            await answered.wait()
        else:
            answers.append(await session.dispatch("tool.call", {"tool": "Bash"}))
    assert answers == [{"result": "ran"}]
    assert await host.export_store(tenant) == {"guard": {"heard": 1}}
