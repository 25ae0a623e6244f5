"""Which database a URL names."""

import os
import re
from pathlib import Path

from modhost._base.errors import StartError
from modhost._store.database import Database
from modhost._store.postgresql import PostgreSQL
from modhost._store.sqlite import SQLite


def missing_file(url: str | None) -> Path | None:
    """The SQLite file that opening this store would create."""
    path = database.path if isinstance(database := database_at(url), SQLite) else None
    return path if path and not path.exists() else None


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
