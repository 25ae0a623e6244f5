"""A session's `$.state`: versioned values, of which each dispatch sees one moment."""

from bisect import bisect_left, bisect_right
from sys import getsizeof
from typing import NamedTuple
from weakref import WeakSet

from modhost._base.errors import CallError
from modhost._base.shares import Allowance
from modhost_abi.values import Value

Address = tuple[str, str, str | float | None]  # The mod, the key and the id.

_CELL_BYTES = 64  # Of its mod's quota.
_CELL_WEIGHT = 384  # Of its tenant's share, which counts all that Python keeps for it.
_DRAWN_WEIGHT = 96
_MOST_DRAWN = 10_000
_FIRST_PRUNE_BYTES = 64 << 10


class Versioned(NamedTuple):
    value: Value
    version: int
    written: int  # The moment, as a count of the session's writes.


class StateView:
    """One dispatch's view: the moment of its first read, and that of each of its own writes."""

    def __init__(self, moment: int) -> None:
        self.moment = moment
        self.own: dict[Address, int] = {}


class State:
    def __init__(self, quota: int, held: Allowance) -> None:
        self._quota = quota  # Of each mod.
        self._held = held
        self._cells: dict[Address, Versioned] = {}
        self._bytes: dict[str, int] = {}
        self._weights: dict[str, int] = {}
        self._floor = 0  # The highest version forgotten. No write may seem to be an older one.
        self._moment = 0
        self._snapshots: WeakSet[StateView] | None = None
        self._older: dict[Address, list[Versioned]] = {}  # Replaced cells that a snapshot may read.
        self._older_bytes = 0
        self._prune_at = _FIRST_PRUNE_BYTES
        self._drawn: set[int] = set()  # The hash of each mod and key that some drawing has read.

    def snapshot(self) -> StateView:
        if self._snapshots is None:
            self._snapshots = WeakSet()
        self._snapshots.add(snapshot := StateView(self._moment))
        return snapshot

    def catch_up(self, snapshot: StateView) -> None:
        snapshot.moment, snapshot.own = self._moment, {}

    def read(self, address: Address, snapshot: StateView | None = None) -> Versioned | None:
        cell = self._cells.get(address)
        if cell is None or snapshot is None:
            return cell
        moment = snapshot.own.get(address, snapshot.moment)
        if cell.written <= moment:
            return cell
        older = self._older.get(address, ())
        place = bisect_right(older, moment, key=lambda each: each.written)
        return older[place - 1] if place else None

    def write(self, address: Address, value: Value, snapshot: StateView | None) -> int:
        """Returns the cell's new version."""
        owner, old = address[0], self._cells.get(address)
        overhead = 0 if old else _CELL_BYTES + len(address[1]) + len(str(address[2]))
        growth = len(value) - (len(old.value) if old else 0)
        if (size := self._bytes.get(owner, 0) + overhead + growth) > self._quota:
            raise CallError(f"past Limits.state_bytes ({self._quota:,})", "quota")
        if self._older_bytes > self._prune_at or (self._older and not self._snapshots):
            self._prune()
        others = len(self._snapshots or ()) - (snapshot is not None)
        growth += 0 if old else _CELL_WEIGHT + sum(map(getsizeof, address))
        kept = _CELL_WEIGHT + len(old.value) if old and others else 0
        self._held.take(growth + kept)
        if old and kept:
            self._older.setdefault(address, []).append(old)
            self._older_bytes += kept
        self._bytes[owner] = size
        self._weights[owner] = self._weights.get(owner, 0) + growth
        self._moment += 1
        version = (old.version if old else self._floor) + 1
        self._cells[address] = Versioned(value, version, self._moment)
        if snapshot is not None:
            snapshot.own[address] = self._moment
        return version

    def note_drawn(self, address: Address) -> None:
        if len(self._drawn) < _MOST_DRAWN and not self.is_drawn(address):
            self._held.take(_DRAWN_WEIGHT)
            self._drawn.add(hash(address[:2]))

    def is_drawn(self, address: Address) -> bool:
        return hash(address[:2]) in self._drawn

    def forget(self, owner: str) -> None:
        """Another mod may come to bear an unloaded one's name."""
        if self._bytes.pop(owner, None):
            self._held.take(-self._weights.pop(owner))
            for address in [address for address in self._cells if address[0] == owner]:
                self._floor = max(self._floor, self._cells.pop(address).version)
            self._prune()

    def _prune(self) -> None:
        """Drop the replaced cells that no snapshot sees. Doubling keeps the cost linear."""
        snapshots = list(self._snapshots or ())
        moments = sorted(m for each in snapshots for m in (each.moment, *each.own.values()))
        older: dict[Address, list[Versioned]] = {}
        for address, cells in self._older.items():
            if (newest := self._cells.get(address)) is not None:
                for cell, later in zip(cells, (*cells[1:], newest), strict=True):
                    if bisect_left(moments, cell.written) < bisect_left(moments, later.written):
                        older.setdefault(address, []).append(cell)
        size = sum(_CELL_WEIGHT + len(cell.value) for cells in older.values() for cell in cells)
        self._held.take(size - self._older_bytes)
        self._older, self._older_bytes = older, size
        self._prune_at = max(_FIRST_PRUNE_BYTES, 2 * size, _CELL_BYTES * len(moments))
