"""Makes an instance of a mod, ready to serve: scan, admit, register, build `$`, start."""

from collections.abc import Iterable
from weakref import ref

import msgspec

from modhost._base.errors import CallError, LoadError
from modhost._base.notices import quoted
from modhost._base.records import Caller
from modhost._base.text import printable
from modhost._capabilities.table import import_ahead
from modhost._dispatch.member import member_of
from modhost._instances.accounts import Tally
from modhost._instances.instance import Instance, Owner
from modhost._instances.program import ModSpec
from modhost._instances.reporter import Reporter
from modhost._lifecycle import admission, checks, nouns
from modhost._lifecycle.parts import Services, SessionParts
from modhost._lifecycle.starting import raise_start
from modhost._lifecycle.tenants import TenantState
from modhost._process.process import Process
from modhost._process.worker import Worker
from modhost._store import Space
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.events.catalogue import EVENTS, NOUNS
from modhost_abi.events.patterns import selects
from modhost_abi.wire.kinds import SCAN
from modhost_abi.wire.records import BUILTIN, Ancestry, Failure, Rejection
from modhost_abi.wire.scan import Prepared, Problem, Scan, ScannedHook, size_fault

_START = EVENTS["session.start"]
_CREATE = "engine.create"
_MOST_FAULTS = 10
_FAULT_CHARACTERS = 5000


class InstanceLoader:
    """One session's. Whoever calls `open` closes the instance if a later step raises."""

    __slots__ = ("_parts", "_refused_hooks", "_services", "_tenant", "_worker")

    def __init__(
        self, services: Services, tenant: TenantState, worker: Worker, parts: SessionParts
    ) -> None:
        self._services = services
        self._tenant = tenant
        self._worker = worker
        self._parts = parts
        self._refused_hooks: dict[Instance, list[str]] = {}  # Of each one that is starting.

    @property
    def process(self) -> Process:
        return self._worker.process

    async def open(
        self,
        spec: ModSpec,
        owner: Owner,
        *,
        tally: Tally | None = None,
        number: int = 0,
        store: Space | None = None,
    ) -> Instance:
        """An instance in which none of the mod's code has run. Its scan may hold problems."""
        program, programs, tenant = spec.program, self._services.programs, self._tenant
        tallies = (tenant.tally,) if tally is None else (tenant.tally, tally)
        if program.prepared is not None and not program.scan.errors:
            return self._open(spec, owner, tallies, number, store)
        async with program.preparing:
            if program.prepared is None or program.scan.errors:  # That may have been a timeout.
                program.prepared = await programs.compiled(tenant.share, program.package)
            instance = self._open(spec, owner, tallies, number, store)
            try:
                if program.prepared is None:
                    program.prepared = await self._scan(instance)
                    programs.remember(tenant.name, program.package, program.prepared)
                await import_ahead(program.scan.calls, tenant.share)
            except BaseException:
                instance.close()
                raise
        return instance

    async def admit(self, instance: Instance) -> bool:
        """Raise `LoadError` unless the mod may load. Returns whether its code may run."""
        spec, parts = instance.spec, self._parts
        program, terms = spec.program, (spec.tier, spec.grants)
        if program.cleared_for != terms:
            scan = program.scan
            refuse(instance, scan.errors)
            refuse(instance, checks.unknown_events(scan, parts.known_names()))
            refuse(instance, checks.forbidden_skips(scan, spec.tier))
            _check_grants(instance, checks.perhaps_own(scan))
            if not any(checks.unknown_events(scan)):  # Another session may know fewer names.
                program.cleared_for = terms
        return await admission.admit(spec, parts.mod_order, parts.dispatcher)

    async def register(self, instance: Instance) -> None:
        program = instance.spec.program
        outcome = await instance.load(self._services.limits)
        if isinstance(outcome, Rejection):
            refuse(instance, [outcome.failure or outcome.message])
        if program.cleared_hooks is None or program.cleared_hooks() is not instance.hooks:
            refuse(instance, registration_faults(instance, instance.hooks))
            if instance.is_clone and instance.spec.tier != BUILTIN:  # That tier is allowed more.
                program.cleared_hooks = ref(instance.hooks)
        if program.unscanned:
            scan = Scan([ScannedHook(hook.pattern, instance.name) for hook in instance.hooks])
            refuse(instance, checks.unknown_events(scan, self._parts.known_names()))

    async def build_api(self, instance: Instance) -> None:
        parts = self._parts
        if not (instance.has_hook_on(_CREATE) or parts.mod_order.is_hooked(_CREATE)):
            return
        await nouns.create_engine(
            parts.mod_order.peers(instance.spec, parts.mod_order.members_with(instance)),
            instance,
            parts.dispatcher,
            parts.callbacks.provided_names(),
            parts.known_names(),
            self._services.limits,
        )

    def check_names(self, instance: Instance) -> None:
        """What can be checked only once it is known which methods the mods add."""
        if instance.methods or checks.perhaps_own(instance.spec.program.scan):
            _check_grants(instance, instance.methods)
        if strange := [
            hook.pattern
            for hook in instance.hooks
            if hook.pattern not in EVENTS and hook.pattern.removesuffix(".*") not in NOUNS
        ]:
            added = self._parts.mod_order.chain_for(instance).added
            known = {*EVENTS, *self._parts.known_names(), *added}
            refuse(
                instance,
                (
                    f'"{pattern:.80}" is not an event: nobody declares or provides it'
                    for pattern in strange
                    if pattern not in known and not any(selects(pattern, name) for name in known)
                ),
            )

    async def start(self, instance: Instance, *, is_new: bool) -> Failure | None:
        """Build `$` and raise `session.start` for this instance alone, which no other mod can see
        yet. Returns the failure of a guard's hook."""
        parts = self._parts
        await self.build_api(instance)
        parts.mod_order.begin_start(instance)
        self._refused_hooks[instance] = faults = []
        try:
            if is_new:
                self.check_names(instance)
            if instance.has_hook_on(_START.name):
                faults += await raise_start(instance, parts)
            has_failed = faults and instance.spec.refuses
            if instance.has_hook_on("classic.SessionStart") and not has_failed:
                try:
                    await parts.classic.start(member_of(instance), is_new=is_new)
                except CallError as full:
                    faults.append(f"its context for the first prompt is {full}")
        finally:
            parts.mod_order.end_start(instance)
            del self._refused_hooks[instance]
        if parts.drawings.has_handlers_of(instance.name):  # They went with the old instance.
            parts.redraws.invalidate(instance.name, "ui.render")
        if not (faults and instance.spec.refuses):
            return None
        return Failure(instance.name, "start", f"its session.start failed: {faults[0]}")

    def add_hooks(self, instance: Instance, hooks: HookTable) -> None:
        """Take the hooks that a mod adds during `session.start`."""
        if self._parts.dispatcher.is_raising(_START.name):
            faults = registration_faults(instance, hooks)
        else:
            faults = ["on() was called too late"]
        if faults:
            self._refused_hooks.get(instance, []).append(faults[0])
            failure = Failure(instance.name, "throw", faults[0])
            instance.reporter.report(_START.name, failure, refused=False)
        else:
            instance.hooks = hooks
            self._parts.mod_order.update(instance)

    def _open(
        self,
        spec: ModSpec,
        owner: Owner,
        tallies: tuple[Tally, ...],
        number: int,
        store: Space | None,
    ) -> Instance:
        services, parts, tenant = self._services, self._parts, self._tenant
        limits, process = services.limits, self._worker.process
        if spec.program.register is None:
            self._check_room(spec.name, process)
        number = number or next(services.environment_numbers)
        caller = Caller(
            tenant.name, parts.facts.id, spec.name, spec.id, spec.tier_name, spec.version
        )
        reporter = Reporter(caller, spec.program.secrets, parts.callbacks, tenant.failures, limits)
        store = store or parts.space_of(spec)
        instance = Instance(number, spec, caller, reporter, store, owner, parts, tallies)
        parts.instances[number] = instance
        if spec.program.register is None:
            instance.open_sandbox(process, parts.limits)
        else:
            instance.open_native(limits, services.tasks)
        return instance

    def _check_room(self, name: str, process: Process) -> None:
        limits = self._parts.limits
        if not process.alive:
            raise LoadError(f"{name}: the worker died while it loaded; load it again")
        for full, limit in (
            (self._tenant.tally.alive >= limits.tenant_environments, "tenant_environments"),
            (process.is_full, "worker_environments"),
        ):
            if full:
                raise LoadError(f"{name}: past Limits.{limit} ({getattr(limits, limit):,})")

    async def _scan(self, instance: Instance) -> Prepared:
        program, limits = instance.spec.program, self._services.limits
        entry = program.package.source.entry
        outcome = await instance.invoke(SCAN, program.payload(limits), Ancestry())
        if isinstance(outcome, Rejection):
            why = f"it could not be scanned: {outcome.failure}"
            return Prepared(Scan(problems=[Problem(entry, 0, why)]))
        # Before it is decoded. The guest's JSON has spaces, and so up to twice the bytes.
        if too_large := size_fault(len(outcome) // 2, limits):
            return Prepared(Scan(problems=[Problem(entry, 0, too_large)]))
        scan = program.package.source.declared.over(msgspec.json.decode(outcome, type=Scan))
        return Prepared(scan, entry).within(limits)


def refuse(instance: Instance, faults: Iterable[object]) -> None:
    if listed := list(faults):
        texts = (str(fault)[:_FAULT_CHARACTERS] for fault in listed[:_MOST_FAULTS])
        more = [f"and {len(listed) - _MOST_FAULTS} more"] * (len(listed) > _MOST_FAULTS)
        why = "\n  ".join([printable(instance.reporter.hide(text)) for text in texts] + more)
        error = LoadError(f"{instance.name}: hooks module did not load: {why}")
        if isinstance(listed[0], Failure) and listed[0].traceback:
            error.traceback = instance.reporter.hide(listed[0].traceback)
            error.add_note("\n".join(quoted(error.traceback)))
        raise error


def registration_faults(instance: Instance, hooks: HookTable) -> list[str]:
    program = instance.spec.program
    scanned = None if program.unscanned else set(program.scan.events)
    return list(checks.registration_faults(hooks, scanned, instance.spec.tier))


def _check_grants(instance: Instance, own: Iterable[str]) -> None:
    spec = instance.spec
    if not spec.grants.allow_ungranted:
        missing = checks.missing_grants(spec.program.scan, spec.grants, spec.tier, set(own))
        refuse(instance, (f"it {what}, which needs {grant}" for what, grant in missing))
