"""What lasts, on SQLite or PostgreSQL: each mod's keys and values, and each tenant's mods."""

from modhost._store.space import Space, StagedSpace, now_ms
from modhost._store.store import Store, open_store

__all__ = ["Space", "StagedSpace", "Store", "now_ms", "open_store"]
