"""A mod's own faults harm that mod alone."""

import asyncio
import subprocess
import sys

import anyio
import pytest

from modhost import Grants, Host, Limits, Restart
from modhost.chaos import MISBEHAVIOURS
from support.faults import PASSED, Core, call, failure_of, hook, strikes, until

pytestmark = pytest.mark.anyio

QUICK = Limits(hook_ms=200, calls_per_hook=300, memory_bytes=40 << 20)
CAUSES = {
    "loop": {"cpu"},
    "regex": {"cpu"},
    "memory": {"throw"},
    "recursion": {"throw"},
    "junk": {"misreturn"},
    "trap": {"crash"},
    "call-flood": {"limit"},
    "log-flood": {"cpu", "timeout"},
    "timer-flood": {"cpu", "timeout", "crash"},
}


@pytest.fixture(scope="module")
async def host():
    async with Host(limits=QUICK, store="sqlite://") as host:
        yield host


@pytest.mark.parametrize(
    ("language", "way"),
    [(language, way) for language, ways in MISBEHAVIOURS.items() for way in ways],
)
async def test_a_misbehaving_mod_is_refused_and_harms_no_other(host, rogues, probe, language, way):
    pids = host.worker_pids
    tenant = f"{language} {way}"  # A tenant's overruns add up over its sessions.
    async with host.session(tenant, on_notice=lambda _: None) as own, host.session("b") as other:
        rogue = await own.load(rogues[language])
        others = [await own.load(probe), await other.load(probe)]
        numbers = [mod.environment for mod in others]
        failure = await failure_of(own, way)
        causes = {"crash"} if language == "wasm" and way != "loop" else CAUSES[way]
        assert failure["mod"] == "rogue"
        assert failure["cause"] in causes
        assert rogue.status == ("crashed" if failure["cause"] == "crash" else "loaded")
        assert await call(own) == await call(other) == PASSED
        assert [mod.environment for mod in others] == numbers
    assert (host.worker_pids, strikes(host)) == (pids, [0])


async def test_a_hook_that_sleeps_for_an_hour_times_out_and_its_mod_stays(session, probe):
    mod = await session.load(probe)
    number = mod.environment
    assert (await failure_of(session, "sleep"))["cause"] == "timeout"
    assert (mod.status, mod.environment, await call(session)) == ("loaded", number, PASSED)
    assert mod.usage.idle_ms >= 100


async def test_the_handler_of_a_hook_that_overran_runs_in_a_fresh_copy(session, write):
    source = """
        touched = False

        def register(on):
            @on("tool.call")
            async def guard(api, e, next):
                global touched
                touched = True
                while True:
                    pass

            @guard.catch
            async def failed(api, e, next):
                return {"deny": f"{next.error.kind} {touched}"}
    """
    mod = await session.load(write("spinner.py", source))
    first = mod.environment
    assert await call(session) == {"deny": "timeout False"}
    assert mod.environment > first


async def test_the_third_overrun_is_a_crash_and_the_guard_goes_on_refusing(session, rogues):
    mod = await session.load(rogues["wasm"])
    statuses = []
    for _ in range(3):
        assert (await failure_of(session, "loop"))["cause"] == "cpu"
        statuses.append(mod.status)
    assert (statuses, mod.refusing) == (["loaded", "loaded", "crashed"], True)
    assert (await failure_of(session, "trap"))["cause"] == "cpu"
    assert await call(session) == PASSED  # Its matchers rule this one out.
    await mod.unload()
    assert (mod.refusing, await call(session, "trap")) == (False, PASSED)


async def test_a_reload_after_a_trap_has_new_globals_and_the_old_store(host, write):
    body = """
        if e["tool"] == "trap":
            os.abort()
        if e["tool"] == "slow":
            await api.test.slow({})
        seen.append(1)
        await api.store.set("n", (await api.store.get("n") or 0) + 1)
        return {"result": [len(seen), await api.store.get("n")]}
    """
    asked, answer = anyio.Event(), anyio.Event()

    async def slow(caller, e):
        asked.set()
        with anyio.CancelScope(shield=True):
            await answer.wait()

    async with host.session("late", provide={"test.slow": slow}) as session:
        source = write("trapper.py", hook(body, "import os\nseen = []"))
        mod = await session.load(source, grants=Grants(calls=["test.slow"]))
        assert await call(session) == {"result": [1, 1]}
        async with anyio.create_task_group() as group:
            group.start_soon(failure_of, session, "slow")
            await asked.wait()
            await failure_of(session, "trap")
        assert (await failure_of(session))["cause"] == "crash"
        await mod.reload()
        answer.set()  # A late reply to the old copy.
        assert await call(session) == {"result": [1, 2]}


async def test_a_crashed_observer_is_skipped(session, write_mod):
    body = "os.abort()\nreturn await next(e)"
    mod = await session.load(write_mod("watcher.py", hook(body, "import os"), observer=True))
    assert [await call(session, core=(core := Core())), core.runs] == [PASSED, 1]
    assert (mod.status, mod.refusing, await call(session)) == ("crashed", False, PASSED)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, asyncio.CancelledError])
async def test_what_a_capability_raises_blames_no_mod(host, write, error):
    async def fail(caller, e):
        raise error

    body = """
        try:
            await api.test.fail({})
        except Exception:
            return {"result": "rejected"}
    """
    pids = host.worker_pids
    async with host.session("acme", provide={"test.fail": fail}) as session:
        mod = await session.load(write("caller.py", hook(body)), grants=Grants(calls=["test"]))
        assert await call(session) == {"result": "rejected"}
        assert (mod.status, host.worker_pids) == ("loaded", pids)


async def test_the_restart_policy_waits_longer_each_time_and_then_gives_up(rogues):
    changes = []
    restart = Restart(attempts=3, delay_ms=5)
    async with Host(restart=restart, on_status=changes.append) as host:
        mod = await (session := host.session("acme")).load(rogues["wasm"])
        for _ in range(4):
            await until(lambda: mod.status == "loaded")
            await failure_of(session, "trap")
        await anyio.sleep(0.15)
        assert (mod.status, mod.refusing) == ("crashed", True)
    delays = [change.restart_in_ms for change in changes if change.status == "crashed"]
    assert delays == [5, 10, 20, None]


async def test_a_mod_unloaded_while_it_waits_to_restart_stays_unloaded(rogues):
    async with Host(restart=Restart(delay_ms=20)) as host:
        mod = await (session := host.session("acme")).load(rogues["wasm"])
        await failure_of(session, "trap")
        await mod.unload()
        await anyio.sleep(0.1)
        assert (mod.status, session.mods) == ("unloaded", [])


def test_the_embedder_never_imports_wasmtime_and_a_forked_host_says_so(tmp_path):
    script = """
import os, sys, anyio
from concurrent.futures import ThreadPoolExecutor
from modhost import Host, ModhostError, chaos

async def use():
    async with Host() as host, host.session("acme") as session:
        await session.load(chaos.rogue_mod("wasm", sys.argv[1]))
        return await session.dispatch("tool.call", {"tool": "trap"}, lambda e: {"result": 1})

async def main():
    async with Host() as host:
        if not (pid := os.fork()):
            try:
                host.session("acme")
            except ModhostError:
                os._exit("deny" not in ThreadPoolExecutor().submit(anyio.run, use).result())
            os._exit(2)
        assert os.waitpid(pid, 0)[1] == 0
        await host.session("acme").load(chaos.rogue_mod("javascript", sys.argv[1]))
    assert "wasmtime" not in sys.modules

anyio.run(main)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
