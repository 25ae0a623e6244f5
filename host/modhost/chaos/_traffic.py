"""The steady traffic of a chaos run, and the invariants that every dispatch must keep."""

import random
from collections.abc import Mapping
from time import monotonic
from typing import Any

import anyio

from modhost._api.host import Host
from modhost._api.mod import StatusChange
from modhost._api.session import Session
from modhost.chaos._report import Invariant, Report, Violation

PATIENCE_SECONDS = 30  # Beyond the limits that the host promises to act within.
WITNESS = "chaos_witness"
IDLE_MS = 40  # So short that mods are parked during a rest, and while they wait out a fault.

_COMMANDS = ("ls", "git status", "cat notes.txt", "git push --force")
_PAUSE_SECONDS = 0.004
_RESTS_PER_CALL = 0.08
_CORE_SECONDS = 0.001  # So that some deaths find a core running.


class Referee:
    """Makes dispatches and hears status changes, and writes down what breaks an invariant."""

    def __init__(self, report: Report, patience: float) -> None:
        self.report = report
        self.patience = patience
        self.fault = "none"
        self.suspect: str | None = None  # The tenant, or "tenant/mod", that may be blamed just now.
        self.crashed = False  # The suspect was.
        self.core_runs = 1  # Or more, if the mods under test retry when nothing is wrong.
        self.worker_stays = False  # The fault in hand is no reason for the worker to die.
        self.stuck = False
        self.latencies_ms: list[float] = []

    def broke(self, invariant: Invariant, detail: str) -> None:
        violation = Violation(invariant, self.fault, detail)
        if violation not in self.report.violations:
            self.report.violations.append(violation)
        self.stuck |= invariant in ("a dispatch never settled", "service did not come back")

    def on_status(self, change: StatusChange) -> None:
        if change.status != "crashed":
            return
        who = f"{change.mod.tenant}/{change.mod.name}"
        if self.suspect in (who, change.mod.tenant):
            self.crashed = True
        else:
            self.broke("an innocent mod was blamed", f"{who} was unloaded: {change.reason}")

    async def call(self, session: Session, e: Mapping[str, Any], *, guarded: bool) -> Any:
        """The result's `failure`, which is empty if no guard failed."""
        runs, what = 0, f"{session.tenant}'s call of {e['tool']}"

        async def core(e: dict[str, Any]) -> dict[str, Any]:
            nonlocal runs
            runs += 1
            await anyio.sleep(_CORE_SECONDS)
            return {"result": "done"}

        self.report.dispatches += 1
        failure = {"mod": "", "cause": "lost"}
        with anyio.move_on_after(self.patience) as waiting:
            failure = (await session.dispatch("tool.call", e, core)).get("failure", {})
        if waiting.cancelled_caught:
            self.broke("a dispatch never settled", f"{what}, in {self.patience:g} s")
        if guarded and runs:
            self.broke("a guarded call reached core", what)
        if not self.report.incidents and self.fault == "none":
            self.core_runs = max(self.core_runs, runs)
        elif runs > self.core_runs:
            self.broke("core ran twice", what)
        if failure.get("mod") == WITNESS and failure["cause"] != "lost":
            self.broke("an innocent mod was blamed", f"{what}: {WITNESS}, {failure['cause']}")
        return failure


class Neighbour:
    """A tenant that does nothing wrong. Its outermost mod is the witness."""

    def __init__(self, session: Session, referee: Referee, dice: random.Random) -> None:
        self.session = session
        self._referee = referee
        self._dice = dice
        self._serial = 0
        self._stored = 0  # The latest serial whose write the witness saw acknowledged.
        self._served = 0
        self._counted = (0, 0)  # The witness's environment, and its latest count there.

    async def drive(self) -> None:
        while True:
            await self.call(self._dice.choice(_COMMANDS))
            await anyio.sleep(self._dice.uniform(0, 2 * _PAUSE_SECONDS))
            if self._dice.random() < _RESTS_PER_CALL:
                await anyio.sleep(self._dice.uniform(0, 2 * IDLE_MS / 1000))
                await self._count()

    async def _count(self) -> None:
        """The witness counts these calls in a variable, which only a fresh copy starts anew."""
        [witness] = [mod for mod in self.session.mods if mod.name == WITNESS]
        environment, (known, before) = witness.environment, self._counted
        answer = await self.session.dispatch("tool.call", {"tool": "count"}, lambda e: {"deny": ""})
        count = answer.get("result")
        if count is None or witness.environment != environment:
            self._counted = (0, 0)
            return
        self._counted = environment, count
        if known == environment and count <= before:
            detail = f"{self.session.tenant}'s {WITNESS} counted {count} after {before}"
            self._referee.broke("a mod lost its variables", detail)

    async def warm_up(self) -> None:
        for command in _COMMANDS:
            await self.call(command)

    async def call(self, command: str) -> None:
        self._serial = serial = self._serial + 1
        e, guarded = {"tool": "Bash", "command": command, "serial": serial}, "--force" in command
        began = monotonic()
        failure = await self._referee.call(self.session, e, guarded=guarded)
        self._referee.latencies_ms.append((monotonic() - began) * 1000)
        if failure.get("cause") != "lost":
            self._served = serial
        elif self._referee.worker_stays:
            self._referee.broke("an innocent tenant was refused", self.session.tenant)
        if not (guarded or failure):
            self._stored = serial

    async def wait_for_service(self) -> None:
        """Return when a call that had not begun yet has been through all the mods."""
        serial, referee = self._serial, self._referee
        with anyio.move_on_after(referee.patience):
            while self._served <= serial:
                await anyio.sleep(0.001)
            return
        referee.broke("service did not come back", f"for {self.session.tenant}")

    async def check_store(self, host: Host) -> None:
        acknowledged, tenant = self._stored, self.session.tenant
        found = (await host.export_store(tenant)).get(WITNESS, {}).get("serial", 0)
        if found < acknowledged:
            self._referee.broke(
                "a stored write was lost", f"{tenant} has {found}, not {acknowledged}"
            )
