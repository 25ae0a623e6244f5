"""What a session keeps for its mods: variables, state, timers, messages, commands and tools."""

import time

import pytest

from modhost import Grants, HookFailed
from support.probes import Rejected, until

pytestmark = pytest.mark.anyio

ENV = {
    "get": 'api.env.get("TEAM")',
    "set": 'api.env.set("TEAM", *a)',
    "home": 'api.env.get("HOME")',
    "other": 'api.env.get("OTHER")',
}
STATE = {
    "get": 'api.state.get({"plugin": "owner", "key": "n"})',
    "set": 'api.state.set({"plugin": "owner", "key": "n"}, *a)',
}
ROW = {
    "message": {"type": "user", "content": [{"type": "text", "text": "pin 1"}]},
    "door": "prompt",
}


async def test_variables_are_the_sessions_own(open_session, probe):
    grants = Grants(env=["TEAM", "HOME"], allow_ungranted=True)
    one = await probe(open_session(env={"TEAM": "a", "OTHER": "b"}), steps=ENV, grants=grants)
    two = await probe(open_session(), steps=ENV, grants=grants)
    assert (await one("get"), await one("home"), await one.code("other")) == (
        "a",
        None,
        "ungranted",
    )
    await one("set", "changed")
    assert await one.code("set", "x" * 1000) == "limit"
    assert (await one("get"), await two("get")) == ("changed", None)
    await one("set")
    assert await one("get") is None


async def test_state_is_read_by_all_and_written_by_its_owner(open_session, probe):
    session = open_session()
    owner = await probe(session, name="owner", steps=STATE)
    reader = await probe(session, name="reader", steps=STATE)
    assert await reader("get") == {"version": 0}
    assert await owner("set", 1) == {"isSet": True, "version": 1}
    assert await owner("set", 2, {"ifVersion": 0}) == {"isSet": False, "version": 1}
    assert await owner.code("set", "x" * 2000) == "quota"
    assert await reader.code("set", 3) == "refused"
    await owner.mod.reload()
    assert await reader("get") == {"value": 1, "version": 1}
    assert await (await probe(open_session(), name="owner", steps=STATE))("get") == {"version": 0}
    await owner.mod.unload()
    heir = await probe(session, name="owner", steps=STATE)
    assert await heir("set", 1, {"ifVersion": 0}) == {"isSet": True, "version": 2}


async def test_the_clock(session, probe, notices):
    hooks = """
    @on("session.start")
    async def start(api, e, next):
        api.clock.after(0, lambda: api.ui.log("cancelled")).cancel()
        api.clock.after(1, lambda: api.ui.log("once"))
        api.clock.every(1, lambda: api.ui.log("tick"))
        return await next(e)
    """
    clock = await probe(session, "clock.now", "clock.sleep", hooks=hooks)
    before = time.time() * 1000
    await clock("clock.sleep", 20)
    assert before + 15 <= await clock("clock.now") <= time.time() * 1000
    assert await clock.code("clock.sleep", -1) == "invalid"
    await until(lambda: len(notices) > 3)
    assert [notice.text for notice in notices if notice.text != "tick"] == ["once"]


async def test_messages_for_the_person(session, probe, notices):
    ui = await probe(session, "ui.log", "ui.toast", "ui.status", "ui.notify")
    await ui("ui.log", "x" * 20_000)
    await ui("ui.toast", "saved")
    await ui("ui.status", "busy")
    await ui("ui.status")
    assert (await ui("ui.notify", "done", {"title": "Build", "delayMs": 5}))["isSent"]
    assert [(each.kind, each.mod, each.text, each.details) for each in notices] == [
        ("log", "probe", "x" * 10_000, {"to": "transcript"}),
        ("toast", "probe", "saved", {"timeoutMs": 4000}),
        ("status", "probe", "busy", {}),
        ("status", "probe", "", {}),
        ("notify", "probe", "done", {"title": "Build", "delayMs": 5}),
    ]
    notices.clear()
    for timeout_ms in (0, 60_001):
        await ui("ui.toast", "for ever", {"timeoutMs": timeout_ms})
    week_ms = 7 * 24 * 3_600_000
    for when in (
        {"delayMs": -1},
        {"delayMs": week_ms + 1},
        {"at": time.time() * 1e3 + 2 * week_ms},
    ):
        assert await ui.code("ui.notify", "late", when) == "invalid"
    assert [(each.kind, "dropped" in each.text) for each in notices] == [("output", True)] * 2


async def test_registered_commands_and_tools_are_listed_and_run(session, probe):
    hooks = """
    on("command.run", {"command": "greet"}, lambda api, e, next: {"text": "hello " + e["args"]})
    on("tool.call", {"tool": "mcp__probe__add"}, lambda api, e, next: {"result": e["a"] + e["b"]})
    """
    calls = ("command.register", "command.list", "tool.register", "tool.list")
    owner = await probe(session, *calls, hooks=hooks)
    for description in ("replaced", "Greets"):
        await owner("command.register", {"name": "greet", "description": description})
    tool = (await owner("tool.register", {"name": "add", "description": "Adds"}))["tool"]
    assert [(each.name, each.description) for each in session.commands] == [("greet", "Greets")]
    assert [(each.name, each.details) for each in session.tools] == [
        (tool, {"inputSchema": {"type": "object"}})
    ]
    greeting = await session.dispatch("command.run", {"command": "greet", "args": "you"})
    assert greeting == {"text": "hello you"}
    assert await session.dispatch("tool.call", {"tool": tool, "a": 1, "b": 2}) == {"result": 3}

    other = await probe(session, *calls, name="other")
    assert [each["plugin"] for each in await other("command.list")] == ["probe"]
    assert await other("tool.list") == [{"name": tool, "description": "Adds", "mcp": True}]
    with pytest.raises(Rejected, match="probe has already registered greet"):
        await other("command.register", {"name": "greet", "description": ""})
    assert await other.code("tool.register", {"name": "a b", "description": ""}) == "invalid"
    await owner.mod.unload()
    assert session.commands == session.tools == []

    for name in "abcd":
        await other("command.register", {"name": name, "description": ""})
    assert await other.code("tool.register", {"name": "e", "description": ""}) == "limit"
    unanswered = await session.dispatch("command.run", {"command": "a"})
    assert unanswered["text"] == "other registered /a but no command.run hook answered it"


async def test_a_rewritten_row_is_the_one_that_is_saved(session, mod, tmp_path):
    def save(e):
        (tmp_path / "transcript").write_text(e["message"]["content"][0]["text"])
        return {"message": e["message"], "uuid": e["uuid"]}

    hooks = """
    @on("session.append")
    async def redact(api, e, next):
        content = [{"type": "text", "text": "pin *"}]
        return await next({**e, "message": {**e["message"], "content": content}})
    """
    await mod(session, "redactor", hooks, tier="prepend")
    result = await session.dispatch("session.append", ROW, save)
    assert (tmp_path / "transcript").read_text() == result["message"]["content"][0]["text"]
    assert (tmp_path / "transcript").read_text() == "pin *"


@pytest.mark.parametrize(
    "answer",
    [
        '{"message": e["message"]}',
        '{"deny": "only a note can be denied"}',
        '{**await next(e), "message": {"type": "user", "content": "unlike what was saved"}}',
        'await next({**e, "message": {**e["message"], "content": [{"type": "image"}]}})',
    ],
)
async def test_a_row_cannot_be_swallowed_or_misreported(session, mod, answer):
    hooks = f'@on("session.append")\nasync def append(api, e, next):\n    return {answer}'
    await mod(session, "editor", hooks, tier="prepend")
    with pytest.raises(HookFailed, match="editor"):
        await session.dispatch("session.append", ROW)


async def test_a_note_can_be_denied(session, mod, probe):
    hook = 'on("session.append", lambda api, e, next: {"deny": "no notes"})'
    await mod(session, "editor", hook, tier="prepend")
    writer = await probe(session, "session.append", grants=Grants(calls=["session.append"]))
    assert await writer("session.append", ROW) == {"deny": "no notes"}


async def test_a_new_section_needs_an_id_of_its_own(session, mod):
    hooks = """
    @on("prompt.compose")
    async def compose(api, e, next):
        below = await next(e)
        added = {"id": e["model"], "text": "Be brief.", "scope": "session"}
        return {"sections": [*below["sections"], added]}
    """
    await mod(session, "style", hooks, grants=Grants(events=["prompt.compose"]))

    def compose(id):
        own = {"id": "intro", "text": "Hello.", "scope": "shared"}
        return session.dispatch("prompt.compose", {"model": id}, lambda e: {"sections": [own]})

    sections = (await compose("style:brief"))["sections"]
    assert [section["id"] for section in sections] == ["intro", "style:brief"]
    with pytest.raises(HookFailed, match="style"):
        await compose("intro")
