import json
import os
import signal
import weakref

import anyio
import pytest

from modhost import Host, ModhostError
from support.snippets import run_block

pytestmark = pytest.mark.anyio

MOD = """
def register(on):
    @on("tool.call")
    async def hook(api, e, next):
        sum(range(20_000))
        await api.store.set("last", e["tool"])
        return {**await next(e)}
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def path(write):
    return write("guard.py", MOD)


async def test_status_is_plain_data(host, session, path):
    mod = await session.load(path)
    status = (await session.call_tool("t", {}, lambda _: host.status()))["result"]
    assert json.loads(json.dumps(status)) == status
    [worker], tenant = status["workers"], status["tenants"]["acme"]
    assert (worker["pid"], worker["environments"]) == (host.worker_pids[0], 1)
    [facts] = tenant["sessions"][session.id]
    assert (tenant["dispatches"], facts["digest"], facts["status"]) == (1, mod.digest, "loaded")


async def test_usage_is_per_tenant_and_outlives_mods_and_sessions(host, path):
    totals = []
    for _ in range(2):
        async with host.session("acme") as session, host.session("idle"):
            mod = await session.load(path)
            await session.call_tool("t", {}, lambda _: anyio.sleep(0.02))
            totals.append(host.usage("acme").cpu_ms)
            await mod.reload()
        totals.append(host.usage("acme").cpu_ms)
    assert 0 < totals[0] < totals[-1] and totals == sorted(totals)
    assert host.usage("acme").await_ms >= 40
    assert host.usage("idle").cpu_ms == host.usage("unknown").cpu_ms == 0


async def test_draining_refuses_new_work_and_lets_the_rest_finish(host, session, path):
    await session.load(path)
    entered, release, answers = anyio.Event(), anyio.Event(), []

    async def slow(arguments):
        entered.set()
        await release.wait()
        return "finished"

    async def call():
        answers.append(await session.call_tool("t", {}, slow))

    async with anyio.create_task_group() as group:
        group.start_soon(call)
        await entered.wait()
        assert (await host.drain(timeout_ms=1), host.status()["draining"]) == (False, True)
        with pytest.raises(ModhostError, match="draining"):
            await session.call_tool("t", {}, len)
        release.set()
        finished, bills = await run_block("operations.md", "shut_down")["shut_down"](host)
        assert (finished, bills["acme"] > 0, answers) == (True, True, [{"result": "finished"}])


async def test_a_tenant_stays_on_one_worker_and_a_death_touches_only_its_own(path):
    async with Host(workers=2) as host:
        sessions = [host.session(name) for name in "aba"] + [host.session("c", worker=1)]
        mods = [await session.load(path) for session in sessions]
        assert [worker["environments"] for worker in host.status()["workers"]] == [2, 2]
        before = [mod.environment for mod in mods]

        async def kill(arguments):
            os.kill(host.worker_pids[0], signal.SIGKILL)
            while not host.status()["workers"][0]["strikes"]:
                await anyio.sleep(0.01)
            return "unharmed"

        assert await sessions[1].call_tool("t", {}, kill) == {"result": "unharmed"}
        for session in sessions:
            assert await session.call_tool("t", {}, len) == {"result": 0}
        kept = [mod.environment == number for mod, number in zip(mods, before, strict=True)]
        assert kept == [False, True, False, True]
        assert [worker["strikes"] for worker in host.status()["workers"]] == [1, 0]


async def test_a_worker_key_for_each_conversation_does_not_pile_up(path):
    class Key:
        pass

    kept = weakref.WeakSet()
    async with Host(workers=2) as host:
        for _ in range(3_000):
            kept.add(key := Key())
            await host.session("acme", worker=key).aclose()
        for _ in range(3):
            await host.session("acme", worker=key).load(path)
        assert sorted(worker["environments"] for worker in host.status()["workers"]) == [0, 3]
        assert len(kept) < 1_500


async def test_export_and_erase(host, path):
    for tenant, id in (("acme", "one"), ("acme", "two"), ("other", "one")):
        async with host.session(tenant) as session:
            await session.load(path, id=id)
            await session.call_tool(tenant, {}, len)
    await host.erase_store("acme", "two")
    offboard = run_block("operations.md", "offboard")["offboard"]
    assert await offboard(host, "acme") == {"one": {"last": "acme"}}
    assert await host.export_store("acme") == {}
    assert await host.export_store("other") == {"one": {"last": "other"}}
