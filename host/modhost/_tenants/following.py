"""Keeps sessions in step with what their tenant has installed.

A change only marks a tenant's sessions. Each then catches up when it is next used, before any
event or call of a mod goes through it, so idle sessions cost a change next to nothing.
"""

from collections.abc import Callable
from itertools import islice

import anyio

from modhost._base.errors import CallError, LoadError, ModhostError
from modhost._base.log import log
from modhost._base.records import Caller
from modhost._base.shares import Share
from modhost._dispatch.host_dispatch import Bottom, HostDispatch
from modhost._dispatch.watcher import Tap
from modhost._instances.program import ModSpec
from modhost._lifecycle.session import SessionState
from modhost._lifecycle.standing import arrange
from modhost._lifecycle.supervisor import Supervisor
from modhost._store import tenants as tables
from modhost._store.database import Sql
from modhost._tenants.document import Document, decode
from modhost._tenants.metering import Metering
from modhost._tenants.records import Audit, Recorder
from modhost._tenants.setups import HOSTS_FAULT, Setup, SetupMaker
from modhost._tenants.shadows import Shadows
from modhost_abi.events.event import Event
from modhost_abi.values import Value
from modhost_abi.wire.records import Failure

_RETRY_SECONDS = 1
_UPDATED_AT_ONCE = 16
_UPDATE_WAIT_SECONDS = 2


class TenantMods:
    """One tenant's setup on this host, and the sessions that follow it."""

    def __init__(
        self,
        name: str,
        has_document: bool,
        supervisor: Supervisor,
        resolver: SetupMaker,
        metering: Metering,
        audit: Audit,
    ) -> None:
        self.name = name
        self.account = metering.account(name)
        self.account.on_quota = self._mark_sessions
        self.audit = audit
        self.shadows = Shadows(supervisor, metering, self.account, audit)
        self.followers: dict[Follower, None] = {}  # The newest last.
        self.changing = anyio.Lock(fast_acquire=True)  # Held by whoever edits the document.
        self.has_document = has_document
        self.latest: Setup | None = None  # The last one made, whether or not it still holds.
        self.is_current = False
        self._supervisor = supervisor
        self._resolver = resolver
        self._metering = metering
        self._changes = 0
        self._resolving = anyio.Lock(fast_acquire=True)
        self._failed: tuple[float, ModhostError] | None = None
        if not has_document and not resolver.host_mods:
            self.latest, self.is_current = Setup(supervisor.services.limits), True

    @property
    def share(self) -> Share:
        return self._supervisor.place(self.name, None)[0].share

    async def read(self) -> tuple[int, Document]:
        def read(sql: Sql) -> tuple[int, Document]:
            revision, text = tables.document(sql, self.name)
            return revision, decode(text)

        return await self._supervisor.services.store.run(self.name, read)

    def outdate(self, tried: Setup | None = None) -> None:
        """The document may have changed. `tried` has specs that the next setup can use again."""
        self.has_document, self.is_current, self._failed = True, False, None
        self.latest = tried or self.latest
        self._changes += 1
        self.shadows.suspend()
        self._mark_sessions()

    async def update_newest(self) -> None:
        """So that `session.mods` and `session.tools` show a change at once, where few are open."""
        with anyio.move_on_after(_UPDATE_WAIT_SECONDS):
            for follower in list(islice(reversed(self.followers), _UPDATED_AT_ONCE)):
                await follower.update()

    async def current(self) -> Setup:
        async with self._resolving:
            while not self.is_current or self.latest is None:
                # Those who waited here while the store failed must not each wait for it again.
                if self._failed is not None and self._failed[0] > anyio.current_time():
                    raise self._failed[1].with_traceback(None)
                await self._resolve()
            return self.latest

    async def _resolve(self) -> None:
        changes = self._changes
        try:
            revision, document = await self.read() if self.has_document else (0, Document())
            setup = await self._resolver.resolve(self.share, document, self.latest, {})
            self.account.set_limits(setup.limits)
            if self.has_document:
                await self._metering.refresh(self.account)
        except ModhostError as error:
            if changes == self._changes:
                self._failed = (anyio.current_time() + _RETRY_SECONDS, error)
            return
        self.latest = setup
        if changes == self._changes:
            self.has_document, self.is_current = bool(revision), True
            self.shadows.follow(setup.shadows)

    def _mark_sessions(self) -> None:
        for follower in self.followers:
            follower.mark()


class Follower:
    """One session's. It is also that session's `Updater`, `Hold` and `Watcher`."""

    __slots__ = (
        "_failure",
        "_has_shadows",
        "_is_marked",
        "_mods",
        "_on_close",
        "_recorder",
        "_released",
        "_retry_at",
        "_session",
        "_updating",
    )

    def __init__(
        self,
        mods: TenantMods,
        session: SessionState,
        on_close: Callable[[TenantMods], None],
    ) -> None:
        self._mods = mods
        self._session = session
        self._on_close = on_close
        self._recorder = Recorder(mods.audit, mods.account, session.id)
        self._failure: Failure | None = None
        self._retry_at = 0.0
        self._is_marked = self._has_shadows = False
        self._updating: anyio.Event | None = None
        self._released: anyio.Event | None = None  # Background calls wait for it.
        mods.followers[self] = None
        session.updater = self
        setup = mods.latest
        if mods.is_current and setup and not (setup.specs or mods.account.out_of_quota):
            self._prepare(setup)
            self._finish(setup)
        else:
            self.mark()

    # Keeping the session's mods

    def mark(self) -> None:
        session = self._session
        session.is_behind = self._is_marked = True
        session.parts.mod_order.hold = self
        self._retry_at = 0
        if self._released is not None:
            self._release_calls()

    async def update(self) -> Failure | None:
        """Why the session must refuse, if it must."""
        while self._session.is_behind and not self._session.closed:
            if self._updating is None:
                if self._retry_at > anyio.current_time():
                    return self._failure
                # In a task, so that a caller who is cancelled leaves no change half made.
                self._updating = anyio.Event()
                self._session.services.tasks.spawn(self._update, self._updating)
            await self._updating.wait()
            if self._failure is not None and not self._is_marked:
                return self._failure
        return None

    async def release(self, spec: ModSpec) -> None:
        """Return once the mod may make a call outside any dispatch, as from a timer."""
        while await self.update() or (self._mods.account.out_of_quota and not spec.is_the_hosts):
            self._released = self._released or anyio.Event()
            await self._released.wait()

    def close(self) -> None:
        mods = self._mods
        del mods.followers[self]
        mods.shadows.on_session_closed()
        if self._updating is not None:
            self._updating.set()
        self._on_close(mods)

    async def _update(self, done: anyio.Event) -> None:
        session, self._is_marked = self._session, False
        self._failure = Failure("", "start", "its mods could not be loaded")
        setup = None
        try:
            setup = await self._mods.current()
            self._prepare(setup)
            await arrange(session, setup.specs)
            self._failure = None
            self._finish(setup)
        except ModhostError as error:
            if not session.closed:
                self._fail(error, setup)
        finally:
            self._updating = None
            done.set()

    def _prepare(self, setup: Setup) -> None:
        session, mods = self._session, self._mods
        session.tenant.limits = setup.limits
        self._recorder.private = frozenset(spec.id for spec in setup.own)
        if mods.has_document or mods.audit.on_record is not None:
            session.parts.dispatcher.watcher = self
            session.parts.callbacks.on_say = self._recorder.said

    def _finish(self, setup: Setup) -> None:
        session, mod_order, limits = self._session, self._session.parts.mod_order, setup.limits
        self._has_shadows = bool(setup.shadows)
        why = f"its tenant has used up Limits.cpu_quota_ms ({limits.cpu_quota_ms:,.0f}) for now"
        mod_order.pause(why if self._mods.account.out_of_quota else None)
        if not self._is_marked:
            session.is_behind = False
            mod_order.hold = self if self._mods.account.out_of_quota else None
            self._release_calls()

    def _fail(self, error: ModhostError, setup: Setup | None) -> None:
        why = str(error.__cause__ or error) if isinstance(error, CallError) else str(error)
        log.warning("session refuses", tenant=self._mods.name, reason=why)
        self._failure = Failure(
            error.mod if isinstance(error, LoadError) else "", "start", str(error)
        )
        for_the_tenant = isinstance(error, CallError) or (
            isinstance(error, LoadError) and not (setup and setup.blames_the_host(error))
        )
        self._recorder.add(None, "failure", str(error) if for_the_tenant else HOSTS_FAULT)
        if not self._is_marked:
            self._retry_at = anyio.current_time() + _RETRY_SECONDS

    def _release_calls(self) -> None:
        released, self._released = self._released, None
        if released is not None:
            released.set()

    # Watching its dispatches

    def on_failure(self, caller: Caller, reason: str) -> None:
        if self._session.parts.dispatcher.watcher is self:
            self._recorder.add(caller, "failure", reason)

    def wants(self, event: str) -> bool:
        return self._has_shadows and bool(self._mods.shadows.listeners(event))

    def tap(self, event: Event, e: Value, bottom: Bottom) -> Tap | None:
        return (
            self._mods.shadows.tap(self._session, event, e, bottom) if self._has_shadows else None
        )

    def record(self, dispatch: HostDispatch, e: Value, result: Value | None) -> None:
        self._recorder.dispatched(dispatch, e, result)
