"""How SQLite and PostgreSQL differ, and which one a URL names."""

import os
import re
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from modhost._base.errors import StartError

_PATIENCE_SECONDS = 10


class Connection(Protocol):
    """A DB-API connection in autocommit mode."""

    def execute(self, sql: str, parameters: Any = ..., /) -> Any: ...
    def rollback(self) -> None: ...
    def close(self) -> None: ...


class Database(Protocol):
    threads: int  # How many connections work at once. With 0, the event loop does the work.
    placeholder: str
    blob: str
    begin: str
    schema_lock: str | None
    error: type[Exception]

    def connect(self) -> Connection: ...

    def reader(self) -> Connection | None:
        """A connection that never waits, so that the event loop may use it."""

    def explain(self, error: Exception) -> str:
        """What went wrong, with no password in it."""


class SQLite:
    placeholder = "?"
    blob = "BLOB"
    begin = "BEGIN IMMEDIATE"
    schema_lock: str | None = None
    error: type[Exception] = sqlite3.Error

    def __init__(self, path: Path | None) -> None:
        self._path = path
        # In memory there is no disk and no other process to wait for.
        self.threads = 1 if path else 0

    def connect(self) -> Connection:
        if self._path is None:
            return sqlite3.connect(":memory:", isolation_level=None)
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only a new file is opened here: closing a database's file drops this process's locks.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(self._path, timeout=_PATIENCE_SECONDS, isolation_level=None)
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
        if self._path is None:
            return None
        return sqlite3.connect(self._path, timeout=0, isolation_level=None)

    def explain(self, error: Exception) -> str:
        if isinstance(error, OSError):
            return f"{self._path}: {error}; set MODHOST_HOME to a writable folder, or name a store"
        return f"{self._path}: {error}"


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # When two processes switch a new file at once, SQLite fails one without waiting.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class PostgreSQL:
    threads = 4
    placeholder = "%s"
    blob = "BYTEA"
    # Whatever the server's default: each statement must see what the last lock holder wrote.
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    schema_lock: str | None = "SELECT pg_advisory_xact_lock(hashtext('modhost_schema'))"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise StartError('A PostgreSQL store needs: pip install "modhost[postgres]"') from error
        self.error: type[Exception] = psycopg.Error
        self._connect = psycopg.connect
        self._settings: dict[str, Any] = {
            "connect_timeout": _PATIENCE_SECONDS,
            "tcp_user_timeout": 3000 * _PATIENCE_SECONDS,
            "keepalives_idle": _PATIENCE_SECONDS,
            "fallback_application_name": "modhost",
        }
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            given = None
        if given is None or "\0" in url or _password_spilled(given):
            raise StartError(
                "The store's URL is malformed. Write postgresql://user:password@host/database, "
                "and percent-encode any @, / or % in the password."
            )
        self._settings |= given

    def connect(self) -> Connection:
        connection = self._connect(autocommit=True, **self._settings)
        connection.execute(f"SET lock_timeout = '{_PATIENCE_SECONDS}s'")
        return connection

    def reader(self) -> None:
        return None

    def explain(self, error: Exception) -> str:
        password = self._settings.get("password")
        return str(error).replace(password, "***") if password else str(error)


def _password_spilled(parts: dict[str, Any]) -> bool:
    """A bare @ or / in a password pushes some of it into the parts that error messages quote."""
    names = f"{parts.get('host')}{parts.get('dbname')}"
    return "@" in names or not re.fullmatch(r"[\d,]*", parts.get("port", ""))


def database_at(url: str | os.PathLike[str] | None) -> Database:
    if url is None:
        return SQLite(_home() / "store.sqlite3")
    if url in ("sqlite://", "sqlite:///:memory:", ":memory:"):
        return SQLite(None)
    if isinstance(url, str):
        if url.startswith(("postgresql://", "postgres://")):
            return PostgreSQL(url)
        if url.startswith("sqlite:///"):
            url = url.removeprefix("sqlite:///")
        elif not url or re.search(r"^[\w+]+:|\bpassword\s*=", url):
            raise StartError(
                "The store must be a path, sqlite:///relative/path, sqlite:////absolute/path, "
                "sqlite:// (in memory) or postgresql://user:password@host/database."
            )
    return SQLite(Path(url).expanduser().absolute())


def _home() -> Path:
    if moved := os.environ.get("MODHOST_HOME"):
        return Path(moved).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("modhost", appauthor=False)
