"""The state behind one session: its mods, and what a worker's death does to them."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from inspect import isawaitable
from threading import get_ident
from time import monotonic
from types import CoroutineType
from typing import Any, Protocol

import anyio
import anyio.lowlevel

from modhost._base.callbacks import Function
from modhost._base.errors import FORKED, LimitExceeded, LoadError, ModhostError
from modhost._base.grants import Grants
from modhost._base.locks import SmallLock, wait_out
from modhost._base.records import Caller, Trace
from modhost._base.tasks import is_cancelled
from modhost._dispatch.chain import ROOT, Chain
from modhost._dispatch.cores import from_embedder
from modhost._dispatch.defaults import completed
from modhost._dispatch.dispatcher import above
from modhost._dispatch.ending import ENDINGS
from modhost._dispatch.gateway import Into, refusal_without
from modhost._instances.instance import Instance
from modhost._instances.program import ModSource, ModSpec
from modhost._lifecycle.blame import SupervisedWorker
from modhost._lifecycle.entrance import Entrance
from modhost._lifecycle.integration import Integration
from modhost._lifecycle.loaded_mod import LoadedMod
from modhost._lifecycle.loading import InstanceLoader
from modhost._lifecycle.parts import Services, SessionParts, SessionSettings, Substitutes
from modhost._lifecycle.tenants import Tenants, TenantState
from modhost._process.process import Process
from modhost_abi.values import flat_text
from modhost_abi.wire.records import USER, Failure

# Also given the reason, and how soon the mod restarts.
OnStatus = Callable[["SessionState", LoadedMod, str, float | None], None]


class Updater(Protocol):
    """Gives a session its standing mods: the host's own, and its tenant's."""

    async def update(self) -> Failure | None:
        """Returns why the session still lacks one of them, if it does."""

    def on_failure(self, caller: Caller, reason: str) -> None:
        """A mod has stopped working."""

    def close(self) -> None: ...


class SessionState:
    def __init__(
        self,
        services: Services,
        entrance: Entrance,
        tenants: Tenants,
        tenant: TenantState,
        supervised: SupervisedWorker,
        settings: SessionSettings,
        substitutes: Substitutes,
        on_status: OnStatus | None,
    ) -> None:
        self.services = services
        self.tenant = tenant
        self.worker = supervised.worker
        self.id = settings.id
        self.parts = SessionParts(services, tenant, settings, substitutes)
        self.loader = InstanceLoader(services, tenant, self.worker, self.parts)
        self.settings = settings
        self.integration = Integration(self.parts, settings.raises)
        self.closed = False
        self.updater: Updater | None = None
        self.is_behind = False  # Its updater has to update it before anything goes through it.
        self._entrance = entrance
        self._tenants = tenants
        self._supervised = supervised
        self._on_status = on_status
        self._gateway = self.parts.gateway
        self._mods: dict[str, LoadedMod] = {}
        self._loading = SmallLock()  # Each mod is judged by all before it.
        self._process = self.worker.process  # Its mods run there, or are coming back there.
        self._reviving: anyio.Event | None = None  # Dispatches and loads wait for it.
        self._ended = False  # `session.end` has been raised.
        self._closing: anyio.Event | None = None  # Set once a close that raises it is over.
        self._closer = 0  # The id of that close's task.
        tenants.arrive(tenant)
        supervised.sessions[self] = None

    @property
    def mods(self) -> list[LoadedMod]:
        """In the order of the chain."""
        return [self._mods[member.name] for member in self.parts.mod_order.chain.members]

    @property
    def loaded(self) -> Iterable[LoadedMod]:
        return self._mods.values()

    @property
    def has_suspended_mods(self) -> bool:
        return any(mod.status == "suspended" for mod in self._mods.values())

    def check_open(self) -> None:
        if (thread := self._entrance.thread) != get_ident():
            if thread is None:
                raise ModhostError(FORKED)
            raise ModhostError("This host runs on another thread's loop; use modhost.blocking")
        if self.closed:
            raise ModhostError("This session is closed")

    # Dispatching

    async def dispatch(
        self,
        name: str,
        fields: Mapping[str, Any],
        core: Function | None,
        trace: Trace | None,
        into: Into | None,
    ) -> Any:
        entrance, gateway, tenant = self._entrance, self._gateway, self.tenant
        if self.closed or entrance.thread != get_ident():
            self.check_open()
        if name != "session.end":  # Mods save their work there, so nothing turns it away.
            if entrance.draining:
                raise ModhostError("The host is draining, and takes no more dispatches")
            if tenant.dispatches >= (most := tenant.limits.queued_dispatches):
                why = f"{tenant.name} has Limits.queued_dispatches ({most:,}) in flight"
                raise LimitExceeded(why)
        tenant.dispatches += 1
        try:
            await entrance.check_cancelled()
            if self.is_behind or monotonic() > entrance.fresh_until:
                failure = await self.update(name == "session.end")
                if failure and name != "session.end":
                    return refusal_without(gateway.event_to_raise(name, into is not None), failure)
            whole = completed(gateway.facts, name, fields)
            if self._reviving is not None or not self._process.alive:
                await self.ready()  # A mod that starts anew may register other hooks.
            way = gateway.way_of(name, into is not None)
            if (
                not way.is_optional
                or core is None
                or trace is not None
                or (plain := gateway.unmatched(way, whole)) is None
            ):
                e = gateway.checked_event(way.event, whole)
                if name == "session.end":
                    self._ended = True
                return await gateway.through_mods(way, e, core, trace, into, self._ready_chain)
            if next(entrance.loop_is_due):
                # Under asyncio, a task that has been in a cancel scope is quicker to check.
                await anyio.lowlevel.cancel_shielded_checkpoint()
                await entrance.check_cancelled()
            result = core(plain)
            if type(result) is CoroutineType or isawaitable(result):
                result = await result
            if flat_text(result, gateway.limits.message_bytes):
                return result
            return from_embedder(gateway.limits, result, name, "result").data
        finally:
            tenant.dispatches -= 1

    async def traced_dispatch(
        self,
        name: str,
        fields: Mapping[str, Any],
        core: Function | None,
        trace: Trace | None,
        into: Into | None,
    ) -> Any:
        """Takes the place of `dispatch` on a host that has telemetry."""
        tracer = self.services.tracer
        assert tracer is not None
        return await tracer.dispatch(
            self.tenant.name,
            self.id,
            self._gateway.event_to_raise(name, streaming=into is not None),
            trace,
            lambda trace: self.dispatch(name, fields, core, trace, into),
        )

    def hears(self, name: str, fields: Mapping[str, Any] | None = None) -> bool:
        """False only if no hook, and no core of the session's, can run for this event."""
        if self.closed or self.is_behind or self._reviving is not None or not self._process.alive:
            return True
        return monotonic() > self._entrance.fresh_until or self._gateway.hears(name, fields)

    async def catch_up(self) -> None:
        """Return once the worker has run all that this tenant has sent it so far."""
        await self.worker.process.drained(self.tenant.name, next(self.services.ids)).wait()

    # Loading

    @property
    def _start_patience(self) -> float:
        """The seconds that a `session.start` is waited for, where the wait must have an end."""
        limits = self.services.limits
        return (2 * limits.hook_ms + limits.hang_ms) / 1000

    async def update(self, is_ending: bool = False) -> Failure | None:
        """Take on the standing mods as they are now. Returns why one is missing, if one is."""
        failure = None
        await self._entrance.wait_for_news()
        if self.is_behind and self.updater is not None:
            # A `session.start` may wait for a person, or for the provider that is dispatching.
            hurried = is_ending or above.get().depth
            failure = Failure("", "start", "a session.start has not ended")
            with anyio.move_on_after(self._start_patience if hurried else None):
                failure = await self.updater.update()
        self.check_open()
        return failure

    async def load(self, read: Callable[[], Awaitable[ModSpec]]) -> LoadedMod:
        """Loads take their places in the order in which they were asked for."""
        self.check_open()
        async with self._loading:
            await self._entrance.check_cancelled()
            spec = await read()
            if self.is_behind and (failure := await self.update()):
                raise LoadError(f"{spec.name}: the mods before it did not load: {failure.message}")
            return await self.add(spec)

    async def add(self, spec: ModSpec) -> LoadedMod:
        if self.tenant.loads.must_wait():
            await self.tenant.loads.wait()
        while True:
            await self.ready()
            process = self.worker.process
            mod, sent = LoadedMod(self), process.queued_bytes
            try:
                await mod.load(spec)
            except LoadError:
                self.check_open()  # A close is no fault of the mod's.
                # A load that was asked for between a death and its discovery waits.
                if not process.closed or process.hung or process.has_read(sent + 1):
                    raise
                await self.ready()
                if self.worker.process is process:
                    raise
            else:
                return mod

    async def reload(
        self,
        mod: LoadedMod,
        source: ModSource | None = None,
        options: Mapping[str, Any] | None = None,
        grants: Grants | None = None,
    ) -> None:
        """What is None stays as it was."""

        async def revise(spec: ModSpec) -> ModSpec:
            spec = replace(
                spec,
                source=spec.source if source is None else source,
                options=spec.options if options is None else options,
                grants=grants or spec.grants,
            )
            programs, share = self.services.programs, self.tenant.share
            program = await programs.program(
                share, spec.source, spec.options, spec.grants, spec.name
            )
            return replace(spec, program=program)

        try:
            await mod.reload(revise)
        except LoadError:
            self.check_open()
            raise

    def why_no_loads(self, spec: ModSpec) -> str | None:
        if spec.program.register is not None:
            return None
        if self.tenant.suspended if self.parts.is_real else self.tenant.trials_suspended:
            return "this tenant's mods have killed the worker three times; see Host.recover()"
        if why := self._supervised.why_off(spec.tier):
            return f"{why}; see Host.recover()"
        if self.services.safe_mode:
            return "the host is in safe mode, which runs no sandboxed mod"
        if self.services.managed_only and spec.tier == USER:
            return "the host runs managed mods only"
        return None

    def check_welcome(self, mod: LoadedMod, spec: ModSpec) -> None:
        others = {name: each.spec for name, each in self._mods.items() if each is not mod}
        why = self.why_no_loads(spec)
        if mod.status == "suspended" and not self.tenant.suspended:
            why = None  # The embedder asked for this very mod back.
        if spec.name in others:
            why = "another plugin of that name loads first"
        # Two standing mods share an id only while a version of a new name takes over.
        elif any(
            each.id == spec.id and not (each.standing and spec.standing) for each in others.values()
        ):
            why = f"another mod here has the id {spec.id!r}, and so its store"
        elif missing := [name for name in spec.dependencies if name not in others]:
            why = f"it depends on {missing[0]!r:.80}; load that first"
        if why:
            raise LoadError(f"{spec.name}: {why}")

    async def start(self, instance: Instance, *, is_new: bool) -> Failure | None:
        return await self.loader.start(instance, is_new=is_new)

    def on_change(self, mod: LoadedMod, reason: str, restart_in_ms: float | None) -> None:
        if mod.status == "unloaded":
            del self._mods[mod.spec.name]
        else:
            self._mods[mod.spec.name] = mod
            self.integration.report(mod.spec.name)
            self.parts.panes.on_loaded(mod.spec.name)
        if reason and self.updater is not None:
            self.updater.on_failure(mod.instance.caller, reason)
        if self._on_status is not None:
            self._on_status(self, mod, reason, restart_in_ms)

    # A worker's death

    async def ready(self) -> None:
        """Wait out a respawn, and the return of this session's mods."""
        worker = self.worker
        while True:
            self.check_open()
            if worker.state == "respawning":
                await worker.settled()
            elif worker.state != "serving":
                self.enforce_shut_off()
                return
            elif not worker.process.is_alive():
                await anyio.sleep(0.001)  # The supervisor is about to notice.
            elif (back := self.revive()) is not None:
                await back.wait()
            else:
                return

    def revive(self) -> anyio.Event | None:
        process = self.worker.process
        if self._process is not process and not self.closed:
            self._process = process
            if sandboxed := [mod for mod in self.mods if mod.instance.process is not None]:
                self._lift(self._reviving)
                self._reviving = anyio.Event()
                self.services.tasks.spawn(self._revive, sandboxed, process, self._reviving)
        return self._reviving

    def enforce_shut_off(self) -> None:
        for mod in self.mods:
            if mod.status == "loaded" and mod.instance.process is not None:
                if why := self._supervised.why_off(mod.spec.tier):
                    mod.shut_off(why)

    async def recover(self) -> None:
        for mod in self.mods:
            if mod.status == "suspended":
                await mod.bring_back()

    async def _ready_chain(self) -> Chain:
        await self.ready()
        return self.parts.mod_order.chain

    async def _revive(self, mods: list[LoadedMod], process: Process, back: anyio.Event) -> None:
        """Give each mod a fresh instance, outermost first, then let dispatches in again."""

        async def lift_when_overdue() -> None:
            # A `session.start` may wait for a person, or for a dispatch that waits for it.
            # Guards that are not back by then refuse until they are.
            await anyio.sleep(self._start_patience)
            self._lift(back)

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(lift_when_overdue)
                for mod in mods:
                    while (
                        process.alive
                        and mod.status == "loaded"
                        and mod.instance.process is not process
                    ):
                        await mod.refresh(mod.instance)
                group.cancel_scope.cancel()
        finally:
            self._lift(back)
        await self.recover()  # Those that were off only because the worker could not start.

    def _lift(self, back: anyio.Event | None) -> None:
        if back is not None:
            back.set()
        if self._reviving is back:
            self._reviving = None

    # The end

    async def end(self) -> None:
        """Raise `session.end`, unless the embedder has, and close. Mods save their work there, so
        it has a task of its own, which outlasts a cancellation and a respawn."""
        if self.closed or self._entrance.pid != os.getpid():
            return
        errors: list[BaseException] = []
        if self._closing is None:
            if not self._end_is_heard():
                await self._end_unheard()
                return
            self.check_open()
            self._closing = anyio.Event()
            # Unlike `spawn`, this gives the event's core and its span the caller's context.
            self.services.tasks.group.start_soon(self._raise_end, errors)
        elif self._closer == anyio.get_current_task().id:  # The core would wait for itself.
            return
        await wait_out(self._closing)
        if errors:
            raise errors.pop()

    async def _end_unheard(self) -> None:
        try:
            if self.tenant.ends.must_wait():
                with anyio.CancelScope(shield=True):
                    await self.tenant.ends.wait()
        finally:
            self.close()

    async def _raise_end(self, errors: list[BaseException]) -> None:
        self._closer = anyio.get_current_task().id
        dispatch = self.dispatch if self.services.tracer is None else self.traced_dispatch
        try:
            if self.tenant.ends.must_wait():
                await self.tenant.ends.wait()
            async with self.tenant.share.ending():
                if self._end_is_heard():  # The host may have closed meanwhile.
                    await dispatch("session.end", {}, None, None, None)
        except BaseException as error:
            if is_cancelled():  # Otherwise even a CancelledError is the core's own.
                raise
            errors.append(error)
        finally:
            self.close()

    def _end_is_heard(self) -> bool:
        order = self.parts.mod_order
        return not (self._ended or self.closed) and any(
            order.is_hooked(event.name) and order.chain.route(event, None, ROOT).stops
            for event in ENDINGS
        )

    def close(self) -> None:
        """Dispatches still in flight must not get past a guard, so they see its loss."""
        if self.closed:
            return
        self.closed = True
        del self._supervised.sessions[self]
        for mod in reversed(list(self._mods.values())):
            mod.unload(for_good=False)
        self.parts.close()
        self._lift(self._reviving)
        if self._closing is not None:
            self._closing.set()
        self._tenants.leave(self.tenant)
        updater, self.updater = self.updater, None
        if updater is not None:
            updater.close()
