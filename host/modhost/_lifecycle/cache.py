"""A cache of bounded size in which one tenant's entries do not push out everyone else's."""

from collections.abc import Hashable
from typing import Any

_CAPACITY_BYTES = 256 << 20
_TENANT_BYTES = 96 << 20
_ENTRY_BYTES = 4096
_TENANT_ENTRIES = 512


class TenantCache:
    """Nothing is shared between tenants: a quick load would tell one what another has loaded."""

    def __init__(self) -> None:
        # Both levels are in the order of last use. Each value has its size beside it.
        self._tenants: dict[str, dict[Hashable, tuple[Any, int]]] = {}
        self._sizes: dict[str, int] = {}
        self._bytes = 0

    def get(self, tenant: str, key: Hashable) -> Any:
        if key not in self._tenants.get(tenant, ()):
            return None
        entries = self._tenants[tenant] = self._tenants.pop(tenant)
        entry = entries[key] = entries.pop(key)
        return entry[0]

    def put(self, tenant: str, key: Hashable, value: object, size: int) -> None:
        entries = self._tenants[tenant] = self._tenants.pop(tenant, {})
        _, replaced = entries.pop(key, (None, 0))
        entries[key] = (value, size + _ENTRY_BYTES)
        self._count(tenant, size + _ENTRY_BYTES - replaced)
        while len(entries) > 1 and (
            len(entries) > _TENANT_ENTRIES or self._sizes[tenant] > _TENANT_BYTES
        ):
            self._drop_oldest(tenant)
        while self._bytes > _CAPACITY_BYTES:
            self._drop_oldest(next(iter(self._tenants)))

    def forget(self, tenant: str) -> None:
        while tenant in self._tenants:
            self._drop_oldest(tenant)

    def _drop_oldest(self, tenant: str) -> None:
        entries = self._tenants[tenant]
        self._count(tenant, -entries.pop(next(iter(entries)))[1])
        if not entries:
            del self._tenants[tenant], self._sizes[tenant]

    def _count(self, tenant: str, size: int) -> None:
        self._sizes[tenant] = self._sizes.get(tenant, 0) + size
        self._bytes += size
