"""The store on SQLite, in a file or in memory."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modhost._store.database import LOCK_SECONDS, MIGRATION_SECONDS, Connection, Sql


class SQLite:
    blob = "BLOB"
    begin = "BEGIN IMMEDIATE"
    locks_rows = False
    find_schema = "SELECT 1 FROM sqlite_master WHERE name = 'modhost_schema'"
    error: type[Exception] = sqlite3.Error

    def __init__(self, path: Path | None) -> None:
        self.path = path
        # In memory there is no disk and no other process to wait for.
        self.threads = 1 if path else 0

    def connect(self) -> Connection:
        if self.path is None:
            return sqlite3.connect(":memory:", isolation_level=None)
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only a new file is opened here: closing a database's file drops this process's locks.
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(self.path, timeout=LOCK_SECONDS, isolation_level=None)
        try:
            _use_write_ahead_log(connection)
            # A commit reaches the kernel before it is acknowledged, so it outlives the process.
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        return connection

    def reader(self) -> Connection | None:
        if self.path is None:
            return None
        return sqlite3.connect(self.path, timeout=0, isolation_level=None)

    @contextmanager
    def migrating(self, sql: Sql) -> Iterator[None]:
        # Only a store that has data can keep another host's migration busy for long.
        patience = MIGRATION_SECONDS if sql.rows(self.find_schema) else LOCK_SECONDS
        sql.rows(f"PRAGMA busy_timeout = {patience * 1000:.0f}")
        with sql.transaction():
            sql.rows(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000:.0f}")
            yield

    def scrub(self, connection: Connection) -> bool:
        # secure_delete has zeroed the pages, but the log still holds their earlier versions.
        [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        return not busy

    def is_transient(self, error: Exception) -> bool:
        return False

    def explain(self, error: Exception) -> str:
        if isinstance(error, OSError):
            return f"{self.path}: {error}; set MODHOST_HOME to a writable folder, or name a store"
        return f"{self.path}: {error}"


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # When two processes switch a new file at once, SQLite fails one without waiting.
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
