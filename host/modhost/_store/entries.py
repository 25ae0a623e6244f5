"""The queries on mods' keys and values, the same on every database. Everything here blocks.

A space's row keeps the running total that the quota is checked against. Every writer locks that
row first, and takes several in the order of their digests, so that hosts cannot deadlock.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from modhost._base.errors import CallError
from modhost._store.database import Sql, digest, in_parts, to_bytes, to_text, values
from modhost._store.operations import (
    ROW_BYTES,
    Draft,
    Operation,
    SpaceId,
    StoredValue,
    WriteOperation,
)
from modhost_abi.values import Value

GET = "SELECT value, expires FROM modhost_entries WHERE space = ? AND slot = ?"
_LIVE = "(expires IS NULL OR expires > ?)"

Drafts = dict[SpaceId, Draft]


def space_id(tenant: str, mod: str) -> SpaceId:
    return SpaceId(digest(f"{len(tenant)}:{tenant}{mod}"), tenant, mod)


def apply_each(sql: Sql, operations: Sequence[Operation]) -> list[object]:
    """Each one's answer, or the `CallError` that refused it. They share one commit."""
    answers: list[object] = []
    writes = any(operation.writes for operation in operations)
    with editing(sql, operations) if writes else nullcontext(read(sql, operations)) as drafts:
        for operation in operations:
            try:
                draft = drafts[operation.space]
                is_erased = operation.revision < draft.erased
                answers.append(operation.apply(Draft() if is_erased else draft))
            except CallError as refusal:
                answers.append(refusal.with_traceback(None))
    return answers


@contextmanager
def editing(sql: Sql, operations: Sequence[Operation]) -> Iterator[Drafts]:
    """Drafts for these operations, which are saved unless the block raises."""
    with sql.transaction():
        _lock(sql, {operation.space for operation in operations if operation.writes})
        drafts = read(sql, operations)
        _make_room(sql, drafts, operations)
        yield drafts
        _save(sql, drafts)


def read(sql: Sql, operations: Sequence[Operation]) -> Drafts:
    wanted: dict[tuple[SpaceId, str], int] = {}
    for operation in operations:
        address = (operation.space, operation.key)
        wanted[address] = max(operation.reads, wanted.get(address, 0))
    addresses = list(wanted)
    drafts = {space: Draft() for space, _ in addresses}
    asked = [(n, s.digest, digest(key), wanted[s, key]) for n, (s, key) in enumerate(addresses)]
    query = """SELECT column1, used, writes, erased, length(key) + length(value),
            CASE WHEN length(value) <= column4 THEN value END, place, expires
        FROM ({values}) AS wanted LEFT JOIN modhost_spaces ON modhost_spaces.space = column2
        LEFT JOIN modhost_entries ON modhost_entries.space = column2 AND slot = column3"""
    for rows in in_parts(asked):
        for n, used, writes, erased, size, value, place, expires in sql.rows(*values(query, rows)):
            space, key = addresses[n]
            draft = drafts[space]
            draft.used, draft.writes, draft.erased = used or 0, writes or 0, erased or 0
            if size is not None:
                draft.entries[key] = StoredValue(
                    ROW_BYTES + size, value and Value(value), place, expires
                )
    return drafts


def keys(sql: Sql, space: SpaceId, now: int) -> dict[str, int]:
    """Each key, with its place, in that order."""
    query = f"SELECT key, place FROM modhost_entries WHERE space = ? AND {_LIVE} ORDER BY place"
    return {to_text(key): place for key, place in sql.rows(query, space.digest, now)}


def expired_bytes(sql: Sql, space: SpaceId, now: int) -> int:
    query = f"""SELECT sum({ROW_BYTES} + length(key) + length(value)) FROM modhost_entries
        WHERE space = ? AND expires <= ?"""
    return int(sql.rows(query, space.digest, now)[0][0] or 0)


def export(sql: Sql, tenant: str, now: int) -> dict[str, dict[str, Any]]:
    mods: dict[str, dict[str, Any]] = {}
    query = f"""SELECT mod, key, value FROM modhost_spaces JOIN modhost_entries USING (space)
        WHERE tenant = ? AND {_LIVE} ORDER BY mod, place"""
    for mod, key, value in sql.rows(query, to_bytes(tenant), now):
        mods.setdefault(to_text(mod), {})[to_text(key)] = Value(value).copy()
    return mods


def erase(sql: Sql, tenant: str, mods: Collection[str] | None) -> None:
    """Within the caller's transaction."""
    query = "SELECT space, mod FROM modhost_spaces WHERE tenant = ? ORDER BY space"
    for space, mod in sql.rows(query, to_bytes(tenant)):
        if mods is None or to_text(mod) in mods:
            sql.run("DELETE FROM modhost_spaces WHERE space = ?", space)
            sql.run("DELETE FROM modhost_entries WHERE space = ?", space)


def erase_for_good(sql: Sql, spaces: Collection[SpaceId], revision: int) -> None:
    """Within the caller's transaction. Versions from before `revision` can write there no more."""
    statement = """INSERT INTO modhost_spaces {values}
        ON CONFLICT (space) DO UPDATE SET used = 0, writes = 0, erased = excluded.erased"""
    sql.run(*values(statement, [(*_names(space), 0, 0, revision) for space in sorted(spaces)]))
    for space in spaces:
        sql.run("DELETE FROM modhost_entries WHERE space = ?", space.digest)


def sweep(sql: Sql, now: int) -> bool:
    """Delete what has expired in some of the spaces. Returns whether there may be more."""
    query = """SELECT space, tenant, mod FROM modhost_spaces WHERE space IN
        (SELECT DISTINCT space FROM modhost_entries WHERE expires <= ? LIMIT 16)"""
    spaces = [SpaceId(s, to_text(tenant), to_text(mod)) for s, tenant, mod in sql.rows(query, now)]
    if spaces:
        with sql.transaction():
            _lock(sql, spaces)
            for space in spaces:
                _delete_expired(sql, space, now)
    return bool(spaces)


def _lock(sql: Sql, spaces: Collection[SpaceId]) -> None:
    if sql.database.locks_rows:
        statement = """INSERT INTO modhost_spaces (space, tenant, mod, used, writes) {values}
            ON CONFLICT (space) DO UPDATE SET writes = modhost_spaces.writes"""
        sql.run(*values(statement, [(*_names(space), 0, 0) for space in sorted(spaces)]))


def _make_room(sql: Sql, drafts: Drafts, operations: Sequence[Operation]) -> None:
    """Expired entries must not be what puts a write over the quota."""
    most = {space: draft.used for space, draft in drafts.items()}
    tight: dict[SpaceId, int] = {}
    for operation in operations:
        if isinstance(operation, WriteOperation):
            most[operation.space] += operation.size
            if most[operation.space] > operation.quota:
                tight.setdefault(operation.space, operation.now)
    for space, now in tight.items():
        draft = drafts[space]
        draft.used -= _delete_expired(sql, space, now)
        draft.entries = {key: entry for key in draft.entries if (entry := draft.find(key, now))}


def _delete_expired(sql: Sql, space: SpaceId, now: int) -> int:
    if size := expired_bytes(sql, space, now):
        sql.run("DELETE FROM modhost_entries WHERE space = ? AND expires <= ?", space.digest, now)
        sql.run("UPDATE modhost_spaces SET used = used - ? WHERE space = ?", size, space.digest)
    return size


def _save(sql: Sql, drafts: Drafts) -> None:
    written, deleted, totals = [], [], []
    for space, draft in drafts.items():
        if draft.changed:
            totals.append((*_names(space), draft.used, draft.writes))
        for key in draft.changed:
            address = (space.digest, digest(key))
            if entry := draft.entries.get(key):
                value = bytes(entry.value or b"")
                written.append((*address, entry.place, to_bytes(key), value, entry.expires))
            else:
                deleted.append(address)
    write = """INSERT INTO modhost_entries {values} ON CONFLICT (space, slot)
        DO UPDATE SET place = excluded.place, value = excluded.value, expires = excluded.expires"""
    delete = """DELETE FROM modhost_entries
        WHERE (space, slot) IN (SELECT column1, column2 FROM ({values}) AS deleted)"""
    total = """INSERT INTO modhost_spaces (space, tenant, mod, used, writes) {values}
        ON CONFLICT (space) DO UPDATE SET used = excluded.used, writes = excluded.writes"""
    for statement, changes in ((write, written), (delete, deleted), (total, totals)):
        for rows in in_parts(changes):
            sql.run(*values(statement, rows))


def _names(space: SpaceId) -> tuple[bytes, bytes, bytes]:
    return space.digest, to_bytes(space.tenant), to_bytes(space.mod)
