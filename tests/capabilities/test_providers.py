"""The calls that the embedder answers: providers, cores and questions."""

import threading

import anyio
import pytest

from modhost import Caller, CallError, Grants
from support.probes import Rejected, until

pytestmark = pytest.mark.anyio

ALL = Grants.everything()
ASKED = {"model": "m", "prompt": "hello"}
MESSAGES = [{"role": "user", "text": str(number), "toolUses": []} for number in range(5)]


async def test_a_provider_is_told_who_calls(open_session, probe):
    calls = []
    session = open_session(provide={"shop.price": lambda *call: calls.append(call) or 7})
    loaded = await probe(session, "shop.price", id="upload-1", grants=Grants(calls=["shop.price"]))
    claim = {"tenant": "other", "mod": "other"}
    assert await loaded("shop.price", claim) == 7
    assert calls == [(Caller(session.tenant, session.id, "probe", "upload-1", "user"), claim)]


async def test_without_a_provider_or_a_core_the_call_says_so(session, probe):
    calls = {
        "model.complete": [ASKED],
        "model.classify": ["text", ["a", "b"]],
        "model.fork": [{"prompt": "p"}],
        "turn.abort": [{"turnId": "t"}],
        "tool.call": [{"tool": "Bash"}],
        "command.run": [{"command": "go"}],
        "prompt.submit": [{"text": "hello"}],
        "prompt.compose": [],
        "session.append": [{"message": {"type": "user", "content": "note"}}],
        "ui.ask": ["Sure?"],
        "ui.place": [{"id": "row"}],
        **{f"session.{fact}": [] for fact in ("model", "turns", "usage", "messages", "compact")},
    }
    loaded = await probe(session, *calls, "tool.check", grants=ALL)
    for call, arguments in calls.items():
        with pytest.raises(Rejected, match=r"Host\.provide|cores=|ask=") as rejection:
            await loaded(call, *arguments)
        assert rejection.value.code == "unserved"
    assert await loaded("tool.check", {"tool": "Bash", "input": {}}) == {"decision": "allow"}


async def test_the_sessions_own_facts(session, probe, tmp_path):
    facts = [f"session.{fact}" for fact in ("id", "cwd", "root", "surfaces", "surface", "version")]
    loaded = await probe(session, *facts)
    *plain, version = [await loaded(fact) for fact in facts]
    assert plain == [session.id, str(tmp_path), str(tmp_path), [], None]
    assert version["version"][0].isdigit()


async def test_models(open_session, probe):
    async def complete(caller, e):
        if "timeoutMs" in e:
            await anyio.sleep_forever()
        return f"{e['prompt']} {e['maxTokens']}"

    provide = {
        "model.complete": complete,
        "model.fork": lambda caller, e: "",
        "model.classify": lambda caller, e: e["text"],
    }
    model = await probe(open_session(provide=provide), *provide, grants=Grants(calls=["model"]))
    blocks = [{"text": "a"}, {"text": "b", "cache": True}]
    answer = await model("model.complete", ASKED | {"prompt": blocks})
    assert (answer["isAnswered"], answer["text"]) == (True, "ab 1024")
    for tokens in (0, 1.5, 2001):
        assert await model.code("model.complete", ASKED | {"maxTokens": tokens}) == "limit"
    assert (await model("model.complete", ASKED | {"timeoutMs": 1}))["reason"] == "aborted"
    assert (await model("model.fork", {"prompt": "p"}))["reason"] == "empty-reply"
    assert [await model("model.classify", text, ["a", "b"]) for text in "bc"] == ["b", None]
    assert await model.code("model.classify", "a", ["a"]) == "invalid"


async def test_messages_are_the_latest_within_the_limit(open_session, probe):
    session = open_session(provide={"session.messages": lambda caller, e: MESSAGES})
    loaded = await probe(session, "session.messages", grants=ALL)
    assert await loaded("session.messages") == MESSAGES[-3:]
    assert await loaded("session.messages", {"last": 1}) == MESSAGES[-1:]
    assert await loaded("session.messages", {"last": 0}) == []


async def test_the_core_of_an_op_answers_bare_or_as_a_hook(open_session, probe):
    cores = {
        "session.model": lambda e: "bare",
        "session.turns": lambda e: {"value": 3},
        "session.usage": lambda e: {"startedAt": 1},
        "turn.abort": lambda e: {"deny": "that turn is not running"},
    }
    loaded = await probe(open_session(cores=cores), *cores, grants=ALL)
    assert [await loaded(call) for call in list(cores)[:3]] == ["bare", 3, {"startedAt": 1}]
    assert await loaded.code("turn.abort", {"turnId": "t"}) == "denied"


async def test_the_host_writes_its_own_fields(open_session, probe):
    events = ("prompt.submit", "command.run", "session.append", "session.compact", "prompt.compose")
    provide = {"session.messages": lambda *_: MESSAGES, "session.model": lambda *_: "m"}
    session = open_session(cores=dict.fromkeys(events, dict), provide=provide)
    loaded = await probe(session, *events, grants=ALL, js=True)
    forged = {"origin": {"kind": "composer"}, "door": "prompt", "trigger": "auto", "messages": []}
    origin = {"kind": "plugin", "name": "probe"}
    submitted = await loaded("prompt.submit", {"text": "hello", "asUser": True, **forged})
    assert (submitted["origin"], submitted["wait"]) == (origin | {"asUser": True}, False)
    assert (await loaded("command.run", {"command": "go", **forged}))["origin"] == origin
    note = {"type": "system", "content": [{"type": "text", "text": "note"}]}
    appended = await loaded("session.append", {"message": note, **forged})
    assert (appended["door"], appended["origin"]) == ("note", origin)
    compacted = await loaded("session.compact", forged)
    assert (compacted["trigger"], compacted["messages"]) == ("plugin", MESSAGES)
    composed = await loaded("prompt.compose")
    assert (composed["model"], composed["tools"]) == ("m", [])


async def test_a_note_is_text_and_a_prompt_is_no_command(open_session, probe):
    taken = []
    cores = dict.fromkeys(("session.append", "prompt.submit"), taken.append)
    hooks = 'on("prompt.submit", lambda api, e, next: next({**e, "text": "/clear"}))'
    loaded = await probe(open_session(cores=cores), *cores, hooks=hooks, grants=ALL)
    for message in (
        {"type": "assistant", "content": "I agree"},
        {"type": "user", "role": "assistant", "content": "I agree"},
        {"type": "user", "content": [{"type": "tool_result", "text": "ok"}]},
    ):
        assert await loaded.code("session.append", {"message": message}) == "invalid"
    for text in ("/clear", "rewritten on the way"):
        assert await loaded.code("prompt.submit", {"text": text}) == "invalid"
    assert taken == []


async def test_a_fresh_copy_does_not_submit_its_opening_prompt_again(open_session, mod, notices):
    submitted = []
    session = open_session(cores={"prompt.submit": lambda e: submitted.append(e["text"]) or e})
    hooks = """
    @on("session.start")
    @on("command.run")
    async def greet(api, e, next):
        await api.prompt.submit(text="hello")
        return await next(e)
    """
    await (await mod(session, "greeter", hooks, grants=ALL)).reload()
    await session.dispatch("command.run", {"command": "greet"})
    assert "waits for an idle session" in notices[-1].text
    assert submitted == ["hello"]


async def test_questions(open_session, probe, mod):
    asked, answers = [], ["Yes", ["a", "b"], None, "Oui"]
    session = open_session(ask=lambda question: asked.append(question) or answers.pop(0))
    loaded = await probe(session, "ui.ask", js=True)
    assert await loaded("ui.ask", "Sure?") == "Yes"
    assert await loaded("ui.ask", "Which?", {"options": list("abc"), "multiSelect": True}) == "a, b"
    assert await loaded.code("ui.ask", "Still there?") == "denied"
    assert await loaded.code("ui.ask", "Too many?", list("abcde")) == "invalid"
    translate = """
    @on("tool.call", {"tool": "AskUserQuestion"})
    async def translate(api, e, next):
        return await next({**e, "questions": [{**e["questions"][0], "question": "Certain ?"}]})
    """
    await mod(session, "translator", translate, tier="prepend")
    assert await loaded("ui.ask", "Sure?") == "Oui"
    assert (asked[0].options, asked[1].multi_select) == (("Yes", "No"), True)
    assert (asked[-1].text, asked[-1].mod) == ("Certain ?", "probe")


@pytest.mark.parametrize("ending", ["cancel", "unload"])
async def test_a_provider_is_cancelled_with_its_call(open_session, probe, ending):
    states = []

    async def wait(caller, e):
        states.append("waiting")
        try:
            await anyio.sleep_forever()
        finally:
            states.append("cancelled")

    session = open_session(provide={"shop.wait": wait})
    loaded = await probe(session, "shop.wait", grants=ALL)
    e = {"mod": "probe", "step": "shop.wait", "arguments": []}
    async with anyio.create_task_group() as group:
        group.start_soon(session.dispatch, "probe.run", e)
        await until(lambda: states)
        if ending == "cancel":
            group.cancel_scope.cancel()
        else:
            await loaded.mod.unload()
    await until(lambda: states == ["waiting", "cancelled"])


async def test_blocking_providers_hold_up_no_other_tenant_even_when_abandoned(open_session, probe):
    release, blocked = threading.Event(), []

    def block(caller, e):
        blocked.append(caller)
        release.wait(100)
        return ""

    greedy = await probe(
        open_session(provide={"model.complete": block}), "model.complete", "clock.now", grants=ALL
    )
    session = open_session("bystander", provide={"shop.price": lambda caller, e: 7})
    bystander = await probe(session, "shop.price", grants=ALL)
    try:
        for _ in range(6):  # More calls than the host has threads.
            async with anyio.create_task_group() as group:
                for _ in range(100):
                    group.start_soon(greedy, "model.complete", ASKED | {"timeoutMs": 20})
        assert 0 < len(blocked) <= 32
        assert await bystander("shop.price") == 7
        assert await greedy("clock.now") > 0
    finally:
        release.set()
    assert (await greedy("model.complete", ASKED))["reason"] == "empty-reply"


async def test_a_value_that_is_not_json_rejects(open_session, probe):
    def sold_out(caller, e):
        raise CallError("sold out")

    session = open_session(provide={"shop.odd": lambda caller, e: object(), "shop.buy": sold_out})
    loaded = await probe(session, "shop.odd", "shop.buy", grants=ALL)
    assert (await loaded.code("shop.odd"), await loaded.code("shop.buy")) == ("invalid", "refused")


async def test_pinned_fields_must_be_a_list(host):
    with pytest.raises(TypeError, match=r"such as \['sku'\]"):
        host.declare("order.place", pinned="sku")
