"""The host: it owns the workers and the store, and opens sessions."""

import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import anyio

from modhost._api.bridge import Bridge
from modhost._api.inspection import Inspection, inspect
from modhost._api.session import Session, check_choice
from modhost._base.errors import FORKED, ModhostError, StartError
from modhost._base.grants import Grants
from modhost._base.lifetime import Lifetime
from modhost._base.records import Notice, OnFailure, Question, Restart, StatusChange, Tier, Usage
from modhost._base.tasks import Tasks
from modhost._capabilities.served import SEALED
from modhost._mods.household import Household
from modhost._process.compiler import Compiler
from modhost._process.worker import Worker
from modhost._store import open_store
from modhost._supervisor import Supervisor
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event, custom
from modhost_abi.limits import Limits

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from modhost._api.telemetry import Telemetry

_METHOD = re.compile(r"[A-Za-z_]\w*\.[A-Za-z_]\w*", re.ASCII)
_EVENT = re.compile(r"[\w-]+(\.[\w-]+)+", re.ASCII)


class Host:
    """Use it as `async with Host() as host`. Leaving ends every process, thread and task.

    `store` is a `sqlite://` or `postgresql://` URL. `on_failure="skip"` lets an event go on past
    a guard that fails. `on_status` hears every change of a mod's status, and `restart` reloads
    crashed mods. `managed_only` loads no sandboxed `user` mod, and `safe_mode` no sandboxed mod.
    Spans and metrics go to the providers given, or to OpenTelemetry's global ones at the start.
    """

    def __init__(
        self,
        *,
        limits: Limits | None = None,
        workers: int = 1,
        store: str | os.PathLike[str] | None = None,
        on_failure: OnFailure = "refuse",
        on_status: Callable[[StatusChange], object] | None = None,
        restart: Restart | None = None,
        managed_only: bool = False,
        safe_mode: bool = False,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
    ) -> None:
        check_choice("on_failure", on_failure, OnFailure)
        if type(workers) is not int or workers < 1:
            raise ValueError(f"workers must be a positive whole number, not {workers!r}")
        self.limits = limits or Limits()
        self._worker_count = workers
        self._store_url = store
        self._on_failure = on_failure
        self._events: dict[str, Event] = {}
        self._providers: dict[str, Callable[..., Any]] = {}
        self._policy: dict[str, Any] = {
            "on_status": on_status,
            "restart": restart,
            "managed_only": managed_only,
            "safe_mode": safe_mode,
        }
        self._otel = (tracer_provider, meter_provider)
        self._lifetime: Lifetime | None = None
        self._running: Supervisor | None = None

    async def __aenter__(self) -> Self:
        if self._running is not None or self._lifetime is not None:
            raise ModhostError("This host has been entered already; make a new one")
        self._lifetime = Lifetime(self._serving())
        try:
            await self._lifetime.open()
        except BaseException as error:
            self._lifetime = None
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
        lifetime, self._lifetime = self._lifetime, None
        if lifetime is None or self._running is None or self._running.pid != os.getpid():
            return
        if self._running.telemetry is not None:
            self._running.telemetry.sample_all(self._running)
        for household in self._households():
            household.close()
        await lifetime.close()

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        stack = AsyncExitStack()
        try:
            store = await stack.enter_async_context(open_store(self._store_url, self.limits))
            # The clean-up is pushed first, so that it runs once the tasks have ended.
            stack.push_async_callback(self._close)
            tasks = Tasks(await stack.enter_async_context(anyio.create_task_group()))
            stack.callback(tasks.cancel)
            self._bridge = Bridge(tasks)
            stack.callback(self._bridge.close)
            self._running = Supervisor(
                limits=self.limits,
                tasks=tasks,
                store=store,
                compiler=Compiler(self.limits),
                workers=[Worker(self.limits, tasks) for _ in range(self._worker_count)],
                events=self._events,
                providers=self._providers,
                telemetry=self._telemetry(),
                **self._policy,
            )
            for worker in self._running.workers:
                await worker.start()
            if telemetry := self._running.telemetry:
                tasks.spawn(telemetry.keep_sampling, self._running)
            yield
        finally:
            # The task group is not told of an error, which it would wrap in a group.
            if self._running is None or self._running.pid == os.getpid():
                await stack.aclose()

    def _telemetry(self) -> "Telemetry | None":
        # Nobody can have set up an SDK without importing its API.
        if not sys.modules.keys() & {"opentelemetry.trace", "opentelemetry.metrics"}:
            return None
        from modhost._api.telemetry import telemetry_for

        return telemetry_for(*self._otel)

    async def _close(self) -> None:
        if self._running is not None:
            with anyio.CancelScope(shield=True):
                await self._running.aclose()

    @property
    def _supervisor(self) -> Supervisor:
        if self._running is None or self._lifetime is None:
            raise ModhostError("The host is not running; use it inside `async with Host()`")
        if self._running.pid != os.getpid():
            raise ModhostError(FORKED)
        return self._running

    def _households(self) -> list[Household]:
        workers = [] if self._running is None else self._running.workers
        return [household for worker in workers for household in worker.households]

    def provide(self, name: str, function: Callable[..., Any]) -> None:
        """Serve `$.noun.method` with `function(caller, e)`, which may be async or blocking.
        Raise `CallError` to reject with a message; a mod learns nothing of any other error."""
        _check_provider(name, function)
        self._providers[name] = function

    def declare(self, name: str, *, gate: bool = True, pinned: Iterable[str] = ()) -> None:
        """Add an event. Hooks cannot change its `pinned` fields. On a `gate`, a guard that fails
        answers {"deny": why}; otherwise it is skipped."""
        if not _EVENT.fullmatch(name) or name in EVENTS:
            raise ValueError(f'{name!r} must be a new dotted name, such as "order.place"')
        if isinstance(pinned, str):  # It would pin each letter, and leave the field open.
            raise TypeError(f"pinned must be a list of fields, such as [{pinned!r}]")
        self._events[name] = custom(name, gate=gate, pinned=pinned)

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
    ) -> Session:
        """Open a session, to be used with `async with`.

        `cores` answer the events that mods raise, and `provide` is `Host.provide` for this
        session alone. `ask` reaches a person, and returns their answer or None. `on_notice` gets
        what mods show or print, which is otherwise logged. `env` and `cwd` are what mods see.
        Sessions with the same `worker` key share a worker, and different keys are spread out.
        """
        supervisor = self._supervisor
        if not isinstance(tenant, str) or not tenant or not tenant.isprintable():
            raise ValueError(f"a tenant's name must be printable text, not {tenant!r}")
        for name, function in (provide or {}).items():
            _check_provider(name, function)
        if sealed := SEALED.keys() & (cores or {}).keys():
            raise ValueError(f"the host serves {min(sealed)} itself; hook it to change that")
        household = Household(
            supervisor,
            *supervisor.place(tenant, worker),
            id=id or os.urandom(16).hex(),
            cwd=os.path.abspath(cwd or os.curdir),
            env=env or {},
            cores=cores or {},
            providers=provide or {},
            ask=ask,
            on_notice=on_notice,
        )
        if supervisor.telemetry is not None:
            household.calls_type = supervisor.telemetry.calls_type
        return Session(household, self._on_failure, self._bridge)

    async def inspect(
        self,
        source: str | os.PathLike[str],
        *,
        tenant: str = "inspection",
        tier: Tier = "user",
        grants: Grants | None = None,
    ) -> Inspection:
        """Scan a mod without running it: what it hooks and calls, and the grants that it needs.
        The work counts against `tenant`. Raises `LoadError` if the files are no mod at all."""
        check_choice("tier", tier, Tier)
        async with self.session(tenant) as session:
            return await inspect(session._household, source, tier, grants or Grants())

    @property
    def worker_pids(self) -> list[int]:
        """Of the workers that are running now."""
        workers = [] if self._running is None else self._running.workers
        return [worker.process.pid for worker in workers if worker.state == "serving"]

    @property
    def lockdown(self) -> dict[str, str]:
        """Each wall around the workers: "applied", or the reason why it is not."""
        return dict(self._supervisor.workers[0].process.lockdown)

    async def recover(self) -> None:
        """Forget the strikes and the suspended tenants, and reload the mods that were shut off."""
        supervisor = self._supervisor
        for tenant in supervisor.tenants.values():
            tenant.worker_kills = 0
        errors: list[StartError] = []
        async with anyio.create_task_group() as group:
            for worker in supervisor.workers:
                try:
                    await worker.recover()
                except StartError as error:  # The other workers' mods come back all the same.
                    errors.append(error)
                    continue
                for household in worker.households:
                    group.start_soon(household.recover)
        if errors:
            raise errors[0]

    async def drain(self, timeout_ms: float = 30_000) -> bool:
        """Refuse new dispatches, and wait for those in flight. Returns whether they all ended."""
        supervisor = self._supervisor
        supervisor.draining = True
        with anyio.move_on_after(timeout_ms / 1000):
            while any(tenant.dispatches for tenant in supervisor.tenants.values()):
                await anyio.sleep(0.01)
            return True
        return False

    def usage(self, tenant: str) -> Usage:
        """All that a tenant's mods have used since the host started."""
        known = self._supervisor.tenants.get(tenant)
        return Usage() if known is None else known.usage

    def status(self) -> dict[str, Any]:
        """The workers, tenants, sessions and mods, as JSON-shaped data."""
        supervisor = self._supervisor
        tenants: dict[str, dict[str, Any]] = {
            name: {
                "usage": asdict(self.usage(name)),
                "dispatches": tenant.dispatches,
                "failures": dict(tenant.failures),
                "suspended": tenant.suspended,
                "sessions": {},
            }
            for name, tenant in supervisor.tenants.items()
        }
        for household in self._households():
            tenants[household.tenant.name]["sessions"][household.id] = [
                copy.resident.describe() for copy in household.roster.copies
            ]
        workers = [worker.describe() for worker in supervisor.workers]
        return {"draining": supervisor.draining, "workers": workers, "tenants": tenants}

    async def export_store(self, tenant: str) -> dict[str, dict[str, Any]]:
        """All that a tenant's mods have stored, by mod id and key."""
        return await self._supervisor.store.export(tenant)

    async def erase_store(self, tenant: str, id: str | None = None) -> None:
        """Delete what a tenant's mods have stored, or only what the mod with this `id` has."""
        await self._supervisor.store.erase(tenant, id)


def _check_provider(name: str, function: object) -> None:
    if not _METHOD.fullmatch(name) or name.startswith("plugin."):
        raise ValueError(f'{name!r} must be a noun and a method, such as "shop.price"')
    if name in SEALED:
        raise ValueError(f"the host serves {name} itself; hook it to change that")
    if (name in EVENTS and not EVENTS[name].op) or (name in CALLS and name not in EVENTS):
        raise ValueError(f"{name} is an engine event; give it a core with Host.session(cores=...)")
    if not callable(function):
        raise TypeError(f"the provider of {name} must be a function of (caller, e)")
