"""The store's schema and queries, the same on every database. Everything here blocks.

A *space* is what one mod has stored for one tenant. Its row keeps the running total that the
quota is checked against, and every writer locks that row first. Names and keys are kept as
bytes, since PostgreSQL's text cannot hold NUL, and looked up by digest, since its indexes
cannot hold long values.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from modhost._base.errors import CallError, StartError
from modhost._store.databases import Connection, Database
from modhost_abi.values import Value

SCHEMA_VERSION = 1
ROW_BYTES = 64  # Charged for each key, so that tiny entries are not free.

_SCHEMA = (
    """CREATE TABLE modhost_spaces (
        space {blob} PRIMARY KEY, tenant {blob} NOT NULL, mod {blob} NOT NULL,
        used BIGINT NOT NULL, writes BIGINT NOT NULL)""",
    "CREATE INDEX modhost_spaces_by_tenant ON modhost_spaces (tenant)",
    """CREATE TABLE modhost_entries (
        space {blob} NOT NULL, slot {blob} NOT NULL, place BIGINT NOT NULL,
        key {blob} NOT NULL, value {blob} NOT NULL, PRIMARY KEY (space, slot))""",
    f"INSERT INTO modhost_schema VALUES ({SCHEMA_VERSION})",
)


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def _digest(text: str) -> bytes:
    return blake2b(_bytes(text), digest_size=20).digest()


@lru_cache(1024)
def _space(tenant: str, mod: str) -> bytes:
    return _digest(f"{len(tenant)}:{tenant}{mod}")


class Tables:
    """The store as one connection sees it. Each method may safely be run again after a fault."""

    def __init__(self, database: Database, connection: Connection) -> None:
        self._database = database
        self._connection = connection

    def close(self) -> None:
        self._connection.close()

    def prepare(self) -> None:
        with self._transaction():
            if self._database.schema_lock:
                self._rows(self._database.schema_lock)
            self._run("CREATE TABLE IF NOT EXISTS modhost_schema (version INTEGER NOT NULL)")
            [(version,)] = self._rows("SELECT max(version) FROM modhost_schema")
            if version is None:
                for statement in _SCHEMA:
                    self._run(statement.format(blob=self._database.blob))
            elif version > SCHEMA_VERSION:
                raise StartError(
                    f"The store has schema version {version}, and this modhost knows only "
                    f"{SCHEMA_VERSION}. Upgrade modhost, or use another store."
                )

    def get(self, tenant: str, mod: str, key: str) -> Value | None:
        sql = "SELECT value FROM modhost_entries WHERE space = ? AND slot = ?"
        rows = self._rows(sql, _space(tenant, mod), _digest(key))
        return Value(rows[0][0]) if rows else None

    def keys(self, tenant: str, mod: str) -> list[str]:
        sql = "SELECT key FROM modhost_entries WHERE space = ? ORDER BY place"
        return [_text(key) for (key,) in self._rows(sql, _space(tenant, mod))]

    def set(self, tenant: str, mod: str, key: str, value: bytes, quota: int) -> None:
        space, slot, name = _space(tenant, mod), _digest(key), _bytes(key)
        with self._transaction():
            self._run(
                "INSERT INTO modhost_spaces VALUES (?, ?, ?, 0, 1) "
                "ON CONFLICT (space) DO UPDATE SET writes = modhost_spaces.writes + 1",
                *(space, _bytes(tenant), _bytes(mod)),
            )
            sql = "SELECT used, writes FROM modhost_spaces WHERE space = ?"
            [(used, place)] = self._rows(sql, space)
            growth = ROW_BYTES + len(name) + len(value) - self._size(space, slot)
            # Shrinking is always allowed, or a mod could be stuck above a lowered quota.
            if growth > 0 and used + growth > quota:
                raise CallError(
                    f"the store would hold {used + growth:,} bytes and Limits.store_bytes is "
                    f"{quota:,}; delete keys or store less",
                    code="quota",
                )
            self._run(
                "INSERT INTO modhost_entries VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (space, slot) DO UPDATE SET value = excluded.value",
                *(space, slot, place, name, bytes(value)),
            )
            self._charge(space, growth)

    def delete(self, tenant: str, mod: str, key: str) -> None:
        space, slot = _space(tenant, mod), _digest(key)
        with self._transaction():
            # Charging nothing takes the lock, if there is a space at all.
            if self._charge(space, 0) and (size := self._size(space, slot)):
                self._run("DELETE FROM modhost_entries WHERE space = ? AND slot = ?", space, slot)
                self._charge(space, -size)

    def export(self, tenant: str) -> dict[str, dict[str, Any]]:
        mods: dict[str, dict[str, Any]] = {}
        for mod, key, value in self._rows(
            "SELECT mod, key, value FROM modhost_spaces JOIN modhost_entries USING (space) "
            "WHERE tenant = ? ORDER BY mod, place",
            _bytes(tenant),
        ):
            mods.setdefault(_text(mod), {})[_text(key)] = Value(value).copy()
        return mods

    def erase(self, tenant: str, mod: str | None) -> None:
        with self._transaction():
            sql = "SELECT space FROM modhost_spaces WHERE tenant = ? ORDER BY space"
            for (space,) in self._rows(sql, _bytes(tenant)):
                if mod is None or space == _space(tenant, mod):
                    self._run("DELETE FROM modhost_spaces WHERE space = ?", space)
                    self._run("DELETE FROM modhost_entries WHERE space = ?", space)

    def _size(self, space: bytes, slot: bytes) -> int:
        sql = "SELECT length(key) + length(value) FROM modhost_entries WHERE space = ? AND slot = ?"
        rows = self._rows(sql, space, slot)
        return ROW_BYTES + int(rows[0][0]) if rows else 0

    def _charge(self, space: bytes, size: int) -> bool:
        sql = "UPDATE modhost_spaces SET used = used + ? WHERE space = ?"
        return bool(self._run(sql, size, space).rowcount)

    def _run(self, sql: str, *parameters: object) -> Any:
        return self._connection.execute(sql.replace("?", self._database.placeholder), parameters)

    def _rows(self, sql: str, *parameters: object) -> Any:
        return self._run(sql, *parameters).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._run(self._database.begin)
        try:
            yield
            self._run("COMMIT")
        except BaseException:
            with suppress(self._database.error):
                self._connection.rollback()
            raise
