"""One tenant's load does not keep another from being served. Nothing here is timed."""

import gc
import threading

import anyio
import psutil
import pytest

from modhost import Grants, Host, Limits
from modhost._instances.instance import Instance
from support.faults import PASSED, call, failure_of, hook, tamper, until

pytestmark = pytest.mark.anyio

ENDLESS = Limits(hook_ms=600_000, calls_per_hook=10**9)
SPIN_AT_LOAD = "while True:\n    pass\n" + hook("return await next(e)")


@pytest.mark.parametrize(
    ("language", "way"),
    [("wasm", "loop"), ("python", "regex"), ("javascript", "call-flood"), ("python", "log-flood")],
)
async def test_a_neighbour_is_served_while_ten_mods_of_another_tenant_run_wild(
    rogues, probe, language, way
):
    async with Host(limits=ENDLESS) as host, anyio.create_task_group() as group:
        await (neighbour := host.session("globex")).load(probe)
        sessions = [host.session("acme", on_notice=lambda _: None) for _ in range(10)]
        mods = [await session.load(rogues[language]) for session in sessions]
        ended = []

        async def run_wild(session):
            ended.append(await call(session, way))

        for session in sessions:
            group.start_soon(run_wild, session)
        await until(lambda: all(mod.usage.cpu_ms > 15 for mod in mods))
        for _ in range(20):
            assert await call(neighbour) == PASSED
        assert ended == []
        group.cancel_scope.cancel()


async def test_a_neighbour_loads_and_is_served_while_another_tenants_loads_spin(write, probe):
    async with Host(limits=ENDLESS) as host, anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(host.session("acme").load, write("spin.py", SPIN_AT_LOAD))
        await until(lambda: host.usage("acme").cpu_ms > 200)
        await (neighbour := host.session("globex")).load(probe)
        assert await call(neighbour) == PASSED
        group.cancel_scope.cancel()


async def test_cpu_is_shared_by_tenant_and_not_by_mod(rogues):
    async with Host(limits=ENDLESS) as host, anyio.create_task_group() as group:
        sessions = [host.session(tenant) for tenant in ["many"] * 10 + ["one"]]
        for session in sessions:
            await session.load(rogues["wasm"])
        for session in sessions:
            group.start_soon(call, session, "loop")
        await until(lambda: host.usage("one").cpu_ms > 10)  # All eleven are looping by then.
        many, one = host.usage("many").cpu_ms, host.usage("one").cpu_ms
        await until(lambda: host.usage("many").cpu_ms > many + 300)
        assert host.usage("one").cpu_ms > one + 150
        group.cancel_scope.cancel()


async def test_each_busy_mod_gets_its_whole_budget_and_cancelling_one_spares_the_rest(rogues):
    async with Host(limits=Limits(hook_ms=60)) as host:
        sessions = [host.session("acme") for _ in range(8)]
        mods = [await session.load(rogues["wasm"]) for session in sessions]
        async with anyio.create_task_group() as group:
            for session in sessions[1:]:
                group.start_soon(failure_of, session, "loop")
            with anyio.move_on_after(0.02):
                await call(sessions[0], "loop")
        assert min(mod.usage.cpu_ms for mod in mods[1:]) >= 55


@pytest.mark.linux  # Elsewhere a worker looks for its parent twice a second.
async def test_an_idle_host_uses_no_cpu(host, session, probe):
    await session.load(probe)
    await call(session)
    worker = psutil.Process(host.worker_pids[0])

    def wake_ups():
        return [psutil.Process(thread.id).num_ctx_switches() for thread in worker.threads()]

    with anyio.fail_after(20):  # It takes a last look for overdue hooks before it goes quiet.
        before = None
        while before != (before := wake_ups()):
            await anyio.sleep(0.7)


@pytest.fixture
async def collecting_host(monkeypatch):
    """Finalizers in its worker run on another thread, at any moment."""
    collect = """
        import gc, threading, time
        def collect():
            while True:
                time.sleep(0.02)
                gc.collect()
        threading.Thread(target=collect, daemon=True).start()
    """
    tamper(monkeypatch, collect)
    async with Host() as host:
        yield host


async def test_nothing_grows_over_hundreds_of_loads_crashes_and_unloads(
    collecting_host, rogues, write
):
    host = collecting_host
    host.provide("test.who", lambda caller, e: caller.tenant)
    asker = write("asker.py", hook('return {"result": await api.test.who({})}'))
    worker, me = psutil.Process(host.worker_pids[0]), psutil.Process()

    async def cycles(count):
        for index in range(count):
            async with host.session(tenant := f"tenant{index % 3}") as session:
                rogue = await session.load(rogues["wasm"])
                await session.load(asker, grants=Grants(calls=["test"]))
                assert await call(session) == {"result": tenant}
                await failure_of(session, "trap")
                await rogue.unload()
        await until(lambda: host.status()["workers"][0]["environments"] == 0)
        await anyio.sleep(0.05)  # Stores are freed just after their environments close.
        gc.collect()
        instances = sum(isinstance(each, Instance) for each in gc.get_objects())
        counts = (worker.num_fds(), worker.num_threads(), me.num_fds(), instances)
        return counts, threading.active_count(), host.status()["workers"][0]["private_bytes"]

    counts, threads, private = await cycles(32)
    later_counts, later_threads, later_private = await cycles(256)
    assert all(later <= earlier for later, earlier in zip(later_counts, counts, strict=True))
    assert later_threads <= threads + 2  # A pool starts one whenever none is idle just then.
    assert later_private < private + (24 << 20)
