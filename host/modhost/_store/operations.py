"""What each operation on a key means. There is no I/O here: operations work on a `Draft`.

A *space* is what one mod has stored for one tenant. Times are milliseconds since the epoch.

A removed mod may go on with a dispatch, on any host, after its space has been erased. So the space
keeps the tenant's revision at that erasure, and drops the writes of versions from before it.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from modhost._base.errors import CallError
from modhost._store.database import to_bytes
from modhost_abi.events.fields import same
from modhost_abi.values import MAX_INTEGER, Value, encode

ROW_BYTES = 64  # Charged for each key, so that tiny entries are not free.
COMPARED_BYTES = 64 << 10  # Comparing decodes both sides, which holds the interpreter's lock.
TRUE, FALSE, _NULL = Value(b"true"), Value(b"false"), Value(b"null")


class SpaceId(NamedTuple):
    digest: bytes
    tenant: str
    mod: str


class StoredValue(NamedTuple):
    size: int  # As counted against the quota.
    value: Value | None  # None if it is longer than any operation asked to read.
    place: int  # Orders the keys.
    expires: int | None


@dataclass(slots=True)
class Draft:
    """A space's totals and some of its entries, as operations have left them so far."""

    used: int = 0
    writes: int = 0
    erased: int = 0  # The revision.
    entries: dict[str, StoredValue] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)

    def find(self, key: str, now: int) -> StoredValue | None:
        entry = self.entries.get(key)
        return entry if entry and (entry.expires is None or entry.expires > now) else None


@dataclass(slots=True)
class Operation:
    space: SpaceId
    key: str
    now: int
    revision: int = field(default=MAX_INTEGER, kw_only=True)  # Of its mod's version.

    writes: ClassVar[bool] = True
    reads: ClassVar[int] = 0  # The longest stored value that it needs to see.

    @property
    def size(self) -> int:
        """The most that it adds to a space, and about what it holds in memory."""
        return ROW_BYTES + 4 * len(self.key)

    def apply(self, draft: Draft) -> object:
        """Returns the answer. It raises `CallError` only before it has changed anything."""
        raise NotImplementedError


@dataclass(slots=True)
class Get(Operation):
    writes = False
    reads = 2**31 - 1

    def apply(self, draft: Draft) -> Value | None:
        entry = draft.find(self.key, self.now)
        return entry.value if entry else None


@dataclass(slots=True)
class Delete(Operation):
    def apply(self, draft: Draft) -> None:
        if entry := draft.entries.pop(self.key, None):
            draft.used -= entry.size
            draft.changed.add(self.key)


@dataclass(slots=True)
class WriteOperation(Operation):
    value: Value
    expires: int | None
    quota: int

    @property
    def size(self) -> int:
        return ROW_BYTES + 4 * len(self.key) + len(self.value)

    def _put(self, draft: Draft, value: Value, expires: int | None) -> None:
        size = ROW_BYTES + len(to_bytes(self.key)) + len(value)
        replaced = draft.entries.get(self.key)
        growth = size - (replaced.size if replaced else 0)
        # Shrinking is always allowed, or a mod could be stuck above a lowered quota.
        if growth > 0 and draft.used + growth > self.quota:
            raise CallError(
                f"the store would hold {draft.used + growth:,} bytes and Limits.store_bytes is "
                f"{self.quota:,}; delete keys or store less",
                code="quota",
            )
        draft.used += growth
        draft.writes += 1
        live = draft.find(self.key, self.now)
        draft.entries[self.key] = StoredValue(
            size, value, live.place if live else draft.writes, expires
        )
        draft.changed.add(self.key)


@dataclass(slots=True)
class Set(WriteOperation):
    def apply(self, draft: Draft) -> None:
        self._put(draft, self.value, self.expires)


@dataclass(slots=True)
class Increment(WriteOperation):
    """Adds `value`. A key that already expires keeps its time, which makes a fixed window."""

    reads = 32  # No number's JSON is longer.

    @property
    def size(self) -> int:
        return ROW_BYTES + 4 * len(self.key) + self.reads

    def apply(self, draft: Draft) -> Value:
        before, expires = 0, self.expires
        if entry := draft.find(self.key, self.now):
            if not entry.value or entry.value[0] not in b"-0123456789":
                raise CallError("the key holds something that is not a number", "invalid")
            before, expires = entry.value.data, entry.expires or expires
        total = before + self.value.data
        if abs(total) > MAX_INTEGER:
            raise CallError("the sum would be beyond 2**53 - 1", "invalid")
        self._put(draft, value := encode(total), expires)
        return value


@dataclass(slots=True)
class CompareAndSet(WriteOperation):
    """A missing key counts as null, since that is how Python and compiled mods read it."""

    expected: Value

    reads = 2 * COMPARED_BYTES  # Equal values may be spelled differently, as 1 and 1.0 are.

    @property
    def size(self) -> int:
        return ROW_BYTES + 4 * len(self.key) + len(self.value) + len(self.expected)

    def apply(self, draft: Draft) -> Value:
        entry = draft.find(self.key, self.now)
        found = entry.value if entry else _NULL
        if found is None or len(found) > self.reads:
            return FALSE
        if found != self.expected and not same(found.copy(), self.expected.copy()):
            return FALSE
        self._put(draft, self.value, self.expires)
        return TRUE
