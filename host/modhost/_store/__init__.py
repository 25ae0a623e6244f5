"""`$.store`: each mod's lasting keys and values, on SQLite or PostgreSQL."""

from modhost._store.store import Store, open_store

__all__ = ["Store", "open_store"]
