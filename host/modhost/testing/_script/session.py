"""The session in which one test file runs: its mods come and go, and the file stays."""

from collections.abc import Callable, Sequence

import anyio
import msgspec

from modhost._base.errors import LoadError
from modhost._base.grants import Grants
from modhost._base.raised import RAISED_BY_HAND
from modhost._base.records import Notice, Tier, Trace
from modhost._dispatch.chain import Chain, StandIn
from modhost._dispatch.dispatcher import Sender
from modhost._dispatch.member import member_of
from modhost._instances.instance import CallServer, Instance
from modhost._instances.program import ModSpec, Program
from modhost._lifecycle import admission, checks
from modhost._lifecycle.loaded_mod import LoadedMod
from modhost._lifecycle.loading import InstanceLoader, refuse, registration_faults
from modhost._lifecycle.parts import SessionParts, SessionSettings, Substitutes
from modhost._lifecycle.supervisor import Supervisor
from modhost.testing._script import bottoms
from modhost.testing._script.calls import FileCalls, NoticedCalls
from modhost.testing._script.records import TEST_MOD, FileDeclaration
from modhost.testing._script.screen import Drawings, announce_tables
from modhost.testing._script.settling import Settling
from modhost.testing._script.stages import PipelineStop
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.wire.records import TIERS, Failure
from modhost_abi.wire.scan import Prepared, Scan, ScannedHook

Cast = Sequence[tuple[Program, Tier]]  # The mods that one test loads.

_ADMISSION: tuple[Tier, ...] = ("prepend", "append", "builtin", "user")


class TestSession:
    """A mod has its place as soon as it has registered, `$` is built once all of them have, and
    nobody raises `session.start` but the test. With `strict`, guards refuse as in a host."""

    declaration: FileDeclaration  # These two are known once the file has loaded.
    stubs: Instance

    def __init__(
        self, supervisor: Supervisor, root: str, on_notice: Callable[[Notice], None], strict: bool
    ) -> None:
        self.services = services = supervisor.services
        self.tenant, supervised = supervisor.place("test", None)
        self.screen = Drawings(services.ids)
        substitutes = Substitutes(
            find_answerer=bottoms.answerer_as_in_a_host if strict else bottoms.answerer_for_test,
            space_for=lambda spec: services.store.space("test", f"{spec.id}-{self._test_number}"),
            wrap_calls=self._wrap_calls,
            redraws=self.screen,
            stand_in=StandIn(TEST_MOD, self._pipeline_stop),
        )
        settings = SessionSettings(
            id="test-session", cwd=root, on_notice=on_notice, raises=RAISED_BY_HAND
        )
        self.parts = SessionParts(services, self.tenant, settings, substitutes)
        self.loader = InstanceLoader(services, self.tenant, supervised.worker, self.parts)
        self.settling = Settling(self.parts, supervised.worker, services.ids)
        self.load_error: LoadError | None = None
        self.loading: anyio.Event | None = None
        self.overdue = anyio.Event()
        self._strict = strict
        self._test_number = 0  # Names the running test, so that each has stores of its own.
        self._cast: Cast | LoadError = ()
        self._mods: dict[str, LoadedMod] = {}

    # The file

    async def open(self, program: Program) -> None:
        if faults := program.scan.errors:
            raise LoadError("\n".join(map(str, faults)))
        self.stubs = await self.loader.open(_spec(program, "builtin", strict=False), self)
        await self.loader.register(self.stubs)

    def on_hooks(self, instance: Instance, hooks: HookTable) -> None:
        """Each test gives the file a new table of stubs."""
        # A stub on `ui.focus` stands for the surface, which moves the focus for any mod.
        instance.hooks = HookTable(
            msgspec.structs.replace(hook, matcher={"plugin": "*"} | (hook.matcher or {}))
            if hook.pattern == "ui.focus"
            else hook
            for hook in hooks
        )
        self.parts.mod_order.update(instance)

    def on_death(self, instance: Instance, failure: Failure) -> None:
        """The runner loads the file again, in a new session."""
        instance.close()

    on_blame = on_death

    def close(self) -> None:
        self._unload_mods()
        self.parts.close()

    # One test

    async def reset(self, cast: Cast | LoadError) -> None:
        """Unload the last test's mods, and note which to load if the next one calls `$`."""
        self.stubs.calls.close()
        if self.parts.mod_order.named(TEST_MOD):
            self.parts.remove(TEST_MOD)
        self._unload_mods()
        self.tenant.forgive()
        self.loading = None
        await self.settling.settle()  # No stub of the next test may hear the last one's events.
        self._test_number = next(self.services.ids)
        self._cast, self.load_error, self.overdue = cast, None, anyio.Event()
        self.settling.seconds = 0

    async def load(self, done: anyio.Event) -> None:
        try:
            await self._load()
        except LoadError as error:
            self.load_error = error
        finally:
            done.set()

    async def _load(self) -> None:
        if isinstance(self._cast, LoadError):
            raise self._cast
        for tier in _ADMISSION:
            if tier == "user":
                await self._admit_stubs()
            for program in (program for program, its_tier in self._cast if its_tier == tier):
                await LoadedMod(self).load(_spec(program, tier, strict=self._strict))
        instances = [member.instance for member in self.parts.mod_order.chain.members]
        for instance in reversed(instances):
            if instance.has_hook_on("engine.create"):
                await self.loader.build_api(instance)
        self.parts.mod_order.reset()
        for instance in instances:
            self.loader.check_names(instance)
        await announce_tables(self.parts)

    async def _admit_stubs(self) -> None:
        stubs, program = self.stubs, self.stubs.spec.program
        hooks = [ScannedHook(hook.pattern, stubs.name) for hook in stubs.hooks]
        program.prepared = Prepared(Scan(hooks, reads_trace=program.scan.reads_trace))
        stubs.methods = {}
        refuse(stubs, checks.unknown_events(program.scan))
        refuse(stubs, registration_faults(stubs, stubs.hooks))
        await admission.admit(stubs.spec, self.parts.mod_order, self.parts.dispatcher)
        self.parts.mod_order.put(member_of(stubs))

    def check_start(self, trace: Trace) -> None:
        """A host does not load a guard whose `session.start` fails."""
        for link in trace.links if self._strict else ():
            mod = self._mods.get(link.mod)
            if mod and mod.spec.refuses and link.reason and link.outcome != "caught":
                self.load_error = LoadError(f"{link.mod}: its session.start failed: {link.reason}")
                raise self.load_error

    def _unload_mods(self) -> None:
        for mod in reversed(list(self._mods.values())):
            mod.unload(for_good=False)

    def _pipeline_stop(self, chain: Chain, origin: Instance | None) -> PipelineStop:
        return PipelineStop(self.parts.cores, self.services.tasks, Sender(chain, origin))

    def _wrap_calls(self, instance: Instance, calls: CallServer) -> CallServer:
        if instance.owner is self:
            return FileCalls(calls, instance, self)
        return NoticedCalls(calls, self.settling)

    # What its mods need of it

    def check_open(self) -> None:
        pass

    async def ready(self) -> None:
        pass

    def why_no_loads(self, spec: ModSpec) -> None:
        return None

    def check_welcome(self, mod: LoadedMod, spec: ModSpec) -> None:
        """A mod is tested without the mods that it depends on."""
        if spec.name == TEST_MOD or self._mods.get(spec.name, mod) is not mod:
            raise LoadError(f"{spec.name}: another plugin of that name loads first")

    async def start(self, instance: Instance, *, is_new: bool) -> None:
        if not is_new:
            await self.loader.build_api(instance)

    def on_change(self, mod: LoadedMod, reason: str, restart_in_ms: float | None) -> None:
        if mod.status == "unloaded":
            del self._mods[mod.spec.name]
        else:
            self._mods[mod.spec.name] = mod


def _spec(program: Program, tier: Tier, *, strict: bool) -> ModSpec:
    return ModSpec(
        program=program,
        source=program.package,
        options={},
        id=program.package.name,
        tier=TIERS.index(tier),
        grants=Grants.everything(),
        skips=not strict,
        reference=not strict,
    )
