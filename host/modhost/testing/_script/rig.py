"""The session in which one test file runs: its mods come and go, and the file stays."""

from collections.abc import Callable, Sequence
from typing import cast

import anyio
import anyio.lowlevel

from modhost._base.errors import LoadError
from modhost._base.grants import Grants
from modhost._base.records import Notice, Tier
from modhost._mods import admission, judging, loading, nouns
from modhost._mods.copy import Copy
from modhost._mods.household import Household
from modhost._mods.program import Program
from modhost._mods.resident import Resident
from modhost._supervisor import Supervisor
from modhost.testing._script.calls import KitCalls
from modhost.testing._script.records import Declaration
from modhost.testing._script.screen import Screen, announce_tables
from modhost.testing._script.stages import StagedRoster
from modhost_abi.chain.meter import CPU
from modhost_abi.wire.guest import HookSpec
from modhost_abi.wire.records import Failure
from modhost_abi.wire.scan import Prepared, Scan, ScannedHook

Lineup = Sequence[tuple[Program, Tier]]

_ADMISSION: tuple[Tier, ...] = ("prepend", "append", "builtin", "user")
# A round lets the host's tasks run, and then the worker's. An event in flight can pass from one to
# the other and back without entering a guest, so then one quiet round proves nothing.
_QUIET_ROUNDS = 2
_TURNS_PER_ROUND = 4
# A stub that answers `clock.every` at once keeps its mod busy for ever.
_MOST_ROUNDS = 1000
_MOST_ROUNDS_AFTER_EVENT = 100


class Entrant(Resident):
    """A mod that is seated as soon as it has registered. `$` is built once all of them have."""

    def __init__(self, rig: "Rig", program: Program, tier: Tier, *, strict: bool) -> None:
        package, grants = program.package, Grants.everything()
        name = package.name
        super().__init__(
            rig, package, {}, name=name, id=name, tier=tier, grants=grants, strict=strict
        )

    def is_new(self, program: Program) -> bool:
        loading = cast(Rig, self.household).loading
        return super().is_new(program) or not (loading is None or loading.is_set())

    def enter(self, copy: Copy) -> None:
        self._install(copy, "load", "")


class Stubs(Entrant):
    """The test file. Each test gives it a new table of hooks."""

    def on_hooks(self, copy: Copy, hooks: list[HookSpec]) -> None:
        for hook in hooks:
            # This stub stands for the surface, which moves the focus for any mod.
            if hook.pattern == "ui.focus":
                hook.matcher = {"plugin": "*"} | (hook.matcher or {})
        copy.hooks = hooks

    def on_death(self, copy: Copy, failure: Failure) -> None:
        """The runner loads the file again, in a new session."""
        copy.close()


class Rig(Household):
    starts_mods = False
    calls_type = KitCalls

    declaration: Declaration  # These two are known once the file has loaded.
    stubs: Copy
    drawings: Screen

    def __init__(
        self, supervisor: Supervisor, root: str, on_notice: Callable[[Notice], None], strict: bool
    ) -> None:
        super().__init__(
            supervisor,
            *supervisor.place("test", None),
            id="test-session",
            cwd=root,
            env={},
            cores={},
            providers={},
            ask=None,
            on_notice=on_notice,
        )
        self.drawings = Screen(self)
        self.strict = strict
        self.is_stirred = False  # A mod has made a call since all was last quiet.
        self.lineup: Lineup | LoadError = ()
        self.load_error: LoadError | None = None
        self.loading: anyio.Event | None = None
        self.overdue = anyio.Event()
        self.settling_seconds = 0.0  # In this test.
        self._lingering = 0

    # The file

    async def open(self, program: Program) -> None:
        resident = Stubs(self, program, "builtin", strict=False)
        if faults := program.scan.errors:
            raise LoadError("\n".join(map(str, faults)))
        self.stubs = await loading.registered_copy(resident, program, admit=False)
        resident.enter(self.stubs)

    # One test

    async def reset(self, lineup: Lineup | LoadError) -> None:
        """Unload the last test's mods, and note which to load if the next one calls `$`."""
        self.stubs.calls.cancel_all()
        for resident in reversed(self.residents):
            if isinstance(resident, Stubs):
                self.remove(resident)
            else:
                resident.unload(for_good=False)
        self.loading = None
        await self.settle()  # So that no stub of the next test hears one of the last one's events.
        self.lineup, self.load_error, self.overdue = lineup, None, anyio.Event()
        self.settling_seconds = 0

    async def load(self, done: anyio.Event) -> None:
        try:
            await self._load()
        except LoadError as error:
            self.load_error = error
        finally:
            done.set()

    async def _load(self) -> None:
        if isinstance(self.lineup, LoadError):
            raise self.lineup
        for tier in _ADMISSION:
            if tier == "user":
                await self._admit_stubs()
            for program in (program for program, permissions in self.lineup if permissions == tier):
                await self._admit(Entrant(self, program, tier, strict=self.strict), program)
        copies = list(self.roster.copies)
        for copy in reversed(copies):
            if nouns.hears_creation(copy):
                await nouns.create_engine(copies, copy)
        self.seat(self.stubs.resident)
        for copy in copies:
            loading.check_names(copy, self.roster)
        await announce_tables(self)

    async def _admit(self, entrant: Entrant, program: Program) -> None:
        self.check_welcome(entrant, program)
        entrant.enter(await loading.registered_copy(entrant, program, admit=True))

    async def _admit_stubs(self) -> None:
        stubs = self.stubs
        scan = Scan([ScannedHook(hook.pattern, stubs.name) for hook in stubs.hooks])
        stubs.program.prepared = Prepared(scan)
        stubs.methods = {}
        loading.refuse(stubs, judging.unknown_events(scan))
        loading.refuse(stubs, loading.registration_faults(stubs))
        await admission.admit(stubs)
        self.seat(stubs.resident)

    def check_welcome(self, resident: Resident, program: Program) -> None:
        """A mod is tested without the mods that it depends on."""
        if any(other.name == resident.name for other in self.residents if other is not resident):
            raise LoadError(f"{resident.name}: another plugin of that name loads first")

    def seat(self, resident: Resident) -> None:
        super().seat(resident)
        self.roster = StagedRoster(self, self.roster.copies)

    # Waiting until nothing is left to run

    async def settle(self) -> None:
        """Also waits for the events that are about to be answered."""
        while True:
            await self._quiet(_MOST_ROUNDS)
            if not self._lingering:
                return

    async def linger(self) -> None:
        """Let the calls that a hook did not wait for reach their stubs."""
        self._lingering += 1
        try:
            await self._quiet(_MOST_ROUNDS_AFTER_EVENT)
        finally:
            self._lingering -= 1

    async def _quiet(self, most_rounds: int) -> None:
        quiet, before = 0, self._guest_time()
        for _ in range(most_rounds):
            began = anyio.current_time()
            for _ in range(_TURNS_PER_ROUND):
                await anyio.lowlevel.checkpoint()
            await self.catch_up()
            self.settling_seconds += anyio.current_time() - began
            now = self._guest_time()
            quiet, before = quiet + 1 if now == before else 0, now
            if quiet >= (_QUIET_ROUNDS if self.flights else 1):
                self.is_stirred = False
                return

    def _guest_time(self) -> int:
        return sum(copy.account()[CPU] for copy in self.copies.values())
