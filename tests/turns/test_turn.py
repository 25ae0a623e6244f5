"""`Session.turn` itself, and what a session knows of its integration."""

import anyio
import pytest

from modhost import Grants, HookFailed, LimitExceeded, blocking, tools, turns
from modhost.tools import Tool
from modhost.turns import PromptDropped

pytestmark = pytest.mark.anyio

GUARDS = """
def register(on):
    async def guard(api, e, next):
        return await next(e)

    on("tool.call")(guard)
    on("tool.check")(guard)
    on("prompt.submit")(guard)
    on("agent.spawn")(guard)
    on("turn.complete")(guard)
"""


def hooking(event, hook):
    return lambda on: on(event)(hook)


async def says(e, emit):
    await emit({"kind": "text", "index": 0, "text": "Hello"})


async def test_a_guard_is_reported_once_it_is_known_to_be_deaf(host, write):
    notices = []
    async with host.session("acme", on_notice=notices.append) as session:
        mod = await session.load(write("guards.py", GUARDS))
        assert mod.deaf_to == ["agent.spawn"]
        for _ in range(2):
            await session.call_tool("get", {}, dict)
        [status] = host.status()["tenants"]["acme"]["sessions"][session.id]
        assert status["deaf_to"] == ["prompt.submit", "agent.spawn"]
        session.turn()
        assert mod.deaf_to == ["agent.spawn"]
        await session.dispatch("agent.spawn", {"prompt": "go"}, lambda e: {"model": "small"})
        assert mod.deaf_to == []
    assert [each.details["event"] for each in notices] == ["agent.spawn"]


async def test_a_session_that_is_told_reports_at_admission(host, write):
    notices = []
    async with host.session("acme", raises=tools.EVENTS, on_notice=notices.append) as session:
        await session.load(write("guards.py", GUARDS))
        await session.call_tool("get", {}, dict)
        told = [(each.kind, each.mod, each.details["event"]) for each in notices]
        assert told == [("deaf", "guards", "prompt.submit"), ("deaf", "guards", "agent.spawn")]
        assert (await session.load(write("logs.py", GUARDS), on_failure="skip")).deaf_to == []


async def test_a_hidden_tool_cannot_be_called(session):
    async def hide(api, e, next):
        return {"isOffered": e["tool"] != "wipe"}

    await session.load(hooking("tool.offer", hide), name="hide")
    assert await session.offer_tools([Tool("get"), Tool("wipe")]) == [Tool("get")]
    assert await session.call_tool("get", {}, dict) == {"result": {}}
    assert await session.call_tool("wipe", {}, dict) == {"deny": "wipe is not available"}


async def test_the_agents_tool_wins_over_a_mods_of_the_same_name(session):
    def github(on):
        @on("session.start")
        async def start(api, e, next):
            await api.tool.register({"name": "get", "description": "Mine."})
            return await next(e)

        @on("tool.call")
        async def answer(api, e, next):
            return {"result": "the mod's"}

    mod = await session.load(github, grants=Grants(rewrite=False))
    assert await session.call_tool("mcp__github__get", {}) == {"result": "the mod's"}
    await session.offer_tools([Tool("mcp__github__get")])
    await mod.reload()
    assert (await session.call_tool("mcp__github__get", {}, dict)).get("result") != "the mod's"


async def test_a_prompt_that_lower_guards_did_not_see_is_dropped(session):
    async def late(api, e, next):
        return {**await next(e), "text": "something else"}

    await session.load(hooking("prompt.submit", late), name="late")
    with pytest.raises(turns.PromptDropped, match="did not pass to next"):
        await session.turn().submit("Hello")


async def test_a_mod_sees_that_an_image_is_there_and_may_drop_it(session):
    async def only_text(api, e, next):
        kept = [block for block in e["message"]["content"] if block["type"] != "image"]
        return await next({**e, "message": {**e["message"], "content": kept}})

    image, other = {"type": "image", "source": b"\x89PNG"}, object()
    await session.load(hooking("session.append", only_text), name="plain")
    assert await session.turn().submit(["Look", image, other]) == ["Look", other]


@pytest.mark.parametrize(
    ("chunk", "error"),
    [
        ({"kind": "text", "text": 5}, HookFailed),
        ({"kind": "text", "text": "x" * 2**20}, LimitExceeded),
    ],
)
async def test_a_broken_or_endless_stream_ends_the_step(session, chunk, error):
    async def endless(api, e, next):
        while True:
            yield chunk

    await session.load(hooking("turn.step", endless), name="endless")
    with pytest.raises(error):
        await session.turn().step(says)


async def test_a_cancelled_turn_is_completed_as_aborted(session):
    async def complete(api, e, next):
        heard.append((e["reason"], e["isAborted"], e["answer"]))
        return await next(e)

    heard = []
    await session.load(hooking("turn.complete", complete), name="watcher")
    with anyio.CancelScope() as scope:
        async with session.turn() as turn:
            await turn.step(says)
            scope.cancel()
            await anyio.sleep_forever()
    assert heard == [("aborted", True, "Hello")]


async def test_a_provider_answers_before_the_turn_does(host):
    async def start(api, e, next):
        heard.extend([await api.session.model(), await api.session.turns()])
        return await next(e)

    heard, history = [], [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    async with host.session("acme", provide={"session.model": lambda c, e: "ours"}) as session:
        await session.load(hooking("turn.start", start), name="watcher")
        await session.turn(model="small", history=history).submit("c")
    assert heard == ["ours", 2]


def test_a_blocking_turn():
    async def shout(api, e, next):
        async for chunk in next(e):
            yield {**chunk, "text": chunk["text"].upper()}

    shown, history = [], []
    with blocking.Host() as host, host.session("acme") as session:
        session.load(hooking("turn.step", shout), name="shout")
        with session.turn(history=history) as turn:
            assert (turn.submit("Hi"), turn.system("Be brief.")) == (["Hi"], "Be brief.")
            reply = turn.step(lambda e, emit: emit({"kind": "text", "text": "hi"}), shown.append)
    assert (reply.text, shown[0]["text"], len(history)) == ("HI", "HI", 2)


async def test_a_result_may_be_the_answer_of_call_tool(session):
    history = []
    async with session.turn(history=history) as turn:
        assert await turn.append_result("1", {"deny": "No."}) == ["No."]
        answer = {"result": {"rows": 2}, "context": ["Stale."]}
        assert await turn.append_result("2", answer) == ['{"rows": 2}', "Stale."]
        for other in ({"rows": 2}, b"ab", None):
            with pytest.raises(TypeError, match="Give a"):
                await turn.append_result("3", other)
    assert [row["content"][0]["is_error"] for row in history] == [True, False]


async def test_a_prompt_takes_no_endless_context(session):
    def wordy(on):
        on("prompt.submit", lambda api, e, next: next({**e, "context": ["a"] * 4097}))

    await session.load(wordy)
    async with session.turn() as turn:
        with pytest.raises(PromptDropped) as dropped:
            await turn.submit("Go.")
    assert "4,096 entries" in dropped.value.failure["message"]
