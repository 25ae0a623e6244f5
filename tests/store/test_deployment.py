"""The store as it is run: upgraded, locked, frozen, pooled, and with few rights."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from hashlib import blake2b
from pathlib import Path

import anyio
import pytest

from modhost import CallError, Limits, StartError
from modhost._store import open_store, postgresql, sqlite, threads
from modhost._store.schema import SCHEMA_VERSION
from modhost_abi.values import encode
from support.postgres import PASSWORD, pgbouncer
from support.stores import LIMITS, lasting, on_postgres, on_sqlite, one_loop

pytestmark = [pytest.mark.anyio, one_loop]

RELEASED = {"guard": {"z": {"é": [1, None]}, "a\0": 41}}


@contextmanager
def connected(url):
    if url.startswith("sqlite"):
        path = Path(url.removeprefix("sqlite:///"))
        path.parent.mkdir(exist_ok=True)
        connection = sqlite3.connect(path, isolation_level=None)
    else:
        import psycopg

        connection = psycopg.connect(url, autocommit=True)
    with closing(connection):
        yield connection


def write_schema_1(url):
    """What release 0.1.0 leaves, for a tenant "acme" whose mods stored RELEASED."""
    blob, mark = ("BLOB", "?") if url.startswith("sqlite") else ("BYTEA", "%s")

    def digest(data):
        return blake2b(data, digest_size=20).digest()

    def insert(table, *row):
        database.execute(f"INSERT INTO {table} VALUES ({', '.join([mark] * len(row))})", row)

    with connected(url) as database:
        for statement in (
            "CREATE TABLE modhost_schema (version INTEGER NOT NULL)",
            f"CREATE TABLE modhost_spaces (space {blob} PRIMARY KEY, tenant {blob} NOT NULL, "
            f"mod {blob} NOT NULL, used BIGINT NOT NULL, writes BIGINT NOT NULL)",
            "CREATE INDEX modhost_spaces_by_tenant ON modhost_spaces (tenant)",
            f"CREATE TABLE modhost_entries (space {blob} NOT NULL, slot {blob} NOT NULL, "
            f"place BIGINT NOT NULL, key {blob} NOT NULL, value {blob} NOT NULL, "
            "PRIMARY KEY (space, slot))",
        ):
            database.execute(statement)
        insert("modhost_schema", 1)
        space, used = digest(b"4:acmeguard"), 0
        for place, (key, value) in enumerate(RELEASED["guard"].items(), 1):
            name, text = key.encode(), bytes(encode(value))
            insert("modhost_entries", space, digest(name), place, name, text)
            used += 64 + len(name) + len(text)
        insert("modhost_spaces", space, b"acme", b"guard", used, 2)


def versions(url):
    with connected(url) as database:
        return sorted(row[0] for row in database.execute("SELECT version FROM modhost_schema"))


@lasting
async def test_hosts_that_start_at_once_upgrade_a_released_store_once(url):
    write_schema_1(url)

    async def start():
        async with open_store(url, LIMITS) as store:
            await store.space("acme", "guard").increment("a\0")

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(start)
    assert versions(url) == list(range(1, SCHEMA_VERSION + 1))
    async with open_store(url, LIMITS) as store:
        await store.space("acme", "guard").set("new", encode(1))
        found = (await store.export("acme"))["guard"]
        assert list(found.items()) == [("z", {"é": [1, None]}), ("a\0", 45), ("new", 1)]


@lasting
async def test_an_upgrade_that_is_killed_leaves_the_store_as_it_was(url):
    write_schema_1(url)
    script = """
import os, sys, anyio
from modhost import Limits
from modhost._store import database, open_store
run = database.Sql.run
database.Sql.run = lambda sql, text, *rest: (
    os.kill(os.getpid(), 9) if text == "COMMIT" else run(sql, text, *rest)
)
anyio.run(open_store(sys.argv[1], Limits()).__aenter__)
"""
    assert subprocess.run([sys.executable, "-c", script, url]).returncode == -signal.SIGKILL
    assert versions(url) == [1]
    async with open_store(url, LIMITS) as store:
        assert await store.export("acme") == RELEASED


@on_sqlite
async def test_erased_data_is_in_no_file(url):
    folder = Path(url.removeprefix("sqlite:///")).parent
    async with open_store(url, LIMITS) as store:
        for size in (1, 5_000, 2):
            await store.space("leaver", "m").set("card-key", encode("4111-1111" * size))
            await store.space("stayer", "m").set(str(size), encode("stays"))
        await store.erase("leaver")
        # In another process, since closing a database's file drops this one's locks.
        files = subprocess.run(["cat", *folder.iterdir()], capture_output=True).stdout
        assert b"stays" in files
        assert [word for word in (b"4111", b"card-key", b"leaver") if word in files] == []


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.3)
    monkeypatch.setattr(threads, "LOCK_SECONDS", 0.3)
    monkeypatch.setattr(postgresql, "_SILENCE_SECONDS", 2)


async def codes(writes):
    found = set()
    for write in writes:
        try:
            await write
        except CallError as error:
            found.add(error.code)
    return found


@on_sqlite
async def test_a_locked_file_fails_the_whole_queue_after_one_wait(url, impatient, monkeypatch):
    connections = []
    connect = sqlite.SQLite.connect
    monkeypatch.setattr(sqlite.SQLite, "connect", lambda s: connections.append(s) or connect(s))
    async with open_store(url, LIMITS) as store:
        with connected(url) as other:
            other.execute("BEGIN IMMEDIATE")
            writes = [store.space(f"t{n}", "m").set("k", encode(n)) for n in range(3_000)]
            assert await codes(writes) == {"unavailable"}
        assert len(connections) <= 3  # Each wait that runs out costs the connection.
        assert await store.space("t0", "m").increment("k") == b"1"


@on_sqlite
async def test_a_tenant_can_queue_only_so_much(url):
    async with open_store(url, Limits(store_queue_bytes=10_000)) as store:
        writes = [store.space("loud", "m").set("k", encode("x" * 1_000)) for _ in range(20)]
        assert await codes([store.space("quiet", "m").set("k", encode("x" * 20_000))]) == set()
        assert await codes(writes) == {"limit"}
        await store.space("loud", "m").set("k", encode(1))


@on_postgres
async def test_a_frozen_server_fails_calls_and_the_store_still_closes(url, server, impatient):
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'modhost'"
    frozen = []
    try:
        async with open_store(url, LIMITS) as store:
            frozen += [pid for (pid,) in server.execute(f"{query} AND datname = '{url[-37:]}'")]
            frozen.append(int((server.folder / "data/postmaster.pid").read_text().split()[0]))
            store._database._settings["connect_timeout"] = 2
            for pid in frozen:
                os.kill(pid, signal.SIGSTOP)
            writes = [store.space(f"t{n}", "m").increment("k") for n in range(2_000)]
        assert await codes(writes) == {"unavailable"}
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)


@on_postgres
async def test_a_role_that_may_not_create_tables_uses_them_once_they_exist(url, server):
    role = f"role_{url[-12:]}"
    server.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    server.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC", url)
    humble = url.replace("//modhost:", f"//{role}:")
    with pytest.raises(StartError, match="modhost prepare --store"):
        async with open_store(humble, LIMITS):
            pass
    async with open_store(url, LIMITS):
        rights = "SELECT, INSERT, UPDATE, DELETE"
        server.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {role}", url)
    async with open_store(humble, LIMITS) as store:
        assert await store.space("t", "m").increment("n") == b"1"
        await store.erase("t")


@on_postgres
async def test_behind_pgbouncer_nothing_is_left_on_a_shared_connection(url, server):
    with pgbouncer(server, url) as pooled:
        async with open_store(pooled, LIMITS) as one, open_store(pooled, LIMITS) as two:
            for n in range(1, 41, 2):
                assert await one.space("t", "m").increment("n") == b"%d" % n
                assert await two.space("t", "m").increment("n") == b"%d" % (n + 1)
                assert await one.space("t", "m").get("n") == b"%d" % (n + 1)
            left = """SELECT name FROM pg_prepared_statements
                UNION SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout'
                UNION SELECT locktype FROM pg_locks
                    WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
            assert server.execute(left, pooled) == []
