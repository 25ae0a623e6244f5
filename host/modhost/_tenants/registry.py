"""One host's tenants, and how it hears of what other hosts change."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from time import monotonic

import anyio

from modhost._base.errors import CallError, StartError
from modhost._base.log import log
from modhost._lifecycle.session import SessionState
from modhost._lifecycle.supervisor import Supervisor
from modhost._store import tenants as tables
from modhost._store.database import digest
from modhost._tenants.following import Follower, TenantMods
from modhost._tenants.metering import Metering
from modhost._tenants.records import Audit
from modhost._tenants.sealing import Sealer
from modhost._tenants.setups import HostMod, Setup, SetupMaker

_POLL_SECONDS = 0.5
_PROMISED_SECONDS = 2  # That a change may take to reach another host.
_OVERDUE_SECONDS = 1.25  # With the pause before a poll, it is under that.
_QUEUE = "\0changes"  # No tenant's, so that a look for changes waits behind no other work.
_SWEEP_SECONDS = 60
# Tenants with no open session are remembered, since their next conversation is likely soon.
_IDLE_TENANTS = 2_048
_IDLE_BYTES = 128 << 20


class Registry:
    def __init__(
        self,
        supervisor: Supervisor,
        host_mods: Sequence[HostMod],
        sealer: Sealer,
        skips: bool,
        audit: Audit,
        refuses_when_cut_off: bool,
    ) -> None:
        services = supervisor.services
        self.supervisor = supervisor
        self.store = services.store
        self.sealer = sealer
        self.resolver = SetupMaker(services, host_mods, sealer, skips)
        self.metering = Metering(services.store, services.limits)
        self._audit = audit
        self._revision = 0
        self._refuses_when_cut_off = refuses_when_cut_off
        self._is_cut_off = False
        # Of every tenant that has a document, so that the others' sessions need no query.
        self._revisions: dict[bytes, int] = {}
        self._known: dict[bytes, TenantMods] = {}
        self._idle: dict[TenantMods, int] = {}  # With their sizes, the longest idle first.
        self._idle_bytes = 0
        self._users: dict[TenantMods, int] = {}  # Calls of the public API under way.

    async def start(self) -> None:
        try:
            await self._poll()
        except CallError as error:
            raise StartError(f"The store cannot be read: {error.__cause__ or error}") from None
        tasks = self.supervisor.services.tasks
        tasks.spawn(self.metering.keep_reading)
        tasks.spawn(self.metering.keep_saving)
        if self.store.is_lasting:  # Otherwise it may be a test kit's, with a clock of its own.
            tasks.spawn(self._keep_polling)
            tasks.spawn(self._keep_sweeping)

    def follow(self, session: SessionState) -> None:
        """Give a new session its tenant's mods, from its first use on."""
        mods = self._mods_of(session.tenant.name)
        self.metering.watch(mods.account, session.tenant)
        Follower(mods, session, self._release)

    @contextmanager
    def tenant(self, name: str) -> Iterator[TenantMods]:
        mods = self._mods_of(name)
        self._users[mods] = self._users.get(mods, 0) + 1
        try:
            yield mods
        finally:
            if left := self._users.pop(mods) - 1:
                self._users[mods] = left
            self._release(mods)

    def note_change(self, key: bytes, revision: int, tried: Setup | None = None) -> None:
        if revision > self._revisions.get(key, 0):
            self._revisions[key] = revision
            if mods := self._known.get(key):
                mods.outdate(tried)

    def _mods_of(self, name: str) -> TenantMods:
        key = digest(name)
        if (mods := self._known.get(key)) is None:
            mods = self._known[key] = TenantMods(
                name,
                key in self._revisions or self._is_cut_off,
                self.supervisor,
                self.resolver,
                self.metering,
                self._audit,
            )
        self._idle_bytes -= self._idle.pop(mods, 0)
        return mods

    def _release(self, mods: TenantMods) -> None:
        if mods.followers or mods in self._users:
            return
        self._idle[mods] = size = mods.latest.size if mods.latest else 0
        self._idle_bytes += size
        while len(self._idle) > _IDLE_TENANTS or self._idle_bytes > _IDLE_BYTES:
            oldest = next(iter(self._idle))
            self._idle_bytes -= self._idle.pop(oldest)
            del self._known[digest(oldest.name)]

    async def _poll(self) -> None:
        since = self._revision
        self._revision, changed = await self.store.look(
            _QUEUE, lambda sql: tables.changes(sql, since)
        )
        if self._revision < since:
            self._revisions.clear()
            for mods in self._known.values():
                mods.outdate()
        for key, revision in changed.items():
            self.note_change(key, revision)
            if since <= self._revision and (changed_mods := self._known.get(key)):
                self.supervisor.services.tasks.spawn(changed_mods.update_newest)

    async def _keep_polling(self) -> None:
        entrance, began = self.supervisor.entrance, monotonic()
        try:
            while True:
                if self._refuses_when_cut_off:
                    entrance.fresh_until = began + _PROMISED_SECONDS
                await anyio.sleep(max(0, began + _POLL_SECONDS - monotonic()))
                began = monotonic()
                async with anyio.create_task_group() as group:
                    if self._refuses_when_cut_off:
                        group.start_soon(self._distrust_when_overdue)
                    await self._poll_until_answered()
                    group.cancel_scope.cancel()
                self._is_cut_off = False
        finally:
            entrance.fresh_until = math.inf

    async def _poll_until_answered(self) -> None:
        for attempt in count():
            try:
                await self._poll()
            except CallError as error:
                if not attempt:
                    log.warning("changes to installed mods unheard", reason=str(error.__cause__))
            else:
                return
            await anyio.sleep(_POLL_SECONDS)

    async def _distrust_when_overdue(self) -> None:
        """Any tenant may have gained a guard meanwhile. So each has to read its document before
        its sessions go on, and they refuse if it cannot."""
        await anyio.sleep(_OVERDUE_SECONDS)
        self._is_cut_off, self.supervisor.entrance.fresh_until = True, math.inf
        while True:
            for mods in self._known.values():
                if mods.is_current or not mods.has_document:
                    mods.outdate()
            await anyio.sleep(_POLL_SECONDS)

    async def _keep_sweeping(self) -> None:
        while True:
            await anyio.sleep(_SWEEP_SECONDS)
            with suppress(CallError):
                await self.store.sweep()
