"""The templates that one worker process holds: one for each program that a tenant runs there."""

from collections.abc import Awaitable, Callable, Hashable
from itertools import count
from typing import NamedTuple

import anyio

from modhost._base.records import Registration
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.limits import Limits
from modhost_abi.wire import frames

_PART_BYTES = 256 << 10
_BASE_BYTES = 128 << 10  # What loading even the smallest mod changes.
# Templates that no environment uses are kept up to these counts, and shares of the memory limits.
_MOST_UNUSED, _MOST_UNUSED_OF_TENANT = 6000, 64
_WORKER_SHARE, _TENANT_SHARE = 8, 4


class KeptStart(NamedTuple):
    """What a `session.start` registered."""

    commands: tuple[Registration, ...]
    tools: tuple[Registration, ...]
    bytes: int  # As they count against their tenant.
    tool_values: int


class Starts:
    """A template keeps one start: the first whose terms, such as its event, keep coming back."""

    __slots__ = ("_kept", "_streak", "_terms", "offered")

    def __init__(self) -> None:
        self.offered: dict[int, KeptStart] = {}  # To the worker, by environment.
        self._kept: KeptStart | None = None
        self._terms: object = None
        self._streak = 0

    @property
    def bytes(self) -> int:
        return sum(each.bytes for each in self.offered.values())

    def kept_for(self, terms: object) -> KeptStart | None:
        return self._kept if terms == self._terms else None

    def is_worth_watching(self, terms: object) -> bool:
        """Counts a start that is about to run."""
        if terms != self._terms:
            if self._streak < 2:  # Afterwards the worker may keep one at any moment.
                self._terms, self._streak = terms, 1
            return False
        self._streak += 1
        # An attempt can fail by chance, as when the mod is parked. They get ever rarer.
        return self._kept is None and self._streak.bit_count() == 1

    def on_kept(self, environment: int) -> None:
        if self._kept is None and (kept := self.offered.get(environment)):
            self._kept, self.offered = kept, {environment: kept}


class TemplateHandle:
    """What the supervisor knows of a template in the worker."""

    def __init__(self, id: int, tenant: str, key: Hashable) -> None:
        self.id = id
        self.tenant = tenant
        self.key = key
        self.users = 0
        self.sent_bytes = self.loaded_bytes = 0
        self.is_sent = False
        self.was_loaded = False  # A LOAD has ended, well or not.
        self.cloneable = False  # Its environments need no LOAD, once `hooks` is known.
        self.hooks: HookTable | None = None
        self.starts = Starts()
        self.first_load = anyio.Lock(fast_acquire=True)

    @property
    def bytes(self) -> int:
        """An estimate, for both processes."""
        return _BASE_BYTES + 2 * self.sent_bytes + self.loaded_bytes + self.starts.bytes


class _Unused:
    """Templates in the order of their last use."""

    __slots__ = ("bytes", "templates")

    def __init__(self) -> None:
        self.templates: dict[TemplateHandle, int] = {}
        self.bytes = 0

    def add(self, template: TemplateHandle) -> None:
        self.templates[template] = template.bytes
        self.bytes += template.bytes

    def remove(self, template: TemplateHandle) -> None:
        self.bytes -= self.templates.pop(template)

    def oldest_past(self, most: int, most_bytes: int) -> TemplateHandle | None:
        is_past = len(self.templates) > most or self.bytes > most_bytes
        return next(iter(self.templates)) if is_past else None


class Templates:
    def __init__(
        self,
        limits: Limits,
        send: Callable[[frames.Frame, str], None],
        catch_up: Callable[[], Awaitable[None]],
    ) -> None:
        """`catch_up` returns once the worker has read all that was sent."""
        self._limits = limits
        self._send = send
        self._catch_up = catch_up
        self._ids = count(1)
        self._all: dict[tuple[str, Hashable], TemplateHandle] = {}
        self._unused = _Unused()
        self._unused_of: dict[str, _Unused] = {}

    def acquire(self, tenant: str, key: Hashable, language: str, limits: Limits) -> TemplateHandle:
        """`key` stands for the code and for everything else that LOAD is given."""
        key = key if limits is self._limits else (key, limits)
        if (template := self._all.get((tenant, key))) is None:
            template = self._all[tenant, key] = TemplateHandle(next(self._ids), tenant, key)
            plan = limits.changes_from(self._limits)
            self._send(frames.Define(template.id, tenant, language, plan), tenant)
        elif not template.users:
            self._take_out(template)
        template.users += 1
        return template

    async def send(self, template: TemplateHandle, binary: bytes, program: bytes) -> None:
        """A part at a time, so that other tenants' frames do not queue behind a large mod."""
        for of_binary, whole in (True, binary), (False, program):
            for offset in range(0, len(whole), _PART_BYTES):
                if offset:
                    await self._catch_up()
                part = whole[offset : offset + _PART_BYTES]
                self._send(frames.Part(template.id, of_binary, offset, part), template.tenant)
        template.is_sent, template.sent_bytes = True, len(binary) + len(program)

    def release(self, template: TemplateHandle) -> None:
        template.users -= 1
        if template.users:
            return
        own, limits = self._unused_of.setdefault(template.tenant, _Unused()), self._limits
        own.add(template)
        self._unused.add(template)
        if not template.was_loaded:
            self._drop(template)
        while oldest := (
            own.oldest_past(_MOST_UNUSED_OF_TENANT, limits.tenant_memory_bytes // _TENANT_SHARE)
            or self._unused.oldest_past(_MOST_UNUSED, limits.worker_memory_bytes // _WORKER_SHARE)
        ):
            self._drop(oldest)

    def drop_unused(self, tenant: str) -> None:
        while own := self._unused_of.get(tenant):
            self._drop(next(iter(own.templates)))

    def _take_out(self, template: TemplateHandle) -> None:
        own = self._unused_of[template.tenant]
        own.remove(template)
        self._unused.remove(template)
        if not own.templates:
            del self._unused_of[template.tenant]

    def _drop(self, template: TemplateHandle) -> None:
        self._take_out(template)
        del self._all[template.tenant, template.key]
        self._send(frames.Drop(template.id), template.tenant)
