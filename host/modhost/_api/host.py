"""The host: it owns the workers and the store, and opens sessions.

The supervisor takes as long to import as a worker takes to start. So a worker is started first,
and this module imports the supervisor and what stands on it only inside its functions.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import asdict
from importlib import import_module
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import anyio

from modhost._base.choices import check_choice, event_names
from modhost._base.errors import FORKED, InvalidValue, ModhostError, StartError
from modhost._base.grants import Grants
from modhost._base.lifetime import Lifetime
from modhost._base.records import (
    JsonText,
    Notice,
    OnFailure,
    OnOutage,
    Question,
    Record,
    Restart,
    Surface,
    Tier,
    Usage,
)
from modhost._process.launcher import Launcher, fit_to_memory
from modhost._tenants.sealing import Sealer, SecretKey
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value, checked

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from modhost._api.bridge import Bridge
    from modhost._api.host_mods import GivenMod
    from modhost._api.inspection import Inspection
    from modhost._api.mod import StatusChange
    from modhost._api.session import Session
    from modhost._api.telemetry import Telemetry
    from modhost._api.tenant import Tenant
    from modhost._lifecycle.loaded_mod import LoadedMod
    from modhost._lifecycle.session import SessionState
    from modhost._lifecycle.supervisor import Supervisor
    from modhost._packages import Package
    from modhost._process.compiler import Compiler
    from modhost._tenants.registry import Registry
    from modhost_abi.events.event import Event

_METHOD = re.compile(r"[A-Za-z_]\w*\.[A-Za-z_]\w*", re.ASCII)
_EVENT = re.compile(r"[\w-]+(\.[\w-]+)+", re.ASCII)


class Host:
    """Use it as `async with Host() as host`. Leaving closes the sessions that are still open, and
    ends every process, thread and task.

    `store` is a `sqlite://` or `postgresql://` URL. `on_failure="skip"` lets an event go on past
    a guard that fails. `on_status` hears every change of a mod's status, and `restart` reloads
    crashed mods. `managed_only` loads no sandboxed `user` mod, and `safe_mode` no sandboxed mod.
    `one_wall` accepts a worker that seccomp cannot confine; so does `MODHOST_ONE_WALL=1`.
    Spans and metrics go to the providers given, or to OpenTelemetry's global ones at the start.

    Every session loads `mods` before its tenant's: paths, `register` functions, or dicts of
    `Session.load`'s arguments. `secret_key` encrypts installed mods' sensitive options.
    `on_record` gets each decision, failure and log line, and with `record_contents` the events.
    While the store cannot be reached, sessions refuse, since a tenant may have installed a guard
    meanwhile; with `on_outage="serve"` they go on with the mods that this host knows of.
    """

    def __init__(
        self,
        *,
        limits: Limits | None = None,
        workers: int = 1,
        store: str | os.PathLike[str] | None = None,
        mods: Iterable[GivenMod] = (),
        secret_key: SecretKey | Sequence[SecretKey] | None = None,
        on_record: Callable[[Record], object] | None = None,
        record_contents: bool = False,
        on_failure: OnFailure = "refuse",
        on_outage: OnOutage = "refuse",
        on_status: Callable[[StatusChange], object] | None = None,
        restart: Restart | None = None,
        managed_only: bool = False,
        safe_mode: bool = False,
        one_wall: bool | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        check_choice("on_failure", on_failure, OnFailure)
        check_choice("on_outage", on_outage, OnOutage)
        if type(workers) is not int or workers < 1:
            raise ValueError(f"workers must be a positive whole number, not {workers!r}")
        self.limits = fit_to_memory(limits or Limits(), workers)
        if one_wall is None:
            one_wall = os.environ.get("MODHOST_ONE_WALL") == "1"
        self._launcher = Launcher(self.limits, one_wall)
        self._worker_count = workers
        self._store_url = store
        if isinstance(mods, str | os.PathLike | Mapping):
            raise TypeError(f"mods must be a list, such as [{mods!r}]")
        self._mods = list(mods)
        self._sealer = Sealer(secret_key)
        self._on_record = on_record
        self._record_contents = record_contents
        self._on_failure = on_failure
        self._on_outage = on_outage
        self._events: dict[str, Event] = {}
        self._providers: dict[str, Callable[..., Any]] = {}
        self._on_status = on_status
        self._restart = restart
        self._managed_only = managed_only
        self._safe_mode = safe_mode
        self._telemetry: Telemetry | None = None
        self._otel = (tracer_provider, meter_provider)
        self._lifetime: Lifetime | None = None
        self._running: Supervisor | None = None
        self._registry: Registry | None = None

    async def __aenter__(self) -> Self:
        if self._running is not None or self._lifetime is not None:
            raise ModhostError("This host has been entered already; make a new one")
        try:
            self._launcher.start_ahead(1)
            self._lifetime = Lifetime(self._serving())
            await self._lifetime.open()
        except BaseException as error:
            self._lifetime = None
            await self._launcher.aclose()
            if isinstance(error, OSError):
                raise StartError(f"The worker cannot start: {error}") from error
            raise
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        lifetime, running = self._lifetime, self._running
        if lifetime is None or running is None or running.entrance.pid != os.getpid():
            self._lifetime = None
            return
        try:
            await running.end_sessions()
        finally:
            self._lifetime = None
            if self._telemetry is not None:
                self._telemetry.sample_all(running)
            running.close_sessions()
            await lifetime.close()

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        stack = AsyncExitStack()
        try:
            from modhost._api.bridge import Bridge
            from modhost._base.tasks import Tasks
            from modhost._lifecycle.parts import Services
            from modhost._lifecycle.programs import Programs
            from modhost._lifecycle.supervisor import Supervisor
            from modhost._process.compiler import Compiler
            from modhost._store import open_store

            import_module("modhost._api.session")  # Now, while the worker starts.
            store = await stack.enter_async_context(open_store(self._store_url, self.limits))
            compiler = Compiler(self._launcher)
            # The clean-up is pushed first, so that it runs once the tasks have ended.
            stack.push_async_callback(self._close, compiler)
            tasks = Tasks(await stack.enter_async_context(anyio.create_task_group()))
            stack.callback(tasks.cancel)
            self._bridge = Bridge(tasks)
            stack.callback(self._bridge.close)
            self._telemetry = telemetry = self._find_telemetry()
            services = Services(
                limits=self.limits,
                tasks=tasks,
                store=store,
                programs=Programs(self.limits, compiler),
                declared=self._events,
                providers=self._providers,
                tracer=telemetry,
                restart=self._restart,
                managed_only=self._managed_only,
                safe_mode=self._safe_mode,
            )
            self._running = Supervisor(services, self._launcher, self._worker_count, self._announce)
            self._registry = await self._open_registry(self._running)
            await self._running.start()
            if telemetry is not None:
                self._running.on_forgotten.append(telemetry.forget)
                tasks.spawn(telemetry.keep_sampling, self._running)
            yield
        finally:
            # The task group is not told of an error, which it would wrap in a group.
            if self._running is None or self._running.entrance.pid == os.getpid():
                await stack.aclose()

    async def _open_registry(self, supervisor: Supervisor) -> Registry:
        from modhost._api.host_mods import read_host_mods
        from modhost._tenants.records import Audit
        from modhost._tenants.registry import Registry

        tasks, mods = supervisor.services.tasks, []
        if self._mods:
            mods = await tasks.in_thread(read_host_mods, self._mods, self._on_failure, self.limits)
        audit = Audit(tasks, self._on_record, self._record_contents)
        skips, refuses = self._on_failure == "skip", self._on_outage == "refuse"
        registry = Registry(supervisor, mods, self._sealer, skips, audit, refuses)
        await registry.start()
        return registry

    def _find_telemetry(self) -> Telemetry | None:
        # Nobody can have set up an SDK without importing its API.
        if not sys.modules.keys() & {"opentelemetry.trace", "opentelemetry.metrics"}:
            return None
        from modhost._api.telemetry import telemetry_for

        return telemetry_for(*self._otel)

    def _announce(
        self, session: SessionState, mod: LoadedMod, reason: str, restart_in_ms: float | None
    ) -> None:
        if self._on_status is not None:
            from modhost._api.mod import StatusChange, public_mod

            change = StatusChange(public_mod(session, mod), mod.status, reason, restart_in_ms)
            session.services.tasks.notify(self._on_status, change)

    async def _close(self, compiler: Compiler) -> None:
        if self._running is not None:
            with anyio.CancelScope(shield=True):
                await self._running.aclose()
                if self._registry is not None:
                    await self._registry.metering.aclose()
                await compiler.aclose()
                await self._running.services.tasks.end_threads()

    @property
    def _supervisor(self) -> Supervisor:
        if self._running is None or self._lifetime is None:
            raise ModhostError("The host is not running; use it inside `async with Host()`")
        if self._running.entrance.pid != os.getpid():
            raise ModhostError(FORKED)
        return self._running

    def _tenants(self) -> Registry:
        assert self._supervisor and self._registry
        return self._registry

    def tenant(
        self,
        name: str,
        *,
        worker: Hashable | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Tenant:
        """A tenant's installed mods. The session in which a change is tried gets `worker` and
        `context`, so give a context like those of its real sessions."""
        from modhost._api.tenant import Tenant
        from modhost._tenants.inert import TrialSettings

        _check_tenant(name)
        trial = TrialSettings(worker, _checked_context(context or {}, self.limits))
        return Tenant(name, trial, self._tenants)

    def provide(self, name: str, function: Callable[..., Any]) -> None:
        """Serve `$.noun.method` with `function(caller, e)`, which may be async or blocking.
        Raise `CallError` to reject with a message; a mod learns nothing of any other error."""
        _check_provider(name, function)
        self._providers[name] = function

    def declare(self, name: str, *, gate: bool = True, pinned: Iterable[str] = ()) -> None:
        """Add an event. Hooks cannot change its `pinned` fields. On a `gate`, a guard that fails
        answers {"deny": why}; otherwise it is skipped."""
        from modhost_abi.events.catalogue import EVENTS
        from modhost_abi.events.event import custom

        if not _EVENT.fullmatch(name) or name in EVENTS:
            raise ValueError(f'{name!r} must be a new dotted name, such as "order.place"')
        if isinstance(pinned, str):  # It would pin each letter, and leave the field open.
            raise TypeError(f"pinned must be a list of fields, such as [{pinned!r}]")
        self._events[name] = custom(name, gate=gate, pinned=pinned)
        for session in [] if self._running is None else self._running.sessions:
            session.parts.mod_order.reset()  # Their routes hold the event as it was.

    def session(
        self,
        tenant: str,
        *,
        cores: Mapping[str, Callable[..., Any]] | None = None,
        ask: Callable[[Question], Any] | None = None,
        worker: Hashable | None = None,
        on_notice: Callable[[Notice], object] | None = None,
        provide: Mapping[str, Callable[..., Any]] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        id: str | None = None,
        raises: Iterable[str] | None = None,
        context: Mapping[str, Any] | None = None,
        surface: Surface | None = None,
        mcp_json_text: JsonText = "deny",
    ) -> Session:
        """Open a session, to be used with `async with`. It has the host's mods and its tenant's.

        `cores` answer the events that mods raise, and `provide` is `Host.provide` for this
        session alone. `ask` reaches a person, and returns their answer or None. `on_notice` gets
        what mods show or print, which is otherwise logged. `env` and `cwd` are what mods see;
        without a `cwd`, only those with a file or process grant see the server's own.
        Sessions with the same `worker` key share a worker, and different keys are spread out.
        `raises` is `Session.will_raise`, said before any mod loads.
        `context` says whose conversation it is; mods read it with `$.session.context`.
        `surface` tells mods that panes are drawn, and on what; many open none otherwise.
        `mcp_json_text` is for JSON text in an MCP tool's argument that may be a text or a value:
        "parse" if the servers do, as those of the Python MCP SDK, or "keep" if none does.
        """
        from modhost._api.session import Session
        from modhost._capabilities.table import capability_named
        from modhost._lifecycle.parts import SessionSettings

        supervisor = self._supervisor
        _check_tenant(tenant)
        if surface is not None:
            check_choice("surface", surface, Surface)
        check_choice("mcp_json_text", mcp_json_text, JsonText)
        for name, function in (provide or {}).items():
            _check_provider(name, function)
        if sealed := [name for name in cores or () if capability_named(name).sealed]:
            raise ValueError(f"the host serves {min(sealed)} itself; hook it to change that")
        settings = SessionSettings(
            id=id or os.urandom(16).hex(),
            cwd=os.path.abspath(cwd) if cwd else None,
            env=env or {},
            cores=cores or {},
            providers=provide or {},
            ask=ask,
            on_notice=on_notice,
            raises=None if raises is None else event_names(raises),
            surface=surface,
            context=_checked_context(context or {}, self.limits),
        )
        state = supervisor.open_session(tenant, worker, settings)
        self._tenants().follow(state)
        return Session(state, self._on_failure, self._bridge, mcp_json_text)

    async def inspect(
        self,
        source: str | os.PathLike[str] | Package | bytes,
        *,
        filename: str | None = None,
        tenant: str = "inspection",
        tier: Tier = "user",
        grants: Grants | None = None,
    ) -> Inspection:
        """Scan a mod without running it: what it hooks and calls, and the grants that it needs.
        Bytes need a `filename`. The work counts against `tenant`. Raises `LoadError` if the files
        are no mod at all."""
        from modhost._api.inspection import inspect
        from modhost._lifecycle.parts import SessionSettings

        check_choice("tier", tier, Tier)
        _check_tenant(tenant)
        # Unlike a real session, this one is not given the tenant's mods.
        with closing(self._supervisor.open_session(tenant, None, SessionSettings(id=""))) as state:
            return await inspect(state, source, tier, grants or Grants(), filename)

    @property
    def worker_pids(self) -> list[int]:
        """Of the workers that are running now."""
        workers = [] if self._running is None else self._running.workers
        return [each.worker.process.pid for each in workers if each.worker.state == "serving"]

    @property
    def lockdown(self) -> dict[str, str]:
        """Each wall around the workers: "applied", or the reason why it is not."""
        return dict(self._supervisor.workers[0].worker.process.lockdown)

    async def recover(self) -> None:
        """Forget the strikes and the suspended tenants, and reload the mods that were shut off."""
        await self._supervisor.recover()

    async def drain(self, timeout_ms: float = 30_000) -> bool:
        """Refuse new dispatches, and wait for those in flight. Returns whether they all ended."""
        supervisor = self._supervisor
        supervisor.entrance.draining = True
        with anyio.move_on_after(timeout_ms / 1000):
            while any(tenant.dispatches for tenant in supervisor.tenants):
                await anyio.sleep(0.01)
            return True
        return False

    def usage(self, tenant: str) -> Usage:
        """All that a tenant's mods have used since the host started. Of the tenants that have no
        open session, only the 10,000 that went last are remembered."""
        known = self._supervisor.tenants.find(tenant)
        return Usage() if known is None else known.usage

    def status(self) -> dict[str, Any]:
        """The workers, tenants, sessions and mods, as JSON-shaped data."""
        from modhost._api.mod import describe, public_mod

        supervisor = self._supervisor
        tenants: dict[str, dict[str, Any]] = {
            tenant.name: {
                "usage": asdict(tenant.usage),
                "dispatches": tenant.dispatches,
                "failures": dict(tenant.failures),
                "suspended": tenant.suspended,
                "sessions": {},
            }
            for tenant in supervisor.tenants
            if tenant.name.isprintable()  # The others are where shadows run.
        }
        for session in supervisor.sessions:
            if session.updater is not None:  # Otherwise it is a trial's, a shadow's or a scan's.
                mods = [describe(public_mod(session, mod)) for mod in session.mods]
                tenants[session.tenant.name]["sessions"][session.id] = mods
        workers = [worker.describe() for worker in supervisor.workers]
        return {"draining": supervisor.entrance.draining, "workers": workers, "tenants": tenants}

    async def export_store(self, tenant: str) -> dict[str, dict[str, Any]]:
        """All that a tenant's mods have stored, by mod id and key."""
        return await self._supervisor.services.store.export(tenant)

    async def erase_store(self, tenant: str, id: str | None = None) -> None:
        """Delete what a tenant's mods have stored, or only what the mod with this `id` has."""
        await self._supervisor.services.store.erase(tenant, None if id is None else [id])


def supervisor_of(host: Host) -> Supervisor:
    """For modhost's own tools, such as the test kits and chaos."""
    return host._supervisor


def bridge_of(host: Host) -> Bridge:
    """For the blocking API."""
    return host._bridge


def _check_tenant(name: object) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f"a tenant's name must be printable text, not {name!r}")


def _checked_context(context: Mapping[str, Any], limits: Limits) -> Value:
    try:
        return checked(dict(context), limits.message_bytes, limits.message_depth)
    except InvalidShape as invalid:
        raise InvalidValue(f"context: {invalid}") from None


def _check_provider(name: str, function: object) -> None:
    from modhost._capabilities.table import capability_named
    from modhost_abi.events.calls import CALLS
    from modhost_abi.events.catalogue import EVENTS

    if not _METHOD.fullmatch(name) or name.startswith("plugin."):
        raise ValueError(f'{name!r} must be a noun and a method, such as "shop.price"')
    if capability_named(name).sealed:
        raise ValueError(f"the host serves {name} itself; hook it to change that")
    if (name in EVENTS and not EVENTS[name].op) or (name in CALLS and name not in EVENTS):
        raise ValueError(f"{name} is an engine event; give it a core with Host.session(cores=...)")
    if not callable(function):
        raise TypeError(f"the provider of {name} must be a function of (caller, e)")
