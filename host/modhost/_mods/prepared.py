"""Remembers scans and compiled scripts, so that a tenant's next session need not redo them."""

import msgspec

from modhost_abi.scan import Prepared

_CAPACITY_BYTES = 64 << 20
_ENTRY_BYTES = 4096
_OBJECT_BYTES_PER_JSON_BYTE = 10


class PreparedCache:
    """Keyed by tenant too: a quick load would tell one tenant what another has loaded."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], Prepared] = {}
        self._bytes = 0

    def get(self, tenant: str, digest: str) -> Prepared | None:
        return self._entries.get((tenant, digest))

    def put(self, tenant: str, digest: str, prepared: Prepared) -> None:
        if prepared.scan.errors:
            return  # It may have been a timeout.
        if self._entries.pop((tenant, digest), None) is None:
            self._bytes += _size(prepared)
        self._entries[tenant, digest] = prepared
        while self._bytes > _CAPACITY_BYTES:
            self._bytes -= _size(self._entries.pop(next(iter(self._entries))))


def _size(prepared: Prepared) -> int:
    code = len(prepared.binary) + 2 * sum(map(len, prepared.files.values()))
    text = msgspec.json.encode((prepared.scan, prepared.lines))
    return _ENTRY_BYTES + code + _OBJECT_BYTES_PER_JSON_BYTE * len(text)
