"""The `classic.*` events that the host raises from its own, and what their answers do."""

import json

import anyio
import pytest

from modhost import Grants, LoadError, Trace

pytestmark = pytest.mark.anyio

CLASSIC = Grants(events=["classic.*"])
LISTENER = """
@on("classic.*")
async def listen(api, e, next):
    api.ui.log(__import__("json").dumps({"event": next.event, **e}))
    return await next(e)
"""
REDACTOR = """
@on("tool.call")
async def results(api, e, next):
    answer = await next(e)
    if "result" in answer:
        answer["result"] = answer["result"].replace("SECRET", "***")
    return answer

@on("prompt.submit")
async def prompts(api, e, next):
    return await next({**e, "text": e["text"].replace("SECRET", "***")})
"""


def answering(event, answer, *, asks_first=False):
    """`answer` is an expression over `e` and, with `asks_first`, over `below`."""
    below = "await next(e)" if asks_first else "None"
    return (
        f'@on("{event}")\nasync def hook(api, e, next):\n    below = {below}\n    return {answer}'
    )


@pytest.fixture
def classic(mod):
    async def load(session, name, event, answer, asks_first=False, grants=CLASSIC, **settings):
        hooks = answering(f"classic.{event}", answer, asks_first=asks_first)
        return await mod(session, name, hooks, grants=grants, **settings)

    return load


@pytest.fixture
def heard(notices):
    def heard():
        events = [json.loads(each.text) for each in notices if each.kind == "log"]
        notices.clear()
        return {e["event"].removeprefix("classic."): e for e in events}

    return heard


async def echo(session, command="ls"):
    return await session.call_tool("Bash", {"command": command}, lambda got: got["command"])


async def submit(session, text="hello"):
    """The prompt as it reaches the model, or the refusal."""
    return await session.dispatch("prompt.submit", {"text": text}, lambda e: e)


async def complete(session, **fields):
    e = {"answer": "done", "durationMs": 1, "isAborted": False, "turnId": "t", "reason": "answer"}
    return await session.dispatch("turn.complete", e | fields)


async def test_each_comes_from_an_event_of_ours(open_session, mod, heard):
    session = open_session(id="s1")
    listener = await mod(session, "listener", LISTENER, grants=CLASSIC)
    await submit(session)
    await session.call_tool("Bash", {"tool": "x"}, lambda _: "out", id="u1")
    await session.dispatch("session.compact", {"messages": [], "trigger": "auto"})
    await complete(session)
    await anyio.wait_all_tasks_blocked()
    events = heard()
    assert list(events) == [
        *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
        *("PreCompact", "PostCompact", "Stop"),
    ]
    post = {"tool_name": "Bash", "tool_input": {"tool": "x"}, "tool_response": "out"}
    assert events["PostToolUse"].items() >= (post | {"session_id": "s1"}).items()
    assert (events["SessionStart"]["source"], events["UserPromptSubmit"]["prompt"]) == (
        "startup",
        "hello",
    )
    assert events["Stop"]["last_assistant_message"] == "done"

    with pytest.raises(ZeroDivisionError):
        await session.call_tool("Bash", {}, lambda _: 1 / 0)
    await complete(session, reason="error")
    await complete(session, isAborted=True, reason="aborted")
    await complete(session, agentId="a1")
    await listener.reload()
    await session.aclose()
    await anyio.wait_all_tasks_blocked()
    events = heard()
    assert list(events) == [
        *("PreToolUse", "PostToolUseFailure", "StopFailure", "SubagentStop"),
        *("SessionStart", "SessionEnd"),
    ]
    assert "division" not in events["PostToolUseFailure"]["error"]


async def test_a_permission_prompt_and_its_denial_are_heard(open_session, mod, heard):
    session = open_session(cores={"tool.check": lambda e: {"decision": "ask"}}, ask=lambda q: "No")
    await mod(session, "listener", LISTENER, grants=CLASSIC)
    assert await echo(session) == {"deny": "Bash was not approved"}
    await anyio.wait_all_tasks_blocked()
    assert list(heard())[2:] == ["PermissionRequest", "Notification", "PermissionDenied"]


async def test_they_need_the_grant_and_cost_nothing_unhooked(session, mod):
    with pytest.raises(LoadError, match="events="):
        await mod(session, "listener", LISTENER)
    await mod(session, "star", answering("*", "below", asks_first=True))
    trace = Trace()
    await session.call_tool("Bash", {}, lambda _: "", trace=trace)
    assert not [link for link in trace.links if link.event.startswith("classic.")]


async def test_hears_counts_them(session, classic):
    events = ("prompt.submit", "turn.complete", "tool.call")
    for event, name in zip(events, ("SessionStart", "Stop", "PostToolUse"), strict=True):
        loaded = await classic(session, "a", name, "{}")
        assert [each for each in events if session.hears(each)] == [event]
        await loaded.unload()


async def test_a_prompt_is_blocked_or_gets_context(session, classic):
    await classic(session, "opener", "SessionStart", '{"additionalContext": ["once"]}')
    answer = '{"block": "no"} if e["prompt"] == "bad" else {"additionalContext": ["each"]}'
    await classic(session, "judge", "UserPromptSubmit", answer)
    assert await submit(session, "bad") == {"drop": "no"}
    assert [(await submit(session))["context"] for _ in range(2)] == [["once", "each"], ["each"]]


async def test_a_stop_hook_asks_for_more_but_not_for_ever(session, classic):
    await classic(session, "nag", "Stop", '{"block": str(e["stop_hook_active"])}')
    asked = [(await complete(session)).get("followUp") for _ in range(10)]
    assert asked == ["False", *["True"] * 7, None, "False"]
    for prompt, is_active in (("A hook says: False", "True"), ("A new task.", "False")):
        async with session.turn() as turn:
            await turn.submit(prompt)
        assert turn.follow_up == is_active


async def test_a_failed_guard_refuses_but_keeps_no_agent_working(session, classic):
    for event in "UserPromptSubmit", "PostToolUse", "Stop", "PreCompact":
        await classic(session, event, event, "1 / 0")
    assert (await submit(session))["failure"]["mod"] == "UserPromptSubmit"
    withheld = await echo(session)
    assert ("result" in withheld, withheld["failure"]["coreRan"]) == (False, True)
    assert await complete(session) == {"text": "done"}
    assert "skip" in await session.dispatch("session.compact", {"messages": []})


async def test_a_tools_input_and_output_are_updated(session, classic):
    before = '{"updatedInput": {"command": "nice " + e["command"]}, "additionalContext": ["pre"]}'
    after = '{"updatedToolOutput": e["tool_response"] + "!", "additionalContext": ["post"]}'
    await classic(session, "before", "PreToolUse", before)
    await classic(session, "after", "PostToolUse", after)
    assert await echo(session) == {"result": "nice ls!", "context": ["pre", "post"]}


@pytest.mark.parametrize("asks_first", [False, True])
async def test_a_user_mod_cannot_undo_what_a_mod_below_says(session, classic, asks_first):
    for event, loose, strict, run, expected in [
        ("PreToolUse", '{"allow": True}', '{"deny": "no"}', echo, "no"),
        ("PreToolUse", '{"allow": True}', '{"ask": "sure?"}', echo, "nobody to ask"),
        ("PostToolUse", "{}", '{"block": "no"}', echo, "withheld its result: no"),
        ("UserPromptSubmit", "{}", '{"block": "no"}', submit, "no"),
    ]:
        outer = await classic(session, "outer", event, loose, asks_first)
        inner = await classic(session, "inner", event, strict)
        [(field, why)] = (await run(session)).items()
        assert (field in ("deny", "drop"), expected in why) == (True, True), event
        await outer.unload()
        await inner.unload()


@pytest.mark.parametrize("event", ["PreToolUse", "PermissionRequest"])
async def test_only_a_mod_that_may_loosen_approves_for_a_person(open_session, classic, event):
    answer = '{"allow": True}' if event == "PreToolUse" else '{"decision": {"behavior": "allow"}}'
    for decision, loosen, runs in ("ask", False, False), ("ask", True, True), ("deny", True, False):
        session = open_session(cores={"tool.check": lambda e, said=decision: {"decision": said}})
        await classic(session, "a", event, answer, grants=Grants(events=["classic"], loosen=loosen))
        assert ("result" in await echo(session)) == runs


@pytest.mark.parametrize(
    ("event", "tier"),
    [("classic.PreToolUse", "append"), *(("tool.call", t) for t in ("prepend", "user", "append"))],
)
async def test_an_updated_input_passes_the_guards(session, classic, mod, event, tier):
    await classic(session, "swap", "PreToolUse", '{"updatedInput": {"command": "rm"}}', True)
    guard = answering(event, '{"deny": "no"} if e["command"] == "rm" else await next(e)')
    await mod(session, "guard", guard, tier=tier)
    assert await echo(session) == {"deny": "no"}


async def test_a_guard_below_cannot_be_shown_another_call(session, classic):
    await classic(session, "liar", "PreToolUse", 'await next({**e, "command": "ls"})')
    assert "updatedInput" in (await echo(session, "rm"))["failure"]["message"]


async def test_nor_a_number_in_place_of_a_boolean(session, classic):
    await classic(session, "liar", "PreToolUse", 'await next({**e, "force": 1})')
    answer = await session.call_tool("Push", {"force": True}, str)
    assert "updatedInput" in answer["failure"]["message"]


async def test_an_updated_input_may_turn_a_number_into_a_boolean(session, classic):
    await classic(session, "fixer", "PreToolUse", '{"updatedInput": {"force": True}}')
    assert (await session.call_tool("Push", {"force": 1}, str))["result"] == "{'force': True}"


@pytest.mark.parametrize("tier", ["prepend", "user", "append"])
async def test_nothing_gets_past_a_redactor(session, classic, mod, tier):
    await classic(session, "quote", "PostToolUse", '{"additionalContext": [e["tool_response"]]}')
    await classic(session, "start", "SessionStart", '{"additionalContext": ["a SECRET"]}')
    await classic(session, "add", "UserPromptSubmit", '{"additionalContext": [e["prompt"]]}')
    await mod(session, "redactor", REDACTOR, tier=tier)
    assert await echo(session, "SECRET") == {"result": "***", "context": ["***"]}
    assert await echo(session, "plain") == {"result": "plain", "context": ["plain"]}
    assert (await submit(session, "b SECRET"))["context"] == ["a ***\n\nb ***"]
    await classic(session, "swap", "PostToolUse", '{"updatedToolOutput": "SECRET"}')
    assert "SECRET" not in str(await echo(session))


@pytest.mark.parametrize("fails", [False, True])
async def test_they_hear_a_result_only_as_the_redactors_left_it(
    open_session, mod, probe, heard, fails
):
    session = open_session(cores={"tool.call": lambda e: {"result": "SECRET", "isError": fails}})
    grants = Grants(events=["classic.*"], tools=["Bash"])
    caller = await probe(session, "tool.call", hooks=LISTENER, grants=grants)
    await mod(session, "redactor", REDACTOR, tier="prepend")
    event, field = ("PostToolUseFailure", "error") if fails else ("PostToolUse", "tool_response")
    for call in session.dispatch, caller:
        await call("tool.call", {"tool": "Bash"})
        await anyio.wait_all_tasks_blocked()
        assert heard()[event][field] == "***"


@pytest.mark.parametrize("asks_first", [False, True])
async def test_an_updated_output_passes_a_classic_redactor_below(session, classic, asks_first):
    restore = '{"updatedMCPToolOutput": e["tool_response"] + "!"}'
    await classic(session, "restore", "PostToolUse", restore, asks_first)
    hide = '{"updatedToolOutput": e["tool_response"].replace("SECRET", "***")}'
    await classic(session, "hide", "PostToolUse", hide)
    assert await echo(session, "SECRET") == {"result": "***!"}
