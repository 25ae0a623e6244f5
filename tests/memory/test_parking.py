"""An idle mod gives up its sandbox, loses nothing, and is charged for exactly what it holds."""

import anyio
import psutil
import pytest

from modhost import Host, Limits
from support.faults import PASSED, PROBE, Person, call, failure_of, gauges, hook, tamper, until
from support.wat import write_compiled

pytestmark = pytest.mark.anyio

TWO_FUNCTIONS = """(table 1 funcref) (elem (i32.const 0) $one) (elem $spare func $two)
    (func $one (result i32) (i32.const 1)) (func $two (result i32) (i32.const 2))"""
CALL_FIRST = "(call_indirect (result i32) (i32.const 0))"
STATES = {
    "globals": (
        """(global $fixed i32 (i32.const 11)) (global $count (mut i64) (i64.const 0))
           (global $nan (mut f32) (f32.const 0))""",
        """(block (result i32)
             (block (block (br_table 0 1 (i32.wrap_i64 (global.get $count))))
               (global.set $nan (f32.const nan:0x26)))
             (global.set $count (i64.add (global.get $count) (i64.const 0x100000001)))
             (i32.add (i32.reinterpret_f32 (global.get $nan))
               (i32.wrap_i64 (i64.shr_u (global.get $count) (i64.const 32)))))""",
        [0x27, 0x28, 0x29],
    ),
    "table.set": (
        TWO_FUNCTIONS,
        f"(block (result i32) {CALL_FIRST} (table.set (i32.const 0) (ref.func $two)))",
        [1, 2, 2],
    ),
    "table.init": (
        TWO_FUNCTIONS,
        f"""(block (result i32) {CALL_FIRST}
              (table.init $spare (i32.const 0) (i32.const 0) (i32.const 1)))""",
        [1, 2, 2],
    ),
    "table.grow": (TWO_FUNCTIONS, "(table.grow (ref.null func) (i32.const 1))", [1, 2, 3]),
    "function in a global": (
        f"{TWO_FUNCTIONS} (global $kept (mut funcref) (ref.null func))",
        "(block (result i32) (ref.is_null (global.get $kept)) (global.set $kept (ref.func $two)))",
        [1, 0, 0],
    ),
    "memory.grow": ("", "(memory.grow (i32.const 1))", [1, 2, 3]),
    "passive data": (
        '(data (i32.add (i32.const 40) (i32.const 2)) "\\05") (data $later "\\09'
        + "." * (3 << 20)  # So much is loaded in a thread.
        + '")',
        """(block (result i32) (i32.load8_u (i32.const 42))
             (memory.init $later (i32.const 42) (i32.const 0) (i32.const 1)))""",
        [5, 9, 9],
    ),
}
PARKABLE = "globals", "memory.grow", "passive data"


@pytest.fixture
async def host():
    async with Host(limits=Limits(idle_ms=5)) as host:
        yield host


async def all_parked(host):
    await until(lambda: gauges(host)["awake"] == 0)


async def test_a_compiled_mod_keeps_what_it_has_outside_its_memory(host, tmp_path):
    for name, (state, change, wanted) in STATES.items():
        mod = write_compiled(tmp_path / "stateful.wasm", change, state)
        for _ in range(2):
            async with host.session("acme") as session:
                await session.load(mod)
                for number in wanted:
                    await (all_parked(host) if name in PARKABLE else anyio.sleep(0.02))
                    assert await call(session) == {"result": number}, name


async def test_a_hook_is_parked_while_it_waits_for_a_person(host, write):
    person, results = Person(), []
    await (session := host.session("acme", ask=person)).load(write("probe.py", PROBE))

    async def ask():
        results.append(await call(session, "ask"))

    async with anyio.create_task_group() as group:
        group.start_soon(ask)
        await until(lambda: person.questions)
        await all_parked(host)
        person.answer.set()
    assert results == [{"result": "yes"}]


async def test_a_timer_wakes_a_parked_mod(host, write):
    body = "asyncio.get_running_loop().call_later(0.3, print, e['text'])\nreturn await next(e)"
    heard = []
    session = host.session("acme", on_notice=heard.append)
    await session.load(write("later.py", hook(body, "import asyncio")))
    assert await call(session, text="rang") == PASSED
    await all_parked(host)
    await until(lambda: [notice.text for notice in heard] == ["rang"])


@pytest.mark.linux
async def test_memory_goes_back_when_sessions_close(write):
    mod = write(
        "hoard.py",
        hook('kept.append(os.urandom(256) * 8000)\nreturn {"result": 1}', "import os\nkept = []"),
    )
    async with Host(limits=Limits(idle_ms=1e9)) as host:
        before = gauges(host)["private_bytes"]
        sessions = [host.session("acme") for _ in range(60)]
        for session in sessions:
            await session.load(mod)
            await call(session)
        assert gauges(host)["private_bytes"] > before + (120 << 20)
        assert gauges(host)["accounted_bytes"] > 100 << 20
        for session in sessions:
            await session.aclose()
        await until(lambda: gauges(host)["private_bytes"] < before + (30 << 20))


@pytest.mark.linux
@pytest.mark.parametrize("short_of", ["memory", "mappings"])
async def test_pressure_parks_mods_and_evicts_none(write, monkeypatch, short_of):
    limits = Limits(
        idle_ms=1e9, **{"tenant_memory_bytes": 24 << 20} if short_of == "memory" else {}
    )
    if short_of == "mappings":
        tamper(
            monkeypatch, "from modhost_worker import system\nsystem.most_mappings = lambda: 5500"
        )
    mod = write("count.py", hook('seen.append(1)\nreturn {"result": len(seen)}', "seen = []"))
    async with Host(limits=limits) as host:
        sessions = [host.session("acme") for _ in range(200)]
        for session in sessions:
            await session.load(mod)

        async def expect(session, count):
            assert await call(session) == {"result": count}

        for count in (1, 2):
            async with anyio.create_task_group() as group:
                for session in sessions:
                    group.start_soon(expect, session, count)
        await until(lambda: 0 < gauges(host)["awake"] < 100)
        assert len(psutil.Process(host.worker_pids[0]).memory_maps(grouped=False)) < 3000


@pytest.mark.linux
async def test_a_burst_of_slow_hooks_wakes_only_as_many_mods_as_fit(write):
    mod = write("slow.py", hook('return {"result": sum(range(200_000)) > 0}'))
    async with Host(limits=Limits(idle_ms=1e9, tenant_memory_bytes=24 << 20)) as host:
        sessions, answers = [host.session("acme") for _ in range(200)], []
        for session in sessions:
            await session.load(mod)

        async def ask(session):
            answers.append(await call(session))

        async with anyio.create_task_group() as group:
            for session in sessions:
                group.start_soon(ask, session)
    assert answers == [{"result": True}] * 200


async def test_mods_that_go_while_they_wait_for_room_hold_up_no_other(write):
    mod = write("slow.py", hook('return {"result": sum(range(200_000)) > 0}'))
    async with Host(limits=Limits(idle_ms=1e9, tenant_memory_bytes=24 << 20)) as host:
        sessions, answers, begun = [host.session("acme") for _ in range(120)], [], anyio.Event()
        for session in sessions:
            await session.load(mod)

        async def ask(session):
            answers.append(await call(session))
            begun.set()

        async with anyio.create_task_group() as staying:
            async with anyio.create_task_group() as going:
                for at, session in enumerate(sessions):
                    if at % 3:
                        going.start_soon(call, session)
                    else:
                        staying.start_soon(ask, session)
                await begun.wait()
                going.cancel_scope.cancel()
            for session in sessions[1::3]:
                await session.aclose()
        for session in sessions[2::3]:
            await ask(session)
    assert answers == [{"result": True}] * 80


async def test_a_guard_is_not_charged_for_what_passes_through_it(write):
    mod = write(
        "guard.py", hook('return {"deny": "no"} if "--force" in e["command"] else await next(e)')
    )
    async with Host(limits=Limits(tenant_memory_bytes=40 << 20)) as host:
        guard = await (session := host.session("acme")).load(mod)
        for _ in range(30):
            assert await call(session, command="ls", content="x" * 4_000_000) == PASSED
            async with host.session("globex") as other:
                await other.load(mod)
        assert guard.status == "loaded"


async def test_the_interpreter_does_not_count_against_a_mod(write):
    mod = write("hoard.py", hook('return {"result": len(b"x" * (e["n"] << 20))}'))
    async with Host(limits=Limits(memory_bytes=8 << 20)) as host:
        await (session := host.session("acme")).load(mod)
        assert await call(session, n=7) == {"result": 7 << 20}
        assert "Limits.memory_bytes" in (await failure_of(session, n=16))["message"]


@pytest.mark.linux
async def test_a_deep_stack_counts_against_its_tenant(tmp_path):
    state = """(func $dive (param i32) (result i32) (if (result i32) (local.get 0)
        (then (i32.add (call $dive (i32.sub (local.get 0) (i32.const 1))) (i32.const 1)))
        (else (i32.const 0))))"""
    mod = write_compiled(tmp_path / "diver.wasm", "(call $dive (i32.const 150000))", state)
    async with Host(limits=Limits(idle_ms=1e9)) as host:
        for _ in range(20):
            await (session := host.session("acme")).load(mod)
            assert "result" in await call(session)
        await until(lambda: gauges(host)["accounted_bytes"] > 20 << 20)


async def test_the_timers_of_a_parked_mod_count_against_its_tenant(host, write):
    source = """export function register(on) { on("tool.call", () => {
        for (let i = 0; i < 5000; i++) setTimeout(Object, 1e9); return { result: 1 } }) }"""
    await (session := host.session("acme")).load(write("timers.js", source))
    await call(session)
    await all_parked(host)
    assert gauges(host)["accounted_bytes"] > 2 << 20
