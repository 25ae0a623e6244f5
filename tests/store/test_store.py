import inspect
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import anyio
import psutil
import pytest

from modhost._base.errors import CallError, StartError
from modhost._store import open_store
from modhost._store.tables import ROW_BYTES
from modhost_abi.limits import Limits
from modhost_abi.values import NOTHING, Value, encode
from support.postgres import postgres_server, postgres_url  # noqa: F401

pytestmark = pytest.mark.anyio

LIMITS = Limits()
lasting = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
one_loop = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return "sqlite://" if request.param == "memory" else f"sqlite:///{tmp_path}/é x/store.db"


@pytest.fixture
def server(request):
    return request.getfixturevalue("postgres_server")


async def settled(answer):
    return await answer if inspect.isawaitable(answer) else answer


def child(url, body, *arguments):
    script = f"""
import sys, anyio
from modhost._base.errors import CallError
from modhost._store import open_store
from modhost_abi.limits import Limits
from modhost_abi.values import encode
async def main():
    print(flush=True)
    sys.stdin.read()
    async with open_store(sys.argv[1], Limits(store_bytes=7_000)) as store:
{body}
anyio.run(main)
"""
    command = [sys.executable, "-c", script, url, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


async def test_values_are_kept_verbatim_and_keys_in_insertion_order(url):
    keys = ["z", "", "a\0b", "é😀", "'; --", "?%s", "".join(map(chr, range(0x4E00, 0x6E00)))]
    text = Value(b'{"b": 1.0, "a": "\\u0000"}')
    async with open_store(url, LIMITS) as store:
        for key in keys:
            await store.set("t\0é", "m", key, encode(key))
        await store.set("t\0é", "m", "z", text)
        await store.delete("t\0é", "m", "")
        await store.delete("t\0é", "m", "never set")
        assert await settled(store.get("t\0é", "m", "")) is None
        await store.set("t\0é", "m", "", encode(None))
        assert await store.keys("t\0é", "m") == ["z", *keys[2:], ""]
        assert await settled(store.get("t\0é", "m", "z")) == text
        assert (await settled(store.get("t\0é", "m", "a\0b"))).data == "a\0b"
        with pytest.raises(CallError, match="undefined"):
            await store.set("t", "m", "k", NOTHING)


async def test_tenants_and_mods_are_apart_and_a_tenant_can_be_erased(url):
    async with open_store(url, LIMITS) as store:
        for tenant, mod in [("a", "bc"), ("ab", "c"), ("a", "d")]:
            await store.set(tenant, mod, "k", encode([tenant, mod]))
        assert await store.export("a") == {"bc": {"k": ["a", "bc"]}, "d": {"k": ["a", "d"]}}
        await store.erase("a")
        assert await store.export("a") == {}
        assert await settled(store.get("a", "d", "k")) is None
        assert await store.export("ab") == {"c": {"k": ["ab", "c"]}}


async def test_operations_take_effect_in_the_order_called(url):
    async with open_store(url, LIMITS) as store:
        pairs = [(store.set("t", "m", "k", encode(n)), store.get("t", "m", "k")) for n in range(30)]
        deleted, keys = store.delete("t", "m", "k"), store.keys("t", "m")
        assert await keys == []
        await deleted
        for n, (write, read) in reversed(list(enumerate(pairs))):
            assert (await settled(read)).data == n
            await write


async def test_a_cancelled_wait_neither_loses_the_write_nor_blocks_later_ones(url):
    async with open_store(url, LIMITS) as store:
        with anyio.CancelScope() as scope:
            scope.cancel()
            await store.set("t", "m", "a", encode(1))
        store.set("t", "m", "b", encode(2))
        assert await store.keys("t", "m") == ["a", "b"]


async def test_the_quota_counts_keys_and_rows_and_delete_frees_room(url):
    async with open_store(url, Limits(store_bytes=3 * (ROW_BYTES + 3))) as store:
        for key in "abc":
            await store.set("t", "m", key, encode(""))
        for key, value in [("d", ""), ("a", "x"), ("k" * 1000, 0)]:
            with pytest.raises(CallError, match="store_bytes") as refusal:
                await store.set("t", "m", key, encode(value))
            assert refusal.value.code == "quota"
        await store.set("t", "m", "a", encode(10))
        await store.set("t", "neighbour", "d", encode(""))
        await store.delete("t", "m", "b")
        await store.set("t", "m", "d", encode(""))
        assert (await store.export("t"))["m"] == {"a": 10, "c": "", "d": ""}


@on_sqlite
async def test_reads_answer_at_once_while_writes_wait_in_fair_turns(url):
    async with open_store(url, LIMITS) as store:
        await store.set("quiet", "m", "k", encode(1))
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as other:
            other.execute("CREATE TABLE turns (space)")
            other.execute(
                "CREATE TRIGGER note AFTER INSERT ON modhost_entries "
                "BEGIN INSERT INTO turns VALUES (new.key); END"
            )
            other.execute("BEGIN IMMEDIATE")
            flood = [store.set("loud", "m", str(n), encode(n)) for n in range(100)]
            assert store.get("quiet", "m", "k") == b"1"
            single = store.set("quiet", "m", "quiet", encode(2))
            other.rollback()
            await single
            await flood[-1]
            assert other.execute("SELECT * FROM turns").fetchall().index((b"quiet",)) <= 1


@lasting
async def test_leaving_finishes_writes_and_leaves_no_thread_or_descriptor(url):
    before = set(threading.enumerate()), psutil.Process().num_fds()
    with anyio.CancelScope() as scope:
        async with open_store(url, LIMITS) as store:
            for n in range(20):
                store.set(f"t{n % 4}", "m", str(n), encode(n))
            scope.cancel()
    assert set(threading.enumerate()) <= before[0]
    assert psutil.Process().num_fds() <= before[1]
    with pytest.raises(CallError, match="closed"):
        await settled(store.get("t0", "m", "0"))
    async with open_store(url, LIMITS) as store:
        assert len(await store.keys("t3", "m")) == 5


@lasting
@one_loop
async def test_an_acknowledged_write_survives_kill_9(url, anyio_backend):
    body = """
        await store.set("t", "m", "k", encode("kept"))
        import os; os.kill(os.getpid(), 9)"""
    with child(url, body) as process:
        process.communicate()
    assert process.returncode == -signal.SIGKILL
    async with open_store(url, LIMITS) as store:
        assert await store.export("t") == {"m": {"k": "kept"}}


@lasting
@one_loop
async def test_processes_create_the_store_at_once_and_share_one_quota(url, anyio_backend):
    body = """
        for n in range(100, 200):
            try: await store.set("t", "m", f"{sys.argv[2]}{n}", encode(10))
            except CallError as error: assert error.code == "quota" """
    processes = [child(url, body, name) for name in "ab"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert process.wait() == 0
    async with open_store(url, LIMITS) as store:
        assert len(await store.keys("t", "m")) == 7_000 // (ROW_BYTES + 6)


@lasting
async def test_a_newer_schema_is_refused(url, request):
    async with open_store(url, LIMITS):
        pass
    upgrade = "UPDATE modhost_schema SET version = 99"
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as other, other:
            other.execute(upgrade)
    else:
        request.getfixturevalue("postgres_server").execute(upgrade, url)
    with pytest.raises(StartError, match="version 99"):
        async with open_store(url, LIMITS):
            pass


@on_postgres
@one_loop
async def test_postgres_going_away_rejects_calls_until_it_is_back(url, server, anyio_backend):
    async with open_store(url, LIMITS) as store:
        for n in range(8):
            await store.set("t", "m", "k", encode(n))
        server.stop()
        try:
            with pytest.raises(CallError, match=r"^the store is unavailable$"):
                await store.set("t", "m", "k", encode("lost"))
        finally:
            server.start()
        for _ in range(8):
            assert await store.get("t", "m", "k") == b"7"


@one_loop
@pytest.mark.parametrize(
    "password", ["hunter2", "hunter2%zz", "hunter2\0", "a@hunter2", "hunter2/a"]
)
async def test_no_message_shows_a_password(server, password, anyio_backend):
    for url in (server.url(password=password), server.url(password=password).replace("post", "")):
        with pytest.raises(StartError) as failure:
            async with open_store(url, LIMITS):
                pass
        assert "hunter2" not in repr(failure.value)
        assert failure.value.__cause__ is None


async def test_the_default_store_is_private_and_follows_modhost_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MODHOST_HOME", str(tmp_path / "home"))
    async with open_store(None, LIMITS) as store:
        await store.set("t", "m", "k", encode(1))
        made = [tmp_path / "home", *(tmp_path / "home").iterdir()]
        assert len(made) > 1
        assert [path for path in made if path.stat().st_mode & 0o077] == []


async def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes " * 100)
    for path in (notes, notes / "below", tmp_path):
        with pytest.raises(StartError, match=tmp_path.name):
            async with open_store(path, LIMITS):
                pass
    assert notes.read_text() == "my notes " * 100
