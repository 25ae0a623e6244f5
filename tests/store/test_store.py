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
from modhost._store.operations import ROW_BYTES
from modhost_abi.limits import Limits
from modhost_abi.values import NOTHING, Value, encode
from support.stores import LIMITS, lasting, on_postgres, on_sqlite, one_loop, settled

pytestmark = pytest.mark.anyio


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
            await store.space("t\0é", "m").set(key, encode(key))
        await store.space("t\0é", "m").set("z", text)
        await store.space("t\0é", "m").delete("")
        await store.space("t\0é", "m").delete("never set")
        assert await settled(store.space("t\0é", "m").get("")) is None
        await store.space("t\0é", "m").set("", encode(None))
        assert await store.space("t\0é", "m").keys() == ["z", *keys[2:], ""]
        assert await settled(store.space("t\0é", "m").get("z")) == text
        assert (await settled(store.space("t\0é", "m").get("a\0b"))).data == "a\0b"
        with pytest.raises(CallError, match="undefined"):
            await store.space("t", "m").set("k", NOTHING)


async def test_tenants_and_mods_are_apart_and_a_tenant_can_be_erased(url):
    async with open_store(url, LIMITS) as store:
        for tenant, mod in [("a", "bc"), ("ab", "c"), ("a", "d")]:
            await store.space(tenant, mod).set("k", encode([tenant, mod]))
        assert await store.export("a") == {"bc": {"k": ["a", "bc"]}, "d": {"k": ["a", "d"]}}
        await store.erase("a")
        assert await store.export("a") == {}
        assert await settled(store.space("a", "d").get("k")) is None
        assert await store.export("ab") == {"c": {"k": ["ab", "c"]}}


async def test_operations_take_effect_in_the_order_called(url):
    async with open_store(url, LIMITS) as store:
        pairs = [
            (store.space("t", "m").set("k", encode(n)), store.space("t", "m").get("k"))
            for n in range(30)
        ]
        deleted, keys = store.space("t", "m").delete("k"), store.space("t", "m").keys()
        assert await keys == []
        await deleted
        for n, (write, read) in reversed(list(enumerate(pairs))):
            assert (await settled(read)).data == n
            await write


async def test_a_cancelled_wait_neither_loses_the_write_nor_blocks_later_ones(url):
    async with open_store(url, LIMITS) as store:
        with anyio.CancelScope() as scope:
            scope.cancel()
            await store.space("t", "m").set("a", encode(1))
        store.space("t", "m").set("b", encode(2))
        assert await store.space("t", "m").keys() == ["a", "b"]


async def test_the_quota_counts_keys_and_rows_and_delete_frees_room(url):
    async with open_store(url, Limits(store_bytes=3 * (ROW_BYTES + 3))) as store:
        for key in "abc":
            await store.space("t", "m").set(key, encode(""))
        for key, value in [("d", ""), ("a", "x"), ("k" * 1000, 0)]:
            with pytest.raises(CallError, match="store_bytes") as refusal:
                await store.space("t", "m").set(key, encode(value))
            assert refusal.value.code == "quota"
        await store.space("t", "m").set("a", encode(10))
        await store.space("t", "neighbour").set("d", encode(""))
        await store.space("t", "m").delete("b")
        await store.space("t", "m").set("d", encode(""))
        assert (await store.export("t"))["m"] == {"a": 10, "c": "", "d": ""}


@on_sqlite
async def test_reads_answer_at_once_while_writes_wait_in_fair_turns(url):
    async with open_store(url, LIMITS) as store:
        await store.space("quiet", "m").set("k", encode(1))
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as other:
            other.execute("CREATE TABLE turns (space)")
            other.execute(
                "CREATE TRIGGER note AFTER INSERT ON modhost_entries "
                "BEGIN INSERT INTO turns VALUES (new.key); END"
            )
            other.execute("BEGIN IMMEDIATE")
            flood = [store.space("loud", "m").set(str(n), encode(n)) for n in range(2_000)]
            assert store.space("quiet", "m").get("k") == b"1"
            single = store.space("quiet", "m").set("quiet", encode(2))
            other.rollback()
            await single
            await flood[-1]
            assert other.execute("SELECT * FROM turns").fetchall().index((b"quiet",)) <= 512


@lasting
async def test_leaving_finishes_writes_and_leaves_no_thread_or_descriptor(url):
    before = set(threading.enumerate()), psutil.Process().num_fds()
    with anyio.CancelScope() as scope:
        async with open_store(url, LIMITS) as store:
            for n in range(20):
                store.space(f"t{n % 4}", "m").set(str(n), encode(n))
            scope.cancel()
    assert set(threading.enumerate()) <= before[0]
    assert psutil.Process().num_fds() <= before[1]
    with pytest.raises(CallError, match="closed"):
        await settled(store.space("t0", "m").get("0"))
    async with open_store(url, LIMITS) as store:
        assert len(await store.space("t3", "m").keys()) == 5


@lasting
@one_loop
async def test_an_acknowledged_write_survives_kill_9(url, anyio_backend):
    body = """
        await store.space("t", "m").set("k", encode("kept"))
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
            try: await store.space("t", "m").set(f"{sys.argv[2]}{n}", encode(10))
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
        assert len(await store.space("t", "m").keys()) == 7_000 // (ROW_BYTES + 6)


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
            await store.space("t", "m").set("k", encode(n))
        server.stop()
        try:
            with pytest.raises(CallError, match=r"^the store is unavailable$"):
                await store.space("t", "m").set("k", encode("lost"))
        finally:
            server.start()
        for _ in range(8):
            assert await store.space("t", "m").get("k") == b"7"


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
        await store.space("t", "m").set("k", encode(1))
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
