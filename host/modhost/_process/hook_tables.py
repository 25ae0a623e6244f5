"""The tables of hooks that one worker's mods have, so that each is read once on either side."""

from collections import Counter
from collections.abc import Callable
from itertools import count
from weakref import WeakValueDictionary, finalize

from modhost_abi.chain.hook_table import HookTable
from modhost_abi.values import Value
from modhost_abi.wire import frames

_BYTES_PER_JSON_BYTE = 24  # Of a table that has been decoded and indexed.


class HookTables:
    def __init__(
        self,
        send: Callable[[frames.Frame, str], None],
        most_bytes: int,
        make_room: Callable[[str], None],
    ) -> None:
        """One tenant's tables may take `most_bytes`. `make_room` frees what it can of them."""
        self._send = send
        self._most_bytes = most_bytes
        self._make_room = make_room
        self._bytes = Counter[str]()
        self._freed: list[tuple[str, int]] = []  # A finalizer may run in any thread.
        # By tenant too, so that a quick load tells nobody what another tenant runs.
        self._by_text: WeakValueDictionary[tuple[str, bytes], HookTable] = WeakValueDictionary()
        self._numbers: dict[tuple[str, int], int] = {}  # By tenant, and the table's `id`.
        self._unused: list[tuple[str, int]] = []
        self._count = count(1)

    def find(self, tenant: str, text: bytes) -> HookTable | None:
        """The table that a guest sent, which may have yet to be read, or None if its tenant has
        no room for it."""
        if (table := self._by_text.get((tenant, text))) is None:
            size = len(text) * _BYTES_PER_JSON_BYTE
            if not self._has_room(tenant, size):
                self._make_room(tenant)
                if not self._has_room(tenant, size):
                    return None
            table = HookTable(text=(value := Value(text)))
            self._by_text[tenant, value] = table
            self._bytes[tenant] += size
            finalize(table, self._freed.append, (tenant, size)).atexit = False
        return table

    def number_of(self, tenant: str, table: HookTable) -> int:
        """What the worker knows a table by. It is sent there if it has not been."""
        while self._unused:
            owner, _ = key = self._unused.pop()
            self._send(frames.Hooks(self._numbers.pop(key), b""), owner)
        if (key := (tenant, id(table))) not in self._numbers:
            self._numbers[key] = next(self._count)
            finalize(table, self._unused.append, key).atexit = False
            self._send(frames.Hooks(self._numbers[key], table.as_json()), tenant)
        return self._numbers[key]

    def _has_room(self, tenant: str, size: int) -> bool:
        while self._freed:
            owner, freed = self._freed.pop()
            if left := self._bytes.pop(owner) - freed:
                self._bytes[owner] = left
        return self._bytes[tenant] + size <= self._most_bytes
