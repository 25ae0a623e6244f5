"""What the store needs of a database, and the connection through which every query runs."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import blake2b
from typing import Any, Protocol

LOCK_SECONDS = 5  # The longest wait for a lock, or for a connection.
MIGRATION_SECONDS = 600
_ROWS_AT_ONCE = 256


class Connection(Protocol):
    """A DB-API connection in autocommit mode."""

    def execute(self, sql: str, parameters: Any = ..., /) -> Any: ...
    def rollback(self) -> None: ...
    def close(self) -> None: ...


class Database(Protocol):
    threads: int  # How many connections work at once. With 0, the event loop does the work.
    blob: str
    begin: str
    locks_rows: bool  # Otherwise `begin` locks the whole database.
    find_schema: str  # A query that gives a row if the table modhost_schema exists.
    error: type[Exception]

    def connect(self) -> Connection: ...

    def reader(self) -> Connection | None:
        """A connection that never waits, so that the event loop may use it."""

    def migrating(self, sql: "Sql") -> AbstractContextManager[None]:
        """A transaction that only one host is in at a time, and that may wait and run long."""

    def scrub(self, connection: Connection) -> bool:
        """Remove deleted data from the files that modhost owns. False if a reader prevents it."""

    def is_transient(self, error: Exception) -> bool:
        """Whether a new connection might succeed at once. A wait that ran out is not transient."""

    def explain(self, error: Exception) -> str:
        """What went wrong, with no password in it."""


class Sql:
    """One connection. Its methods block, and its parameters are written `?`."""

    def __init__(self, database: Database, connection: Connection) -> None:
        self.database = database
        self.connection = connection
        # Set before each COMMIT. Work that fails after this may have taken effect.
        self.committing = False

    def run(self, statement: str, *parameters: object) -> int:
        """Returns how many rows it changed."""
        count: int = self.connection.execute(statement, parameters).rowcount
        return count

    def rows(self, query: str, *parameters: object) -> list[Any]:
        rows: list[Any] = self.connection.execute(query, parameters).fetchall()
        return rows

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.run(self.database.begin)
            yield
            self.committing = True
            self.run("COMMIT")
        except BaseException:
            with suppress(self.database.error):
                self.connection.rollback()
            raise


def values(statement: str, rows: Sequence[Sequence[object]]) -> tuple[Any, ...]:
    """Arguments for `run` or `rows` that put all the rows in place of `{values}`. One statement
    costs one round trip, and on SQLite one wait for the interpreter's lock."""
    row = f"({', '.join('?' * len(rows[0]))})"
    listed = f"VALUES {', '.join([row] * len(rows))}"
    return statement.replace("{values}", listed), *(cell for row in rows for cell in row)


def in_parts(rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (rows[at : at + _ROWS_AT_ONCE] for at in range(0, len(rows), _ROWS_AT_ONCE))


# Names and keys are kept as bytes, since PostgreSQL's text cannot hold NUL, and looked up by
# digest, since its indexes cannot hold long values.
def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=20).digest()
