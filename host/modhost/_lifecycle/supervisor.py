"""One running host: its workers, its tenants, and which session goes where."""

from collections.abc import Callable, Hashable
from itertools import count

import anyio
import anyio.lowlevel

from modhost._base.errors import ModhostError, StartError
from modhost._base.log import log
from modhost._base.shares import Pools, Share
from modhost._base.tasks import is_stray
from modhost._lifecycle.blame import SupervisedWorker
from modhost._lifecycle.entrance import Entrance
from modhost._lifecycle.parts import REAL, Services, SessionSettings, Substitutes
from modhost._lifecycle.session import OnStatus, SessionState
from modhost._lifecycle.tenants import Tenants, TenantState
from modhost._process.launcher import Launcher

_KEYS_IN_TURN = 1024  # Later ones go by their hash, since each conversation may bring a new one.


class Supervisor:
    def __init__(
        self, services: Services, launcher: Launcher, workers: int, on_status: OnStatus
    ) -> None:
        self.services = services
        self.entrance = Entrance()
        self.workers = [SupervisedWorker(launcher, services.tasks) for _ in range(workers)]
        self.tenants = Tenants(self._forget)
        # Each is handed a tenant that has long gone, with its final usage, as it is forgotten.
        self.on_forgotten: list[Callable[[TenantState], None]] = []
        self._launcher = launcher
        self._on_status = on_status
        self._pools = Pools()
        self._keys: dict[Hashable, int] = {}
        self._arrivals = count()
        self._closed = False

    @property
    def sessions(self) -> list[SessionState]:
        everyone = (session for each in self.workers for session in each.sessions)
        return [session for session in everyone if isinstance(session, SessionState)]

    async def start(self) -> None:
        first, *others = self.workers
        await first.worker.start()  # Alone, since it may have runtimes to build.
        self._launcher.start_ahead(len(others))
        for supervised in others:
            await supervised.worker.start()

    def open_session(
        self,
        name: str,
        key: Hashable | None,
        settings: SessionSettings,
        substitutes: Substitutes = REAL,
    ) -> SessionState:
        """The embedder hears of the status only of a real session's mods."""
        if self._closed:
            raise ModhostError("The host has closed")
        tenant, worker = self.place(name, key)
        on_status = self._on_status if substitutes is REAL else None
        return SessionState(
            self.services,
            self.entrance,
            self.tenants,
            tenant,
            worker,
            settings,
            substitutes,
            on_status,
        )

    def place(self, name: str, key: Hashable | None) -> tuple[TenantState, SupervisedWorker]:
        """New tenants, and new keys, take the workers in turn. A tenant stays where it began."""
        workers, index = len(self.workers), None
        if isinstance(key, int):
            index = key % workers
        elif key is not None and workers > 1:
            if len(self._keys) < _KEYS_IN_TURN:
                self._keys.setdefault(key, len(self._keys) % workers)
            index = self._keys.get(key, hash((key,)) % workers)  # The tuple mixes its bits.
        if (tenant := self.tenants.find(name)) is None:
            limits, turn = self.services.limits, next(self._arrivals) % workers
            share = Share(name, limits, self.services.tasks, self._pools)
            tenant = TenantState(share, limits, turn if index is None else index)
        return tenant, self.workers[tenant.worker if index is None else index]

    async def recover(self) -> None:
        """Forget the strikes and the suspended tenants, and reload the mods that were shut off."""
        for tenant in self.tenants:
            tenant.forgive()
        errors: list[StartError] = []
        for supervised in self.workers:
            await supervised.worker.settled()
            supervised.strikes = 0
            try:
                await supervised.worker.mend()
            except StartError as error:  # The other workers' mods come back all the same.
                errors.append(error)
        async with anyio.create_task_group() as group:
            for session in self.sessions:
                if session.has_suspended_mods:
                    group.start_soon(session.recover)
                    await anyio.lowlevel.checkpoint()
        if errors:
            raise errors[0]

    async def end_sessions(self) -> None:
        """Close the embedder's sessions as it would have, so that their mods hear `session.end`."""

        async def end(session: SessionState) -> None:
            try:
                await session.end()
            except BaseException as error:
                if not (isinstance(error, Exception) or is_stray(error)):
                    raise
                log.exception("session.end failed", tenant=session.tenant.name)

        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as group:
                for session in self.sessions:
                    if session.updater is not None:  # Not a trial's, a shadow's or a scan's.
                        group.start_soon(end, session)

    def close_sessions(self) -> None:
        self._closed = True
        for session in self.sessions:
            session.close()

    async def aclose(self) -> None:
        self.close_sessions()
        for supervised in self.workers:
            await supervised.worker.aclose()

    def _forget(self, tenant: TenantState) -> None:
        self.services.programs.forget(tenant.name)
        for listener in self.on_forgotten:
            listener(tenant)
