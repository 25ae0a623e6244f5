"""One loaded mod: its status, and the swaps from each of its instances to the next."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Protocol

import anyio
import msgspec

from modhost._base.errors import CallError, LoadError, ModhostError
from modhost._base.locks import SmallLock
from modhost._base.log import log
from modhost._base.records import Status
from modhost._base.slices import in_turns
from modhost._base.text import printable
from modhost._dispatch.member import member_of
from modhost._instances.accounts import Tally
from modhost._instances.instance import Instance
from modhost._instances.program import ModSpec
from modhost._lifecycle.loading import InstanceLoader, refuse
from modhost._lifecycle.parts import Services, SessionParts
from modhost._lifecycle.tenants import OVERRUNS_TO_CRASH, TenantState, recent
from modhost._store import Space
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.values import Value
from modhost_abi.wire import frames
from modhost_abi.wire.guest import HookSpec
from modhost_abi.wire.records import Failure

MOVES: dict[tuple[Status, str], Status] = {
    ("unloaded", "load"): "loaded",
    ("loaded", "crash"): "crashed",
    ("crashed", "crash"): "crashed",
    ("suspended", "crash"): "crashed",
    ("loaded", "shut off"): "suspended",
    ("loaded", "reload"): "loaded",
    ("crashed", "reload"): "loaded",
    ("suspended", "reload"): "loaded",
    ("loaded", "unload"): "unloaded",
    ("crashed", "unload"): "unloaded",
    ("suspended", "unload"): "unloaded",
}


class ModSession(Protocol):
    """What a mod needs of the session that it is in."""

    services: Services
    tenant: TenantState
    parts: SessionParts
    loader: InstanceLoader

    def check_open(self) -> None: ...

    async def ready(self) -> None:
        """Wait out a respawn. Raises `ModhostError` if the session has closed."""

    def why_no_loads(self, spec: ModSpec) -> str | None: ...

    def check_welcome(self, mod: "LoadedMod", spec: ModSpec) -> None:
        """Raise `LoadError` if this new code cannot join the session."""

    async def start(self, instance: Instance, *, is_new: bool) -> Failure | None:
        """Make an instance that has registered ready to serve."""

    def on_change(self, mod: "LoadedMod", reason: str, restart_in_ms: float | None) -> None: ...


class LoadedMod:
    """Only this class changes a mod's state, which is its `status` and its `failure`."""

    __slots__ = (
        "_hooks",
        "_restarts",
        "_session",
        "_successor",
        "_swapping",
        "failure",
        "instance",
        "public",
        "status",
        "tally",
        "watching",
    )

    instance: Instance  # The one in the session's chain, working or not.

    def __init__(self, session: ModSession) -> None:
        self.status: Status = "unloaded"
        self.failure: Failure | None = None  # Why its hooks do not run. A guard's then refuse.
        self.tally = Tally()
        self.public: object = None  # What stands for it in the public API.
        self.watching: anyio.CancelScope | None = None  # Of its folder's watcher.
        self._session = session
        self._hooks: HookTable | None = None  # Stand in for an incomplete table.
        self._successor = 0  # The number set aside for the instance that follows an overrun.
        self._swapping = SmallLock()
        self._restarts: Sequence[float] = ()

    @property
    def spec(self) -> ModSpec:
        return self.instance.spec

    @property
    def environment(self) -> int:
        return self._successor or self.instance.number

    @property
    def refusing(self) -> bool:
        return self.status != "unloaded" and self.failure is not None and self.spec.refuses

    # What the embedder asks for

    async def load(self, spec: ModSpec) -> None:
        try:
            instance = await self._working_instance(spec, None, is_new=True)
        except BaseException:
            if (parts := self._session.parts).mod_order.named(spec.name) is None:
                parts.drop_held(spec.name, keeps_calls=spec.standing)
            raise
        self.adopt(instance)
        if self._session.tenant.is_runaway(spec):
            self.crash(self._runaway())

    def adopt(self, instance: Instance) -> None:
        """Take a first instance, and with it a place in the chain."""
        self.instance = instance
        self._session.parts.mod_order.put(member_of(instance))
        self._move("load", "")

    async def reload(self, revise: Callable[[ModSpec], Awaitable[ModSpec]]) -> None:
        """Swap in what `revise` makes of its spec. On `LoadError` nothing has changed, not even
        its store: what the new code writes as it starts is held back until it is accepted."""
        session = self._session
        try:
            await session.ready()
            async with self._swapping:
                self._check_present()
                spec = await revise(self.spec)
                if spec.name != (name := self.spec.name):
                    raise LoadError(f"{name}: it is now named {spec.name}; load it anew")
                staged = session.parts.space_of(spec).staged()
                instance = await self._working_instance(spec, staged, is_new=True)
                try:
                    self._check_present()
                    await staged.commit()
                    self._check_present()
                except BaseException as error:
                    instance.close()
                    if isinstance(error, CallError):
                        raise LoadError(f"{name}: what it stored as it started: {error}") from None
                    raise
                self._swap_in(instance)
        except LoadError as error:
            if self.status != "loaded":
                raise
            raise LoadError(f"reload failed, the previous version stays loaded: {error}") from None

    async def replace(self, spec: ModSpec) -> None:
        """Swap in a version that has passed a trial, and so starts on the real store."""
        async with self._swapping:
            if why := self._session.why_no_loads(spec):
                raise LoadError(f"{spec.name}: {why}")
            self._swap_in(await self._working_instance(spec, None, is_new=True), forgives=False)

    def retire(self) -> None:
        """Unload it, but let it finish the dispatches that began with it."""
        if self.status != "unloaded":
            self._session.parts.remove(self.spec.name)
            self._close_when_done(self.instance)
            self._move("unload", "")

    def unload(self, *, for_good: bool = True) -> None:
        if self.status == "unloaded":
            return
        if self.watching is not None:
            self.watching.cancel()
        parts = self._session.parts
        parts.remove(self.spec.name)
        for instance in [each for each in parts.instances.values() if each.owner is self]:
            instance.close(for_good=for_good)
        self._move("unload", "")

    # What its instances report

    def on_hooks(self, instance: Instance, hooks: HookTable) -> None:
        self._session.loader.add_hooks(instance, hooks)

    def on_death(self, instance: Instance, failure: Failure) -> None:
        session = self._session
        if failure.cause == "cpu":
            session.tenant.note_overrun(instance.spec)
        if not self._is_current(instance):
            self._name_successor(instance)
        elif failure.cause != "cpu":
            self.crash(failure)
        elif session.tenant.is_runaway(self.spec):
            self.crash(self._runaway())
        else:
            self._successor = next(session.services.environment_numbers)
            session.services.tasks.spawn(self.refresh, instance)

    def on_blame(self, instance: Instance, failure: Failure) -> None:
        """Its tenant answers for it even if it has been unloaded, or its session closed, since."""
        self._session.tenant.worker_kills += 1
        self._session.tenant.trial_kills += not self._session.parts.is_real
        if self.status == "loaded":
            self.crash(failure)

    # Going down, and coming back

    def crash(self, failure: Failure) -> None:
        services = self._session.services
        self._restarts = recent(self._restarts)
        policy = services.restart
        delay_ms = None if policy is None else policy.delay_before(len(self._restarts))
        self._take_down("crash", failure, delay_ms)
        if delay_ms is not None:
            services.tasks.spawn(self._restart, self.instance, delay_ms)

    def shut_off(self, why: str) -> None:
        self._take_down("shut off", Failure(self.spec.name, "lost", why), None)

    async def refresh(self, dead: Instance) -> None:
        """Replace an instance that died through no lasting fault with one of the same code."""
        async with self._swapping:
            if not self._is_current(dead):
                return
            process = self._session.loader.process
            try:
                instance, failure = await self._started_instance(dead.spec, None, is_new=False)
            except ModhostError as error:
                if process.alive and self._is_current(dead):  # Otherwise the next revival does it.
                    self._crash_of_fresh_instance(error)
                return
            hooks = None if failure is None else self._hooks or await _possible_hooks(dead)
            if not self._is_current(dead):
                instance.close()
                return
            self._install(instance, failure, hooks)
            if failure is not None:
                self._announce(str(failure), None)

    async def bring_back(self) -> None:
        """Reload the code that it last ran, after a crash or a shut-off."""
        session = self._session
        while True:
            with suppress(ModhostError):  # The session has closed, which unloaded the mod.
                await session.ready()
            async with self._swapping:
                if not self._is_down() or session.why_no_loads(self.spec):
                    return
                process = session.loader.process
                try:
                    instance = await self._working_instance(self.spec, None, is_new=False)
                except ModhostError as error:
                    if (process.alive or self.instance.native) and self._is_down():
                        self._crash_of_fresh_instance(error)
                        return
                    continue
                if self._is_down():
                    self._swap_in(instance)
                else:
                    instance.close()
                return

    async def _restart(self, crashed: Instance, delay_ms: float) -> None:
        await anyio.sleep(delay_ms / 1000)
        if self.instance is crashed:
            self._restarts = [*self._restarts, monotonic() + delay_ms / 1000]
            await self.bring_back()

    def _crash_of_fresh_instance(self, error: ModhostError) -> None:
        self.crash(Failure(self.spec.name, "crash", f"its fresh copy failed: {error}"))

    def _runaway(self) -> Failure:
        why = f"it ran past its CPU budget {OVERRUNS_TO_CRASH} times in ten minutes"
        return Failure(self.spec.name, "cpu", why)

    def _take_down(self, move: str, failure: Failure, restart_in_ms: float | None) -> None:
        self.failure = failure
        self._session.parts.mod_order.put(member_of(self.instance, failure, self._hooks))
        self.instance.close()
        self._move(move, str(failure), restart_in_ms)

    # Making and swapping instances

    async def _working_instance(
        self, spec: ModSpec, store: Space | None, *, is_new: bool
    ) -> Instance:
        instance, failure = await self._started_instance(spec, store, is_new=is_new)
        if failure is not None:
            instance.close()
            refuse(instance, [failure])
        return instance

    async def _started_instance(
        self, spec: ModSpec, store: Space | None, *, is_new: bool
    ) -> tuple[Instance, Failure | None]:
        """Only new code is judged. Returns the failure of a guard's `session.start` as well."""
        session = self._session
        loader = session.loader
        if is_new:
            session.check_welcome(self, spec)
        number = 0 if is_new else self._unused_successor()
        instance = await loader.open(spec, self, tally=self.tally, number=number, store=store)
        try:
            if await loader.admit(instance) if is_new else self.instance.registered:
                await loader.register(instance)
            self._check_wanted(instance, is_new)
            failure = await session.start(instance, is_new=is_new)
            self._check_wanted(instance, is_new)
        except BaseException:
            instance.close()
            raise
        return instance, failure

    def _unused_successor(self) -> int:
        return self._successor if self.status == "loaded" and self._is_on_live_worker() else 0

    def _is_on_live_worker(self) -> bool:
        return self.instance.process is None or self.instance.process.alive

    def _check_wanted(self, instance: Instance, is_new: bool) -> None:
        """While it waited, the session may have closed, or the worker died or been shut off."""
        self._session.check_open()
        if (death := instance.death) is not None:
            refuse(instance, [death])
        if is_new:
            self._session.check_welcome(self, instance.spec)

    def _check_present(self) -> None:
        if self.status == "unloaded":
            raise LoadError(f"{self.spec.name} was unloaded; load it again")

    def _swap_in(self, instance: Instance, *, forgives: bool = True) -> None:
        if forgives:
            self._session.tenant.forgive_overruns(instance.spec)
        self._install(instance, None, None)
        self._move("reload", "")
        if (death := instance.death) is not None and self._is_on_live_worker():
            self.on_death(instance, death)  # It died while its writes were being committed.

    def _install(
        self, instance: Instance, failure: Failure | None, hooks: HookTable | None
    ) -> None:
        old, parts = self.instance, self._session.parts
        self._hooks = hooks
        self.instance, self.failure, self._successor = instance, failure, 0
        parts.mod_order.put(member_of(instance, failure, self._hooks))
        self._name_successor(old)
        self._close_when_done(old)

    def _close_when_done(self, old: Instance) -> None:
        """It finishes the dispatches that began with it."""
        old.stop_intervals()
        if endings := self._session.parts.dispatcher.endings():
            self._session.services.tasks.spawn(_close_after, old, endings)
        else:
            old.close()

    def _name_successor(self, old: Instance) -> None:
        """After a CPU overrun the worker holds the old instance's queued runs. They name their
        hooks by index, so they can go only to an instance of the very same code."""
        fits = (
            self.status != "unloaded"
            and self.instance is not old
            and self.failure is None
            and self.instance.hooks == old.hooks
            and self.spec.program.package.digest == old.spec.program.package.digest
        )
        old.send(frames.Succeed(old.number, self.instance.number if fits else 0))

    def _is_current(self, instance: Instance) -> bool:
        return self.status == "loaded" and self.instance is instance

    def _is_down(self) -> bool:
        return self.status in ("crashed", "suspended")

    def _move(self, move: str, reason: str, restart_in_ms: float | None = None) -> None:
        self.status = MOVES[self.status, move]
        self._announce(reason, restart_in_ms)
        if self.status == "unloaded":
            self.public = None  # It refers back to this.

    def _announce(self, reason: str, restart_in_ms: float | None) -> None:
        reason = reason and self.instance.reporter.hide(reason)
        (log.warning if reason else log.info)(
            f"mod {self.status}",
            tenant=self._session.tenant.name,
            mod=self.spec.name,
            environment=self.instance.number,
            **({"reason": printable(reason), "refusing": self.refusing} if reason else {}),
        )
        self._session.on_change(self, reason, restart_in_ms)


async def _possible_hooks(earlier: Instance) -> HookTable:
    """A start that fails may leave hooks unregistered, and there is no telling which. So all
    that an earlier instance had count, and all that the scan lists."""
    scanned = earlier.spec.program.scan.hooks
    specs = [*earlier.hooks, *(HookSpec(hook.pattern, hook.matcher) for hook in scanned)]
    table = HookTable(text=Value(msgspec.json.encode(specs)))
    await in_turns(None for _ in table.reading())
    return table


async def _close_after(instance: Instance, endings: list[anyio.Event]) -> None:
    for ended in endings:
        await ended.wait()
    instance.close()
