"""What a mod makes the embedder's process decode and keep counts against its tenant."""

import anyio
import pytest

from modhost import Grants, HookFailed, Host, Limits, LoadError
from support.faults import PASSED, Core, at_once, call, hook, strikes, until

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("rows", "fit"),
    [
        ('"x" * 50_000', 18),
        ('"x" * 50_000 + chr(0x1F600)', 4),
        ("[[]] * 1_000", 8),
        ('[{"": 0}] * 1_000', 3),
        ("[[]] * 20_000", 1),
    ],
)
async def test_a_pending_call_counts_as_what_it_decodes_to(write, rows, fit):
    source = at_once(f'api.test.hold({{"rows": {rows}}}) if n < 20 else api.test.made({{}})')
    go, limits = anyio.Event(), Limits(tenant_pending_bytes=2_000_000)
    provide = {"test.hold": lambda caller, e: go.wait(), "test.made": lambda caller, e: go.set()}
    async with (
        Host(store="sqlite://", limits=limits) as host,
        host.session("a", provide=provide) as session,
    ):
        await session.load(write("flood.py", source), grants=Grants(calls=["test"]))
        refusals = (await call(session, count=21))["result"]
    assert len(refusals) == 20 - fit
    assert all("Limits.tenant_pending_bytes" in each for each in refusals)


@pytest.mark.parametrize("made", ['state.set(cell, "new")', 'store.get("large")'])
async def test_a_small_call_counts_as_the_large_value_that_hooks_hold_for_it(write, made):
    source = f"""
import asyncio
cell = {{"plugin": "flood", "key": "cell"}}
def register(on):
    @on("tool.call")
    async def flood(api, e, next):
        await api.store.set("large", "x" * 100_000)
        await api.state.set(cell, "x" * 100_000)
        calls = [api.{made} for n in range(e["count"])]
        answers = await asyncio.gather(*calls, return_exceptions=True)
        return {{"result": [str(each) for each in answers if isinstance(each, Exception)]}}
"""

    async def slow(api, e, next):
        answer = await next(e)
        await anyio.sleep(0.2)
        return answer

    def register(on):
        on("state.set", slow)
        on("store.get", slow)

    async with (
        Host(store="sqlite://", limits=Limits(tenant_pending_bytes=2_000_000)) as host,
        host.session("a") as session,
    ):
        await session.load(register)
        await session.load(write("flood.py", source))
        refusals = (await call(session, count=40))["result"]
        assert refusals and all("Limits.tenant_pending_bytes" in each for each in refusals)
        assert (await call(session, count=2))["result"] == []


GROWING = {
    "rewrite": 'return await next({**e, "rows": [[]] * e["lists"]})',
    "early answer": """
        asyncio.ensure_future(next(e))
        await api.test.began({"id": e["id"]})
        return {"result": [[]] * e["lists"]}
    """,
}


@pytest.mark.parametrize("lists", [5_000, 20_000])
@pytest.mark.parametrize("way", GROWING)
async def test_what_hooks_add_to_open_events_is_capped_for_their_tenant(write, way, lists):
    path, go = write("grow.py", hook(GROWING[way], "import asyncio")), anyio.Event()
    limits, entered, answers = Limits(tenant_pending_bytes=lists * 600), [], []

    async def core(e):
        entered.append(e["id"])
        await go.wait()
        return PASSED

    async def began(caller, e):
        await until(lambda: e["id"] in entered)

    async def grow(tenant, id):
        async with host.session(tenant, provide={"test.began": began}) as session:
            await session.load(path, grants=Grants(calls=["test"]))
            answer = await call(session, core=core, lists=lists, id=id)
            answers.append((tenant, answer.get("failure", {}).get("cause", "")))

    def refusals():
        return host.status()["tenants"].get("a", {}).get("failures", {}).get("limit")

    async with Host(store="sqlite://", limits=limits) as host:
        async with anyio.create_task_group() as group:
            for id, tenant in enumerate("aaaa"):
                group.start_soon(grow, tenant, id)
            await until(lambda: refusals() == 2)
            group.start_soon(grow, "b", 4)
            await until(lambda: 4 in entered)
            go.set()
        assert sorted(answers) == [("a", ""), ("a", ""), ("a", "limit"), ("a", "limit"), ("b", "")]
        await grow("a", 5)
        assert (answers[-1], strikes(host)) == (("a", ""), [0])


async def test_a_large_event_may_be_rewritten_while_its_tenant_has_no_room(write):
    path = write("note.py", hook('return await next({**e, "note": "seen"})'))
    async with (
        Host(store="sqlite://", limits=Limits(tenant_pending_bytes=1_000)) as host,
        host.session("a") as session,
    ):
        await session.load(path)
        for rows in (1_000, 50_000):
            assert await call(session, rows=[[]] * rows) == PASSED


async def test_the_handlers_of_drawings_count_as_state(write):
    source = """
def register(on):
    @on("ui.render")
    async def draw(api, e, next):
        ui = api.ui.resolve(e)
        return ui.Box(*(ui.Button(str(n), onPress=lambda: None) for n in range(100)))
"""
    async with Host(store="sqlite://", limits=Limits(tenant_state_bytes=100_000)) as host:
        for _ in range(2):
            async with host.session("a") as session:
                await session.load(write("buttons.py", source))
                for site in "1212":
                    await session.dispatch("ui.render", {"component": "Pane", "requestId": site})
                with pytest.raises(HookFailed, match="tenant_state_bytes"):
                    await session.dispatch("ui.render", {"component": "Pane", "requestId": "3"})


async def test_large_results_that_wait_their_turn_come_out_whole(host, write):
    source = hook("""
        rows = (await next(e))["result"]
        return {"result": [*rows, *({"n": n, "of": e["id"]} for n in range(20_000))]}
    """)
    original, results = {"at": object(), "big": 2**70}, {}

    async def grow(id):
        results[id] = (await session.call_tool("list", {"id": id}, lambda _: [original]))["result"]

    async with host.session("merger") as session:
        await session.load(write("grow.py", source))
        async with anyio.create_task_group() as group:
            for id in range(4):
                group.start_soon(grow, id)
    assert results == {
        id: [original, *({"n": n, "of": id} for n in range(20_000))] for id in range(4)
    }


async def test_a_hook_may_try_a_large_rewrite_again_and_again(write):
    source = hook("""
        for _ in range(8):
            answer = await next({**e, "rows": [0] * 2_000})
        return answer
    """)
    limits = Limits(tenant_pending_bytes=600_000)
    async with Host(store="sqlite://", limits=limits) as host, host.session("a") as session:
        await session.load(write("retry.py", source))
        assert await call(session, core=(core := Core())) == PASSED
    assert core.runs == 8


async def test_each_open_call_of_next_counts_whole(write):
    body = 'return (await asyncio.gather(*(next({**e, "n": n}) for n in range(e["count"]))))[0]'
    limits = Limits(tenant_pending_bytes=600_000)

    async def core(e):
        await anyio.sleep(0.1)
        return PASSED

    async with Host(store="sqlite://", limits=limits) as host, host.session("a") as session:
        await session.load(write("fan.py", hook(body, "import asyncio")))
        assert await call(session, core=core, count=2, rows=[0] * 2_000) == PASSED
        answer = await call(session, core=core, count=8, rows=[0] * 2_000)
    assert answer["failure"]["cause"] == "limit"


async def test_a_classic_update_counts_while_its_tool_runs(write):
    source = """
def register(on):
    on("classic.PreToolUse", lambda api, e, next: {"updatedInput": {"rows": [0] * 2_000}})
"""
    limits, inner = Limits(tenant_pending_bytes=600_000), []

    async def core(e):
        inner.append(await call(session))
        return PASSED

    async with Host(store="sqlite://", limits=limits) as host, host.session("a") as session:
        await session.load(write("update.py", source), grants=Grants(events=["classic.*"]))
        assert await call(session, core=core) == PASSED
        assert "tenant_pending_bytes" in inner[0]["failure"]["message"]
        assert await call(session) == PASSED


async def test_context_that_waits_for_a_prompt_counts_as_state(write):
    source = """
def register(on):
    on("classic.SessionStart", lambda api, e, next: {"additionalContext": ["x" * 60_000]})
"""
    path, grants = write("opening.py", source), Grants(events=["classic.*"])
    async with (
        Host(store="sqlite://", limits=Limits(tenant_state_bytes=100_000)) as host,
        host.session("a") as first,
        host.session("a") as second,
    ):
        await first.load(path, grants=grants)
        with pytest.raises(LoadError, match="tenant_state_bytes"):
            await second.load(path, grants=grants)
        assert (await first.dispatch("prompt.submit", {"text": "Go."}))["context"]
        await second.load(path, grants=grants)


@pytest.mark.parametrize("event", ["tool.call", "classic.PostToolUse"])
async def test_a_redactor_of_large_results_needs_no_room(write, event):
    source = f"""
def register(on):
    @on("{event}")
    async def redact(api, e, next):
        text = e.get("tool_response") or (await next(e))["result"]
        hidden = text.replace("secret", chr(0x1F512))
        return {{"updatedToolOutput" if "tool_response" in e else "result": hidden}}
"""
    limits, output = Limits(tenant_pending_bytes=1_000), {"result": "secret" + "x" * 100_000}
    async with Host(store="sqlite://", limits=limits) as host, host.session("a") as session:
        await session.load(lambda on: on("tool.call", lambda api, e, next: next(e)))
        await session.load(write("redact.py", source), grants=Grants(events=["classic.*"]))
        answer = await call(session, core=lambda e: output)
    assert answer["result"] == chr(0x1F512) + "x" * 100_000


async def test_a_stream_counts_as_the_chunk_that_it_keeps(write):
    source = """
def register(on):
    @on("process.spawn")
    async def spawn(api, e, next):
        yield {"stream": "stdout", "text": "", "rows": [[]] * 2_000}

    @on("tool.call")
    async def open_many(api, e, next):
        streams = []
        for _ in range(20):
            streams.append(api.process.spawn({"argv": ["true"]}))
            await anext(streams[-1])
"""
    limits = Limits(tenant_pending_bytes=2_000_000)
    async with Host(store="sqlite://", limits=limits) as host, host.session("a") as session:
        await session.load(write("streams.py", source), grants=Grants(process=["true"]))
        assert "tenant_pending_bytes" in (await call(session))["failure"]["message"]


async def test_a_deep_value_counts_as_all_its_levels(write):
    source = hook("""
        deep = []
        for _ in range(90):
            deep = [deep]
        return await next({**e, "rows": [deep] * 200})
    """)
    limits = Limits(tenant_pending_bytes=2_000_000)

    async def core(e):
        return await call(session)

    async with Host(store="sqlite://", limits=limits) as host, host.session("a") as session:
        await session.load(write("deep.py", source))
        assert (await call(session, core=core))["failure"]["cause"] == "limit"


async def test_a_long_stream_holds_room_for_one_chunk(write):
    source = """
def register(on):
    @on("turn.step")
    async def talk(api, e, next):
        for _ in range(50):
            yield {"kind": "text", "index": 0, "text": "x" * 20_000}
        async for chunk in next(e):
            yield chunk
"""

    async def watch(api, e, next):
        async for chunk in next(e):
            yield chunk

    async def ask(e, emit):
        await emit({"kind": "text", "index": 0, "text": "!"})

    limits = Limits(tenant_pending_bytes=100_000)
    async with Host(store="sqlite://", limits=limits) as host, host.session("a") as session:
        await session.load(lambda on: on("turn.step", watch))
        await session.load(write("talk.py", source))
        async with session.turn(model="small") as turn:
            assert len((await turn.step(ask)).text) == 1_000_001


async def test_a_guard_that_fails_again_and_again_refuses_with_its_latest_reason(session, write):
    again = hook("""
        for n in range(50):
            answer = await next({**e, "n": n})
        return answer
    """)
    await session.load(write("again.py", again))
    await session.load(write("fails.py", hook('raise ValueError(e["n"])')))
    assert "ValueError: 49" in (await call(session))["failure"]["message"]
