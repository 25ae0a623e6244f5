import os
import signal
from pathlib import Path

import anyio
import pytest

from modhost import Host
from support.postgres import postgres_server, postgres_url  # noqa: F401
from support.probes import probing_host, until

pytestmark = pytest.mark.anyio

CALLS = ("store.get", "store.set", "store.delete", "store.keys")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path}/store.db"


async def test_a_write_outlives_the_worker_and_the_host(url, probe):
    value = {"text": "é\0", "list": [1, 2.5, None, True]}
    async with probing_host(store=url) as host, host.session("acme") as session:
        store = await probe(session, *CALLS)
        await store("store.set", "z", value)
        [pid] = host.worker_pids
        os.kill(pid, signal.SIGKILL)
        await until(lambda: pid not in host.worker_pids)
        assert await store("store.get", "z") == value
        await store("store.set", "a", None)
    async with probing_host(store=url) as host, host.session("acme") as session:
        store = await probe(session, *CALLS, js=True)
        assert (await store("store.keys"), await store("store.get", "z")) == (["z", "a"], value)


async def test_the_quota_export_and_erasure(url, probe):
    async with probing_host(store=url) as host, host.session("a") as a, host.session("b") as b:
        full, neighbour = await probe(a, *CALLS), await probe(a, *CALLS, name="neighbour")
        stranger = await probe(b, *CALLS)
        await full("store.set", "big", "x" * 1700)
        assert await full.code("store.set", "more", "x" * 300) == "quota"
        assert await full.code("store.set", "k" * 300, "") == "quota"
        await neighbour("store.set", "key", "x" * 300)
        await stranger("store.set", "key", 1)
        await full("store.delete", "big")
        await full("store.set", "more", "x" * 300)
        exported = {"probe": {"more": "x" * 300}, "neighbour": {"key": "x" * 300}}
        assert await host.export_store("a") == exported
        await host.erase_store("a", "probe")
        assert list(await host.export_store("a")) == ["neighbour"]
        await host.erase_store("a")
        assert (await host.export_store("a"), await neighbour("store.get", "key")) == ({}, None)
        assert await stranger("store.get", "key") == 1


@pytest.mark.parametrize("js", [False, True])
async def test_counters_compare_and_set_and_expiry(probe, js):
    calls = (*CALLS, "store.increment", "store.compareAndSet")
    async with probing_host(store="sqlite://") as host, host.session("acme") as session:
        store = await probe(session, *calls, js=js)
        assert await store("store.increment", "n") == 1
        assert await store("store.increment", "n", 4, {"ttlMs": 60_000}) == 5
        assert await store("store.increment", "n", {"by": -2}) == 3
        assert await store("store.compareAndSet", "owner", None, {"id": 1}) is True
        assert await store("store.compareAndSet", "owner", None, {"id": 2}) is False
        assert await store("store.compareAndSet", "owner", {"id": 1}, 2, {"ttlMs": 1}) is True
        await store("store.set", "brief", 1, {"ttlMs": 1})
        await anyio.sleep(0.01)
        assert await store("store.keys") == ["n"]


async def test_the_rate_limit_sample_holds_when_conversations_race(url):
    sample, paid = Path(__file__).parents[2] / "mods/rate-limit", []
    async with Host(store=url) as host:
        sessions = [host.session("acme") for _ in range(20)]
        for session in sessions:
            await session.load(sample, options={"limit": 5})
        async with anyio.create_task_group() as group:
            for session in sessions:
                group.start_soon(session.call_tool, "Refund", {}, paid.append)
        assert len(paid) == 5
