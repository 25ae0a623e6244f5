"""The state behind one session: its mods in order, and what a worker's death does to them."""

import os
from collections.abc import Callable, Iterable, Mapping
from threading import get_ident
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from modhost._base.errors import FORKED, LoadError, ModhostError
from modhost._base.records import Notice, Question
from modhost._capabilities.state import State
from modhost._capabilities.ui import Drawings
from modhost._dispatch.calls import Calls
from modhost._dispatch.roster import Roster
from modhost._mods.copy import Copy
from modhost._mods.program import Program
from modhost._mods.resident import Resident
from modhost._mods.tenant import Tenant
from modhost._process.worker import Worker
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event, op
from modhost_abi.wire.records import USER

if TYPE_CHECKING:
    from modhost._dispatch.flight import Flight
    from modhost._supervisor import Supervisor

Function = Callable[..., Any]


class Household:
    # The test kit's household differs in these.
    starts_mods = True  # Each new copy gets `session.start`.
    calls_type = Calls

    def __init__(
        self,
        supervisor: "Supervisor",
        tenant: Tenant,
        worker: Worker,
        *,
        id: str,
        cwd: str,
        env: Mapping[str, str],
        cores: Mapping[str, Function],
        providers: Mapping[str, Function],
        ask: Callable[[Question], Any] | None,
        on_notice: Callable[[Notice], object] | None,
    ) -> None:
        self.supervisor: Supervisor = supervisor
        self.limits = supervisor.limits
        self.tasks = supervisor.tasks
        self.tenant = tenant
        self.worker = worker
        self.id: str = id
        self.cwd: str = cwd
        self.env = dict(env)
        self.cores = dict(cores)
        self.providers = dict(providers)
        self.ask: Function | None = ask
        self.on_notice = on_notice
        self.state: State = State(self.limits)
        self.drawings = Drawings(self)
        self.residents: list[Resident] = []  # In the order of loading.
        self.copies: dict[int, Copy] = {}  # Every open one, by number.
        self.flights: dict[int, Flight] = {}
        self.roster = Roster((), supervisor.ids)
        self.admitting = anyio.Lock(fast_acquire=True)  # Each mod is judged by all before it.
        # Up while the worker, and then this session's mods, come back from a death.
        self.barrier = anyio.Event() if worker.state == "respawning" else None
        self.ended = False  # `session.end` has been raised.
        self.closed = False
        worker.households.add(self)

    # Names

    def event_named(self, name: str) -> Event | None:
        if event := EVENTS.get(name) or self.supervisor.events.get(name):
            return event
        return op(name) if self.provider_of(name) else None

    def provider_of(self, name: str) -> Function | None:
        return self.providers.get(name) or self.supervisor.providers.get(name)

    def provided_names(self) -> set[str]:
        return {*self.providers, *self.supervisor.providers}

    def known_names(self) -> set[str]:
        return self.provided_names() | set(self.supervisor.events)

    # The order of mods

    def position_of(self, resident: Resident) -> int:
        present = resident in self.residents
        return self.residents.index(resident) if present else len(self.residents)

    def chain_with(self, newcomer: Copy) -> list[Copy]:
        """The chain as it will be once this copy is seated."""
        copies = [each.copy for each in self.residents if each is not newcomer.resident]
        copies.insert(self.position_of(newcomer.resident), newcomer)
        return _in_chain_order(copies)

    def seat(self, resident: Resident) -> None:
        if resident not in self.residents:
            self.residents.append(resident)
        self._rebuild()

    def remove(self, resident: Resident) -> None:
        self.residents.remove(resident)
        self.state.forget(resident.name)
        self._rebuild()

    def _rebuild(self) -> None:
        self.roster.retire()
        copies = _in_chain_order([resident.copy for resident in self.residents])
        self.roster = Roster(copies, self.supervisor.ids)

    def close_when_unused(self, old: Copy) -> None:
        """A replaced copy finishes the dispatches that began with it."""

        async def close_after(landings: list[anyio.Event]) -> None:
            for landed in landings:
                await landed.wait()
            old.close()

        old.calls.stop_intervals()
        # A pending timer is a dispatch too, if a mod hooks it, and may never end.
        flights = [f for f in self.flights.values() if not f.event.name.startswith("clock.")]
        for flight in flights:
            flight.landed = flight.landed or anyio.Event()
        if flights:
            self.tasks.spawn(close_after, [flight.landed for flight in flights])
        else:
            old.close()

    # Who may load

    def why_no_loads(self, resident: Resident) -> str | None:
        if callable(resident.source):
            return None
        if self.tenant.suspended:
            return "this tenant's mods have killed the worker three times; see Host.recover()"
        if why := self.worker.why_off(resident.tier):
            return f"{why}; see Host.recover()"
        if self.supervisor.safe_mode:
            return "the host is in safe mode, which runs no sandboxed mod"
        if self.supervisor.managed_only and resident.tier == USER:
            return "the host runs managed mods only"
        return None

    def check_welcome(self, resident: Resident, program: Program) -> None:
        names = {other.name for other in self.residents if other is not resident}
        why = self.why_no_loads(resident)
        if resident.status == "suspended" and not self.tenant.suspended:
            why = None  # The embedder asked for this very mod back.
        if resident.name in names:
            why = "another plugin of that name loads first"
        elif any(each.id == resident.id for each in self.residents if each is not resident):
            why = f"another mod here has the id {resident.id!r}, and so its store"
        elif missing := [name for name in program.package.dependencies if name not in names]:
            why = f"it depends on {missing[0]!r:.80}; load that first"
        if why:
            raise LoadError(f"{resident.name}: {why}")

    def check_open(self) -> None:
        if self.supervisor.pid != os.getpid():
            raise ModhostError(FORKED)
        if self.supervisor.thread != get_ident():
            raise ModhostError("This host runs on another thread's loop; use modhost.blocking")
        if self.closed:
            raise ModhostError("This session is closed")

    async def ready(self) -> None:
        """Wait out a respawn."""
        while True:
            self.check_open()
            if self.barrier is not None:
                await self.barrier.wait()
            elif self.worker.state == "serving" and not self.worker.process.is_alive():
                await anyio.sleep(0.001)  # The supervisor is about to notice.
            else:
                return

    async def catch_up(self) -> None:
        """Return once the worker has run all that this tenant has sent it so far."""
        await self.worker.process.drained(self.tenant.name, next(self.supervisor.ids))

    # A worker's death

    def hold(self) -> None:
        """Make dispatches and loads wait until `revive` has run."""
        self.barrier = self.barrier or anyio.Event()

    def enforce_shut_off(self) -> None:
        for resident in self._sandboxed():
            if why := self.worker.why_off(resident.tier):
                resident.shut_off(why)

    async def revive(self) -> None:
        """Give each mod a fresh copy, outermost first, then let dispatches in again."""
        process = self.worker.process
        if self.worker.state == "broken":
            self.enforce_shut_off()
            self._lift_barrier()
            return

        async def lift_when_overdue() -> None:
            # A `session.start` may wait for a person, or for a dispatch behind the barrier.
            # Guards that are not back by then refuse until they are.
            await anyio.sleep((2 * self.limits.hook_ms + self.limits.hang_ms) / 1000)
            if process.alive:
                self._lift_barrier()

        async with anyio.create_task_group() as group:
            group.start_soon(lift_when_overdue)
            for resident in self._sandboxed():
                while (
                    process.alive
                    and resident.status == "loaded"
                    and resident.copy.process is not process
                ):
                    await resident.refresh(resident.copy)
            group.cancel_scope.cancel()
        if process.alive:  # Otherwise the next respawn lifts it.
            self._lift_barrier()

    async def recover(self) -> None:
        for copy in self.roster.copies:
            if copy.resident.status == "suspended" and not self.closed:
                await copy.resident.bring_back()

    def _sandboxed(self) -> list[Resident]:
        copies = self.roster.copies
        return [
            each.resident for each in copies if each.process and each.resident.status == "loaded"
        ]

    def _lift_barrier(self) -> None:
        barrier, self.barrier = self.barrier, None
        if barrier is not None:
            barrier.set()

    def close(self) -> None:
        """Dispatches still in flight must not get past a guard, so they see its loss."""
        self.closed = True
        self.worker.households.discard(self)
        # Seated one at a time, so that no unload builds a roster of all the others.
        residents, self.residents = self.residents, []
        self._rebuild()
        for resident in reversed(residents):
            self.residents.append(resident)
            resident.unload(for_good=False)
        for copy in list(self.copies.values()):
            copy.close()
        self.drawings.close()
        self._lift_barrier()


def _in_chain_order(copies: list[Copy]) -> list[Copy]:
    """By tier, then in the order of loading, except that a mod precedes its dependencies."""
    dependents: dict[str, list[Copy]] = {}
    for copy in copies:
        for name in copy.program.package.dependencies:
            dependents.setdefault(name, []).append(copy)
    ordered: list[Copy] = []
    seen: set[Copy] = set()

    def place(group: Iterable[Copy]) -> None:
        for copy in group:
            if copy not in seen:
                seen.add(copy)
                place(dependents.get(copy.name, ()))
                ordered.append(copy)

    if dependents:
        place(copies)
    return sorted(ordered or copies, key=lambda copy: copy.resident.tier)
