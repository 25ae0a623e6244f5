import os
import signal

import pytest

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
