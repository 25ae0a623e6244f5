"""The store on PostgreSQL.

Nothing here outlasts a transaction on the server: no prepared statement, setting or advisory
lock. A pooler in transaction mode may therefore give each transaction another connection.
"""

import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from modhost._base.errors import StartError
from modhost._store.database import LOCK_SECONDS, MIGRATION_SECONDS, Connection, Sql

_SILENCE_SECONDS = LOCK_SECONDS + 3  # A server that is alive reports a lock's timeout first.
_SLOWEST_BYTES_PER_SECOND = 1 << 20
_DEADLOCK = "40P01"
_OPERATOR_ENDED_CONNECTION = "57P"


class PostgreSQL:
    threads = 4
    blob = "BYTEA"
    # Whatever the server's default isolation, each statement must see what the last lock holder
    # wrote. The idle timeout frees the locks of a host that freezes in mid-transaction.
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; "
        f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'; "
        f"SET LOCAL idle_in_transaction_session_timeout = '{2 * LOCK_SECONDS}s'"
    )
    locks_rows = True
    # Unlike to_regclass, this sees a table that another host made while this one waited.
    find_schema = (
        "SELECT 1 FROM pg_tables "
        "WHERE tablename = 'modhost_schema' AND schemaname = ANY (current_schemas(false))"
    )

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise StartError('A PostgreSQL store needs: pip install "modhost[postgres]"') from error
        self.error: type[Exception] = psycopg.Error
        self._connect = psycopg.connect
        self._settings: dict[str, Any] = {
            "connect_timeout": LOCK_SECONDS,
            "keepalives_idle": 2 * LOCK_SECONDS,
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
        return _WatchedConnection(
            self._connect(autocommit=True, prepare_threshold=None, **self._settings)
        )

    def reader(self) -> None:
        return None

    @contextmanager
    def migrating(self, sql: Sql) -> Iterator[None]:
        with sql.transaction():
            cast("_WatchedConnection", sql.connection).patience = MIGRATION_SECONDS
            sql.run("SET LOCAL lock_timeout = 0")
            sql.run("SELECT pg_advisory_xact_lock(hashtext('modhost_schema'))")
            # An ALTER TABLE that waits holds up every other host's queries behind it.
            sql.run(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")
            yield

    def scrub(self, connection: Connection) -> bool:
        return True

    def is_transient(self, error: Exception) -> bool:
        if not isinstance(error, self.error):
            return False
        state = getattr(error, "sqlstate", None)  # A connection that just broke has none.
        return state is None or state.startswith((_DEADLOCK, _OPERATOR_ENDED_CONNECTION, "08"))

    def explain(self, error: Exception) -> str:
        password = self._settings.get("password")
        return str(error).replace(password, "***") if password else str(error)


class _WatchedConnection:
    """Ends a statement that gets no answer. The kernel of a frozen server still acknowledges
    packets, so no TCP timeout would."""

    def __init__(self, connection: Any) -> None:
        self.patience = _SILENCE_SECONDS  # Until the transaction ends.
        self._connection = connection
        self._statement: list[float] | None = None  # The seconds left to the one under way.
        self._timed_out = False
        self._closed = threading.Event()
        try:
            self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        except OSError:
            connection.close()
            raise
        self._watcher = threading.Thread(None, self._watch, "modhost-store-watch", daemon=True)
        self._watcher.start()

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        size = sum(len(each) for each in parameters if type(each) is bytes)
        self._statement = [self.patience + size / _SLOWEST_BYTES_PER_SECOND]
        try:
            # Binary results spare large values the trip through hexadecimal.
            return self._connection.execute(
                sql.replace("?", "%s"), parameters, binary=bool(parameters)
            )
        except Exception:
            if self._timed_out:
                raise TimeoutError("the server did not answer in time") from None
            raise
        finally:
            self._statement = None
            if sql in ("COMMIT", "ROLLBACK"):
                self.patience = _SILENCE_SECONDS

    def rollback(self) -> None:
        with suppress(TimeoutError):
            self.execute("ROLLBACK")

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        self._socket.close()
        self._connection.close()

    def _watch(self) -> None:
        # Counting ticks, unlike reading a clock, does not blame the server for a pause of ours.
        while not self._closed.wait(1):
            if statement := self._statement:
                statement[0] -= 1
                if statement[0] <= 0:
                    self._timed_out = True
                    with suppress(OSError):
                        self._socket.shutdown(socket.SHUT_RDWR)


def _password_spilled(parts: dict[str, Any]) -> bool:
    """A bare @ or / in a password pushes some of it into the parts that error messages quote."""
    names = f"{parts.get('host')}{parts.get('dbname')}"
    return "@" in names or not re.fullmatch(r"[\d,]*", parts.get("port", ""))
