"""One scripted conversation, through every framework and an own loop, with the same mods."""

import json

import pytest

from modhost import Grants, HookFailed
from modhost.turns import PromptDropped
from support.frameworks import AGENTS
from support.model_server import ANSWER, SECRET
from support.samples import REDACTOR

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:`astream_events")]

HOUSE_RULES = """
def register(on):
    @on("session.start")
    async def start(api, e, next):
        await api.tool.register({"name": "greet", "description": "Greets."})
        return await next(e)

    @on("prompt.submit")
    async def submit(api, e, next):
        if "card" in e["text"]:
            return {"drop": "No cards."}
        return await next({**e, "context": ["It is Monday."]})

    @on("prompt.section")
    async def section(api, e, next):
        return {"text": e["text"].replace("brief", "kind")}

    @on("prompt.compose")
    async def compose(api, e, next):
        mine = {"id": "rules:tools", "text": "Use " + " or ".join(e["tools"]), "scope": "session"}
        return {"sections": [*(await next(e))["sections"], mine]}

    @on("prompt.context")
    async def context(api, e, next):
        return {"blocks": [{"name": "place", "text": "You are in Oslo."}]}

    @on("tool.offer", {"tool": "wipe"})
    async def hide(api, e, next):
        return {"isOffered": False}

    @on("tool.describe", {"tool": "lookup"})
    async def describe(api, e, next):
        return {"description": e["description"] + " Slow."}

    @on("session.append")
    async def append(api, e, next):
        def edited(block):
            if block["type"] == "tool_result":
                return {**block, "content": [edited(each) for each in block["content"]]}
            if block["type"] != "text":
                return block
            return {**block, "text": block["text"].replace("ada", "Ada").replace("Looking", "Wait")}

        content = [edited(block) for block in e["message"]["content"]]
        return await next({**e, "message": {**e["message"], "content": content}})
"""


@pytest.fixture(params=AGENTS)
def run(request, session, model):
    return lambda prompt: AGENTS[request.param](session, model.url, prompt)


async def watched(session):
    """What an innermost mod hears, and what it is told of the session as the turn ends."""
    heard = []

    def register(on):
        @on("prompt.submit")
        async def submit(api, e, next):
            heard.append(("prompt.submit", e["origin"]["kind"]))
            return await next(e)

        @on("turn.start")
        async def start(api, e, next):
            heard.append(("turn.start", e["text"]))
            return await next(e)

        @on("turn.complete")
        async def complete(api, e, next):
            used = e.get("usage", {})
            heard.append((e["reason"], e["answer"], used.get("input_tokens"), used.get("model")))
            facts = api.session.model(), api.session.turns(), api.session.usage()
            model, turns, usage = [await fact for fact in facts]
            rows = [(row["role"], row["text"]) for row in await api.session.messages()]
            heard.append((model, turns, usage["context"].get("tokens"), rows))
            return await next(e)

    await session.load(register, name="watcher", tier="append")
    return heard


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n\n".join(part["text"] for part in content)


async def test_the_same_mods_give_the_same_outcome(session, run, model, write):
    grants = Grants(events=["prompt.*", "session.append"])
    await session.load(write("rules.py", HOUSE_RULES), grants=grants)
    await session.load(REDACTOR)
    heard = await watched(session)
    ran = await run(f"Is {SECRET} for ada?")

    answer = ANSWER.replace(SECRET, "[redacted]")
    prompt = "Is [redacted] for Ada?\n\nIt is Monday."
    first, second = model.requests
    assert [(each["role"], text_of(each)) for each in second["messages"]] == [
        ("system", "Be kind.\n\nUse lookup or mcp__rules__greet\n\nYou are in Oslo."),
        ("user", prompt),
        ("assistant", "Wait."),
        ("tool", "Ada has [redacted]"),
    ]
    assert {t["function"]["name"]: t["function"]["description"] for t in first["tools"]} == {
        "lookup": "Find a user. Slow.",
        "mcp__rules__greet": "Greets.",
    }
    assert ran.answer == answer
    if ran.pieces is not None:
        assert "".join(ran.pieces) == "Looking." + answer
        assert len([piece for piece in ran.pieces if piece]) > 3
    *events, (name, turns, tokens, rows) = heard
    assert events == [
        ("prompt.submit", "composer"),
        ("turn.start", "Is [redacted] for ada?"),
        ("answer", answer, 60, "small"),
    ]
    assert (name, turns, tokens) == ("small", 1, 37)
    assert [(role, text.split()) for role, text in rows] == [
        ("user", prompt.split()),
        ("assistant", ["Wait."]),
        ("user", []),
        ("assistant", answer.split()),
    ]
    for piece in (SECRET[:9], SECRET[-9:], SECRET[11:17]):
        assert piece not in json.dumps(model.requests) + repr(ran)

    model.requests.clear()
    with pytest.raises(PromptDropped, match="No cards"):
        await run("My card is 4000")
    assert model.requests == []


async def test_with_no_hook_on_the_reply_the_turn_is_still_counted(session, run):
    heard = await watched(session)
    assert (await run("Hello")).answer == ANSWER
    assert (heard[2], heard[3][:3]) == (("answer", ANSWER, 60, "small"), ("small", 1, 37))


async def test_a_mod_answers_in_the_models_place(session, run, model):
    def register(on):
        @on("turn.step")
        async def cached(api, e, next):
            yield {"kind": "text", "index": 0, "text": "From the cache."}
            next.finish({"answer": "From the cache."})

    await session.load(register, name="cache")
    assert ((await run("Hello")).answer, model.requests) == ("From the cache.", [])


async def test_a_text_that_a_mod_adds_joins_the_answer(session, run):
    def register(on):
        @on("turn.step")
        async def footer(api, e, next):
            async for chunk in next(e):
                if chunk["kind"] == "stop":
                    yield {"kind": "text", "index": 9, "text": " No warranty."}
                yield chunk

    await session.load(register, name="footer")
    answer = (await run("Hello")).answer
    assert answer.startswith(ANSWER) and answer.endswith(" No warranty.")


async def test_dropping_its_chunk_cancels_a_call(session, run, model):
    def register(on):
        @on("turn.step")
        async def no_tools(api, e, next):
            async for chunk in next(e):
                if chunk["kind"] != "tool":
                    yield chunk

    await session.load(register, name="no-tools")
    assert ((await run("Hello")).answer, len(model.requests)) == ("Looking.", 1)


async def test_a_mod_cuts_a_reply_short(session, run):
    def register(on):
        @on("turn.step")
        async def first_words(api, e, next):
            async for chunk in next(e):
                if chunk["kind"] == "text":
                    yield {**chunk, "text": chunk["text"][:4]}
                    break
            next.finish({"answer": "Look"})

    await session.load(register, name="short")
    assert (await run("Hello")).answer == "Look"


async def test_a_guard_that_fails_on_the_reply_ends_the_turn(session, run):
    def register(on):
        @on("turn.step")
        async def broken(api, e, next):
            async for chunk in next(e):
                yield {**chunk, "text": chunk["missing"]}

    await session.load(register, name="broken")
    heard = await watched(session)
    with pytest.raises(HookFailed, match="broken"):
        await run("Hello")
    assert heard[2][:2] == ("error", "")


@pytest.mark.parametrize("event", ["session.append", "prompt.compose"])
async def test_a_guard_that_fails_before_the_request_ends_the_turn(session, run, model, event):
    def register(on):
        @on(event)
        async def broken(api, e, next):
            raise ValueError

    await session.load(register, name="broken")
    heard = await watched(session)
    with pytest.raises(HookFailed, match="broken"):
        await run("Hello")
    assert (heard[2][:2], model.requests) == (("error", ""), [])
