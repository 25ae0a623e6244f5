"""The queries on what tenants have installed and used. Everything here blocks.

All that a tenant has installed is one *document*, so a reader never sees half of a change. Each
change takes the next number of one counter, and holds its lock until it commits. A host that has
seen revision N therefore finds every later change by asking for the revisions above N.

Tenants are known here only by the digests of their names, so an erased one leaves no name behind.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from modhost._store.database import Sql, digest, in_parts, values


class TimeUsed(NamedTuple):
    """A tenant's time in microseconds, in all and in its latest quota period."""

    cpu_us: int = 0
    await_us: int = 0
    idle_us: int = 0
    period: int = 0  # When that period began, in milliseconds since the epoch.
    period_cpu_us: int = 0
    records: int = 0  # How many it has ever had.


def changes(sql: Sql, since: int) -> tuple[int, dict[bytes, int]]:
    """The latest revision, and that of each tenant which has changed since `since`."""
    [(latest,)] = sql.rows("SELECT revision FROM modhost_revision")
    if latest == since:
        return latest, {}
    # A counter that went back belongs to a database restored from a backup.
    query = "SELECT tenant, revision FROM modhost_tenants WHERE revision > ?"
    return latest, dict(sql.rows(query, since if latest > since else 0))


def document(sql: Sql, tenant: str) -> tuple[int, bytes | None]:
    """With its revision, which is 0 for a tenant that never had one."""
    query = "SELECT revision, document FROM modhost_tenants WHERE tenant = ?"
    rows = sql.rows(query, digest(tenant))
    return rows[0] if rows else (0, None)


def package(sql: Sql, tenant: str, content_digest: str) -> bytes | None:
    query = "SELECT content FROM modhost_packages WHERE tenant = ? AND digest = ?"
    rows = sql.rows(query, digest(tenant), content_digest)
    return rows[0][0] if rows else None


class Conflict(Exception):
    """Another host changed the tenant first."""


def save(
    sql: Sql,
    tenant: str,
    based_on: int | None,
    new: bytes | None,
    added: Mapping[str, bytes],
    kept: Collection[str],
) -> int:
    """Within the caller's transaction, replace the document of revision `based_on` (or any), add
    packages, and delete those that are not kept. Returns the new revision."""
    key = digest(tenant)
    # Before the counter is locked, since a package may take seconds to send.
    for content_digest, content in added.items():
        add = "INSERT INTO modhost_packages VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        sql.run(add, key, content_digest, content)
    sql.run("UPDATE modhost_revision SET revision = revision + 1")
    if based_on is not None:
        rows = sql.rows("SELECT revision FROM modhost_tenants WHERE tenant = ?", key)
        if based_on != (rows[0][0] if rows else 0):
            raise Conflict
    [(revision,)] = sql.rows("SELECT revision FROM modhost_revision")
    statement = """INSERT INTO modhost_tenants VALUES (?, ?, ?) ON CONFLICT (tenant)
        DO UPDATE SET revision = excluded.revision, document = excluded.document"""
    sql.run(statement, key, revision, new)
    for (found,) in sql.rows("SELECT digest FROM modhost_packages WHERE tenant = ?", key):
        if found not in kept:
            sql.run("DELETE FROM modhost_packages WHERE tenant = ? AND digest = ?", key, found)
    return int(revision)


def meters(sql: Sql, tenants: Collection[str]) -> dict[str, TimeUsed]:
    names = {digest(name): name for name in tenants}
    found: dict[str, TimeUsed] = {}
    query = f"""SELECT tenant, {", ".join(TimeUsed._fields)} FROM modhost_usage
        WHERE tenant IN (SELECT column1 FROM ({{values}}) AS wanted)"""
    for rows in in_parts([(key,) for key in names]):
        found |= {names[key]: TimeUsed(*meter) for key, *meter in sql.rows(*values(query, rows))}
    return found


def report(
    sql: Sql, used: Mapping[str, TimeUsed], records: Mapping[str, tuple[bytes, int]]
) -> dict[str, TimeUsed]:
    """Add to tenants' meters, and return them. `records` has a tenant's new records, which
    `used` counts, and how many of its latest it keeps."""
    add = """INSERT INTO modhost_usage AS old {values} ON CONFLICT (tenant) DO UPDATE SET
        cpu_us = old.cpu_us + excluded.cpu_us, await_us = old.await_us + excluded.await_us,
        idle_us = old.idle_us + excluded.idle_us, records = old.records + excluded.records,
        period = excluded.period, period_cpu_us = excluded.period_cpu_us
            + CASE WHEN old.period >= excluded.period THEN old.period_cpu_us ELSE 0 END"""
    trim = """DELETE FROM modhost_records WHERE (tenant, place) IN (
        SELECT tenant, place FROM ({values}) AS oldest CROSS JOIN modhost_records
        WHERE tenant = column1 AND place <= column2)"""
    with sql.transaction():
        for rows in in_parts(sorted((digest(name), *meter) for name, meter in used.items())):
            sql.run(*values(add, rows))
        totals = meters(sql, used)
        for names in in_parts(list(records)):
            new = [(digest(name), totals[name].records, records[name][0]) for name in names]
            sql.run(*values("INSERT INTO modhost_records {values}", new))
            old = [(digest(name), totals[name].records - records[name][1]) for name in names]
            sql.run(*values(trim, old))
    return totals


def recent_records(sql: Sql, tenant: str) -> list[bytes]:
    query = "SELECT records FROM modhost_records WHERE tenant = ? ORDER BY place"
    return [batch for (batch,) in sql.rows(query, digest(tenant))]


def erase(sql: Sql, tenant: str) -> int:
    """Within the caller's transaction. The document's row stays, empty, to tell other hosts."""
    revision = save(sql, tenant, None, None, {}, ())
    for table in ("modhost_usage", "modhost_records"):
        sql.run(f"DELETE FROM {table} WHERE tenant = ?", digest(tenant))
    return revision
