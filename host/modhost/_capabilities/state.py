"""`$.state`: versioned values that last as long as the session."""

from typing import Any
from weakref import WeakSet

from modhost._base.errors import CallError
from modhost._capabilities.context import Context
from modhost_abi.limits import Limits
from modhost_abi.values import Value, encode

_Address = tuple[str, str, str | float | None]
_Cell = tuple[Value, int]
_CELL_BYTES = 64
_MOST_DRAWN = 10_000


class Snapshot:
    """One dispatch's view: what the cells that others have written since its first read held."""

    def __init__(self) -> None:
        self.before: dict[_Address, _Cell | None] = {}


class State:
    def __init__(self, limits: Limits) -> None:
        self._quota = limits.state_bytes
        self._cells: dict[_Address, _Cell] = {}
        self._bytes: dict[str, int] = {}
        self._floor = 0  # The highest version forgotten. No write may seem to be an older one.
        self._snapshots: WeakSet[Snapshot] = WeakSet()
        self._drawn: set[tuple[str, str]] = set()  # What some drawing has read.

    def current(self, e: dict[str, Any]) -> _Cell | None:
        return self._cells.get(_address(e))

    def get(self, context: Context, e: dict[str, Any]) -> Value:
        address, flight = _address(e), context.flight
        cell = self._cells.get(address)
        if flight is not None:
            if flight.snapshot is None:
                flight.snapshot = Snapshot()
                self._snapshots.add(flight.snapshot)
            cell = flight.snapshot.before.get(address, cell)
            if flight.event.name == "ui.render" and len(self._drawn) < _MOST_DRAWN:
                self._drawn.add((address[0][:64], address[1][:256]))
        return Value(b'{"value":%b,"version":%d}' % cell if cell else b'{"version":0}')

    def set(self, context: Context, e: dict[str, Any]) -> Value:
        address, flight, owner = _address(e), context.flight, context.copy.name
        if flight is not None and flight.event.name == "ui.render":
            raise CallError("state cannot be written while drawing; do it in a handler")
        own = None if flight is None else flight.snapshot
        old = self._cells.get(address)
        version = old[1] if old else 0
        if e.get("ifVersion") not in (None, version):
            if own is not None:
                own.before.clear()  # So that a retry reads what beat it.
            return encode({"isSet": False, "version": version})
        value = encode(e["value"])
        overhead = 0 if old else _CELL_BYTES + len(address[1]) + len(str(address[2]))
        size = self._bytes.get(owner, 0) + overhead + len(value) - len(old[0] if old else b"")
        if size > self._quota:
            raise CallError(f"past Limits.state_bytes ({self._quota:,})", "quota")
        self._bytes[owner] = size
        version = (version or self._floor) + 1
        self._cells[address] = (value, version)
        for snapshot in self._snapshots:
            snapshot.before.setdefault(address, old)
        if own is not None:
            del own.before[address]
        if (address[0][:64], address[1][:256]) in self._drawn:
            context.copy.household.drawings.invalidate(owner, "ui.render")
        return encode({"isSet": True, "version": version})

    def forget(self, owner: str) -> None:
        """Another mod may come to bear an unloaded one's name."""
        if self._bytes.pop(owner, None):
            for address in [address for address in self._cells if address[0] == owner]:
                self._floor = max(self._floor, self._cells.pop(address)[1])


def _address(e: dict[str, Any]) -> _Address:
    return (e["plugin"], e["key"], e.get("id"))
