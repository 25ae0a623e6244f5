"""The store's tables, and the migration that brings an older store up to date."""

from modhost._base.errors import StartError
from modhost._store.database import Sql

# The statements that make each version from the one before. A released one never changes.
_MIGRATIONS = (
    (
        "CREATE TABLE modhost_schema (version INTEGER NOT NULL)",
        """CREATE TABLE modhost_spaces (
            space {blob} PRIMARY KEY, tenant {blob} NOT NULL, mod {blob} NOT NULL,
            used BIGINT NOT NULL, writes BIGINT NOT NULL)""",
        "CREATE INDEX modhost_spaces_by_tenant ON modhost_spaces (tenant)",
        """CREATE TABLE modhost_entries (
            space {blob} NOT NULL, slot {blob} NOT NULL, place BIGINT NOT NULL,
            key {blob} NOT NULL, value {blob} NOT NULL, PRIMARY KEY (space, slot))""",
    ),
    (
        "ALTER TABLE modhost_entries ADD COLUMN expires BIGINT",
        "ALTER TABLE modhost_spaces ADD COLUMN erased BIGINT",
        """CREATE INDEX modhost_entries_by_expiry ON modhost_entries (space, expires)
            WHERE expires IS NOT NULL""",
        "CREATE TABLE modhost_revision (revision BIGINT NOT NULL)",
        "INSERT INTO modhost_revision VALUES (0)",
        """CREATE TABLE modhost_tenants (
            tenant {blob} PRIMARY KEY, revision BIGINT NOT NULL, document {blob})""",
        "CREATE INDEX modhost_tenants_by_revision ON modhost_tenants (revision)",
        """CREATE TABLE modhost_packages (
            tenant {blob} NOT NULL, digest TEXT NOT NULL, content {blob} NOT NULL,
            PRIMARY KEY (tenant, digest))""",
        """CREATE TABLE modhost_usage (
            tenant {blob} PRIMARY KEY, cpu_us BIGINT NOT NULL, await_us BIGINT NOT NULL,
            idle_us BIGINT NOT NULL, period BIGINT NOT NULL, period_cpu_us BIGINT NOT NULL,
            records BIGINT NOT NULL)""",
        """CREATE TABLE modhost_records (
            tenant {blob} NOT NULL, place BIGINT NOT NULL, records {blob} NOT NULL,
            PRIMARY KEY (tenant, place))""",
    ),
)
SCHEMA_VERSION = len(_MIGRATIONS)


def migrate(sql: Sql) -> None:
    """One transaction does it all, so an interruption leaves the store as it was. A store that
    is up to date is only read, so that takes no right to change tables."""
    if _version(sql) == SCHEMA_VERSION:
        return
    with sql.database.migrating(sql):
        found = _version(sql)  # Another host may have been first.
        try:
            for version, statements in enumerate(_MIGRATIONS[found:], found + 1):
                for statement in statements:
                    sql.run(statement.format(blob=sql.database.blob))
                sql.run("INSERT INTO modhost_schema VALUES (?)", version)
        except sql.database.error as error:
            if getattr(error, "sqlstate", None) != "42501":  # insufficient_privilege
                raise
            raise StartError(
                f"The store's tables must be {'upgraded' if found else 'created'}, which this "
                "role may not do. Run `modhost prepare --store URL` once as their owner, and "
                "grant this role SELECT, INSERT, UPDATE and DELETE on every modhost_* table."
            ) from None


def _version(sql: Sql) -> int:
    if not sql.rows(sql.database.find_schema):
        return 0
    version: int = sql.rows("SELECT max(version) FROM modhost_schema")[0][0]
    if version > SCHEMA_VERSION:
        raise StartError(
            f"The store has schema version {version}, and this modhost knows only "
            f"{SCHEMA_VERSION}. Upgrade modhost, or use another store."
        )
    return version
