"""Remembers scans and compiled scripts, so that a tenant's next session need not redo them."""

import msgspec

from modhost_abi.wire.scan import Prepared

_CAPACITY_BYTES = 64 << 20
_ENTRIES_PER_TENANT = 128  # So that one tenant's uploads do not push out everyone else's.
_ENTRY_BYTES = 4096
_OBJECT_BYTES_PER_JSON_BYTE = 10


class PreparedCache:
    """Keyed by tenant too: a quick load would tell one tenant what another has loaded."""

    def __init__(self) -> None:
        # Both levels are in the order of last use. Each entry has its size beside it.
        self._tenants: dict[str, dict[str, tuple[Prepared, int]]] = {}
        self._bytes = 0

    def get(self, tenant: str, digest: str) -> Prepared | None:
        entry = self._tenants.get(tenant, {}).get(digest)
        return None if entry is None else entry[0]

    def put(self, tenant: str, digest: str, prepared: Prepared) -> None:
        if prepared.scan.errors:
            return  # It may have been a timeout.
        entries = self._tenants[tenant] = self._tenants.pop(tenant, {})
        entry = entries.pop(digest, None)
        if entry is None:
            entry = (prepared, _size(prepared))
            self._bytes += entry[1]
        entries[digest] = entry
        if len(entries) > _ENTRIES_PER_TENANT:
            self._drop_oldest(tenant)
        while self._bytes > _CAPACITY_BYTES:
            self._drop_oldest(next(iter(self._tenants)))

    def _drop_oldest(self, tenant: str) -> None:
        entries = self._tenants[tenant]
        self._bytes -= entries.pop(next(iter(entries)))[1]
        if not entries:
            del self._tenants[tenant]


def _size(prepared: Prepared) -> int:
    code = len(prepared.binary) + 2 * sum(map(len, prepared.files.values()))
    text = msgspec.json.encode((prepared.scan, prepared.lines))
    return _ENTRY_BYTES + code + _OBJECT_BYTES_PER_JSON_BYTE * len(text)
