"""The tables of hooks that one worker's mods have, so that each is read once on either side."""

from collections.abc import Callable
from itertools import count
from weakref import WeakValueDictionary, finalize

from modhost_abi.chain.hook_table import HookTable
from modhost_abi.values import Value
from modhost_abi.wire import frames


class HookTables:
    def __init__(self, send: Callable[[frames.Frame, str], None]) -> None:
        self._send = send
        # By tenant too, so that a quick load tells nobody what another tenant runs.
        self._by_text: WeakValueDictionary[tuple[str, bytes], HookTable] = WeakValueDictionary()
        self._numbers: dict[tuple[str, int], int] = {}  # By tenant, and the table's `id`.
        self._unused: list[tuple[str, int]] = []
        self._count = count(1)

    def find(self, tenant: str, text: bytes) -> HookTable:
        """The table that a guest sent. It may have yet to be read."""
        if (table := self._by_text.get((tenant, text))) is None:
            table = HookTable(text=(value := Value(text)))
            self._by_text[tenant, value] = table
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
