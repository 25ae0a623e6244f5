"""One loaded mod: its status, and the swaps from each of its copies to the next."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from time import monotonic
from typing import TYPE_CHECKING, Any

import anyio

from modhost._api.mod import Mod
from modhost._base.errors import LoadError, ModhostError
from modhost._base.grants import Grants
from modhost._base.log import log
from modhost._base.records import Status, StatusChange, Tier
from modhost._base.text import printable
from modhost._mods import loading
from modhost._mods.copy import Copy
from modhost._mods.program import Program
from modhost._mods.sources import ModSource, read_program
from modhost_abi.values import Value
from modhost_abi.wire import frames
from modhost_abi.wire.guest import HookSpec
from modhost_abi.wire.records import TIERS, Failure

if TYPE_CHECKING:
    from modhost._mods.household import Household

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

_BURNS_TO_CRASH = 3
_MEMORY_SECONDS = 600  # How long a burn, or a restart, counts against a mod.


class Resident:
    copy: Copy  # The one in the session's chain, working or not.

    def __init__(
        self,
        household: "Household",
        source: ModSource,
        options: Mapping[str, Any],
        *,
        name: str,
        id: str,
        tier: Tier,
        grants: Grants,
        strict: bool,
    ) -> None:
        self.household = household
        self.source = source
        self.options = options
        self.name = name
        self.id = id
        self.tier_name = tier
        self.tier = TIERS.index(tier)
        self.grants = grants
        self.strict = strict  # False under on_failure="skip".
        self.status: Status = "unloaded"
        self.mod = Mod(self)
        self.copies: set[Copy] = set()  # With those that are starting or finishing.
        self.past = [0, 0, 0]  # The accounts of its copies that are gone.
        # The calls of `session.start` that a fresh copy must not make again, and who made each.
        self.made_once: dict[tuple[str, bytes], tuple[int, Value | None]] = {}
        self.lifetime = anyio.CancelScope()  # Of its folder's watcher.
        self.successor_number = 0  # Set aside for the copy that is to follow a burnt one.
        self._newest_number = 0
        self._program: Program | None = None
        self._swapping = anyio.Lock(fast_acquire=True)
        self._burns: list[float] = []
        self._restarts: list[float] = []

    def next_number(self) -> int:
        if self.successor_number > self._newest_number:
            self._newest_number = self.successor_number
        else:
            self._newest_number = next(self.household.supervisor.environment_numbers)
        return self._newest_number

    def is_new(self, program: Program) -> bool:
        return program is not self._program

    def describe(self) -> dict[str, Any]:
        facts = ("name", "id", "tier", "environment", "digest", "status", "guard", "refusing")
        return {fact: getattr(self.mod, fact) for fact in facts} | {"usage": asdict(self.mod.usage)}

    async def load(self, program: Program) -> None:
        copy, failure = await self._started_copy(program)
        copy.down = failure
        self._install(copy, "load", str(failure or ""))

    async def reload(self, source: ModSource | None, options: Mapping[str, Any] | None) -> None:
        """Swap in the code as it is now. On `LoadError` nothing has changed."""
        household = self.household
        source = self.source if source is None else source
        options = self.options if options is None else options
        try:
            await household.ready()
            async with self._swapping:
                self._check_present()
                program = await read_program(household, source, options, self.name)
                await self._swap(program)
                self.source, self.options = source, options
        except LoadError as error:
            if self.status != "loaded":
                raise
            raise LoadError(f"reload failed, the previous version stays loaded: {error}") from None

    async def _swap(self, program: Program) -> None:
        if program.package.name != self.name:
            raise LoadError(f"{self.name}: it is now named {program.package.name}; load it anew")
        copy, failure = await self._started_copy(program)
        if failure is not None or self.status == "unloaded":
            copy.close()
            self._check_present()
            loading.refuse(copy, [failure])
        self._burns.clear()
        self._install(copy, "reload", "")

    def unload(self, *, for_good: bool = True) -> None:
        if self.status != "unloaded":
            self.lifetime.cancel()
            self.household.remove(self)
            for copy in list(self.copies):
                copy.close(for_good=for_good)
            self._move("unload", "")

    async def _started_copy(self, program: Program) -> tuple[Copy, Failure | None]:
        household, new = self.household, self.is_new(program)
        if new:
            household.check_welcome(self, program)
        copy = await loading.registered_copy(self, program, admit=new)
        try:
            self._check_wanted(copy, new)
            failure = await loading.start(copy, household.chain_with(copy))
            self._check_wanted(copy, new)
        except BaseException:
            copy.close()
            raise
        return copy, failure

    def _check_wanted(self, copy: Copy, new: bool) -> None:
        """While it waited, the session may have closed, or the worker died or been shut off."""
        self.household.check_open()
        loading.refuse(copy, [copy.death] if copy.death else [])
        if new:
            self.household.check_welcome(self, copy.program)

    def _install(self, copy: Copy, event: str | None, reason: str) -> None:
        old = None if self._program is None else self.copy
        self.copy, self._program, self.successor_number = copy, copy.program, 0
        self.household.seat(self)
        if old is not None:
            self._name_successor(old)
            self.household.close_when_unused(old)
        if event is not None:
            self._move(event, reason)
        elif copy.down:
            self._announce(str(copy.down), None)

    def _name_successor(self, old: Copy) -> None:
        """Runs that wait for a burnt copy know its hooks by index, so only its code will do."""
        fits = (
            self.status != "unloaded"
            and self.copy is not old
            and self.copy.down is None
            and self.copy.hooks == old.hooks
            and self.copy.program.package.digest == old.program.package.digest
        )
        old.send(frames.Succeed(old.number, self.copy.number if fits else 0))

    def _check_present(self) -> None:
        if self.status == "unloaded":
            raise LoadError(f"{self.name} was unloaded; load it again")

    # News from its copies

    def on_hooks(self, copy: Copy, hooks: list[HookSpec]) -> None:
        if not copy.hooks and copy.roster is None and not self._is_current(copy):
            copy.hooks = hooks  # From `register`. The loader judges them.
            return
        before, copy.hooks = copy.hooks, hooks
        starting = any(f.event.name == "session.start" for f in self.household.flights.values())
        faults = loading.registration_faults(copy) if starting else ["on() was called too late"]
        if faults:
            copy.hooks = before
            copy.report("session.start", Failure(self.name, "throw", faults[0]), refused=False)
            return
        if self._is_current(copy):
            self.household.seat(self)

    def on_death(self, copy: Copy, failure: Failure) -> None:
        if not self._is_current(copy):
            self._name_successor(copy)
            return
        if failure.cause != "cpu":
            self.crash(failure)
            return
        self._burns = [*_recent(self._burns), monotonic()]
        if len(self._burns) < _BURNS_TO_CRASH:
            self.successor_number = next(self.household.supervisor.environment_numbers)
            self.household.tasks.spawn(self.refresh, copy)
        else:
            why = f"it burnt its CPU budget {_BURNS_TO_CRASH} times in ten minutes"
            self.crash(Failure(self.name, "cpu", why))

    async def refresh(self, dead: Copy) -> None:
        """Replace a copy that died through no lasting fault with one of the same code."""
        async with self._swapping:
            if not self._is_current(dead):
                return
            process = self.household.worker.process
            try:
                copy, failure = await self._started_copy(dead.program)
            except ModhostError as error:
                if process.alive and self._is_current(dead):  # Else the respawn sees to it.
                    self.crash(Failure(self.name, "crash", f"its fresh copy failed: {error}"))
                return
            if self._is_current(dead):
                copy.down = failure
                self._install(copy, None, "")
            else:
                copy.close()

    def crash(self, failure: Failure) -> None:
        self._restarts = _recent(self._restarts)
        policy = self.household.supervisor.restart
        delay_ms = None if policy is None else policy.delay_before(len(self._restarts))
        self._take_down("crash", failure, delay_ms)
        if delay_ms is not None:
            self.household.tasks.spawn(self._restart, self.copy, delay_ms)

    def shut_off(self, why: str) -> None:
        self._take_down("shut off", Failure(self.name, "lost", why), None)

    async def bring_back(self) -> None:
        """Reload the code that it last ran, after a crash or a shut-off."""
        household = self.household
        while True:
            with suppress(ModhostError):  # The session has closed, which unloaded the mod.
                await household.ready()
            async with self._swapping:
                if self.status not in ("crashed", "suspended") or household.why_no_loads(self):
                    return
                process = household.worker.process
                try:
                    await self._swap(self.copy.program)
                    return
                except ModhostError as error:
                    if (process.alive or callable(self.source)) and self in household.residents:
                        self.crash(Failure(self.name, "crash", f"its fresh copy failed: {error}"))
                        return

    async def _restart(self, crashed: Copy, delay_ms: float) -> None:
        await anyio.sleep(delay_ms / 1000)
        if self.copy is crashed:
            self._restarts.append(monotonic() + delay_ms / 1000)
            await self.bring_back()

    def _take_down(self, event: str, failure: Failure, restart_in_ms: float | None) -> None:
        self.copy.down = failure
        self.copy.close()
        self.household.seat(self)
        self._move(event, str(failure), restart_in_ms)

    def _is_current(self, copy: Copy) -> bool:
        return self.status == "loaded" and self.copy is copy

    def _move(self, event: str, reason: str, restart_in_ms: float | None = None) -> None:
        self.status = MOVES[self.status, event]
        self._announce(reason, restart_in_ms)

    def _announce(self, reason: str, restart_in_ms: float | None) -> None:
        household, reason = self.household, self.copy.hide(reason)
        (log.warning if reason else log.info)(
            f"mod {self.status}",
            tenant=household.tenant.name,
            mod=self.name,
            environment=self.copy.number,
            **({"reason": printable(reason), "refusing": self.mod.refusing} if reason else {}),
        )
        change = StatusChange(self.mod, self.status, reason, restart_in_ms)
        household.tasks.notify(household.supervisor.on_status, change)


def _recent(times: list[float]) -> list[float]:
    return [time for time in times if time > monotonic() - _MEMORY_SECONDS]
