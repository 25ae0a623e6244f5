"""One numbered environment of a mod, as the supervisor knows it."""

from itertools import count
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from modhost._base.errors import LoadError
from modhost._base.log import log
from modhost._base.records import Caller, Notice, Registration
from modhost._base.text import printable, redacted
from modhost._dispatch.calls import Calls
from modhost._mods.native import Native
from modhost._mods.program import Program
from modhost._process.process import Process
from modhost_abi.chain.environment import LOG_LINE_BYTES
from modhost_abi.chain.meter import Bucket
from modhost_abi.values import Value
from modhost_abi.wire import frames
from modhost_abi.wire.guest import HookSpec
from modhost_abi.wire.records import (
    TIERS,
    UNLOADED,
    Ancestry,
    Failure,
    Outcome,
    Permissions,
    Rejection,
)

if TYPE_CHECKING:
    from modhost._dispatch.roster import Roster
    from modhost._mods.household import Household
    from modhost._mods.resident import Resident

_LEVELS = {"debug": "debug", "warning": "warning", "error": "error", "unhandled": "error"}


class Copy:
    permissions: Permissions  # Known once its program has been scanned.

    def __init__(self, resident: "Resident", program: Program) -> None:
        household = resident.household
        self.resident = resident
        self.household: Household = household
        self.program = program
        self.name = name = program.package.name
        self.number = resident.next_number()
        self.origin = {"plugin": name, "tier": TIERS[resident.tier], "pluginId": f"{name}@inline"}
        self.caller = Caller(
            household.tenant.name, household.id, name, resident.id, resident.tier_name
        )
        self.hooks: list[HookSpec] = []
        self.commands: dict[str, Registration] = {}
        self.tools: dict[str, Registration] = {}
        self.methods: dict[str, int] = {}  # What it added to `$`, and the handle of each.
        self.withheld: set[str] = set()
        self.down: Failure | None = None  # Its hooks do not run; a guard's refuse.
        self.death: Failure | None = None  # Its environment is gone.
        self.roster: Roster | None = None  # The mods as it sees them, while it starts.
        self.awaited = 0  # By its tail calls, after the worker has stopped counting.
        self.calls: Calls = household.calls_type(self)
        self.log_rate = Bucket(household.limits.log_bytes_per_second)
        self.process: Process | None = None
        self.native: Native | None = None
        self._secrets = program.package.secrets(program.options)
        self._slot = 0
        self._shut = False
        self._invocations: dict[int, tuple[anyio.Event, list[Outcome]]] = {}
        self._invocation_ids = count(1)
        self._reported: set[tuple[str, str]] = set()

    def open(self) -> None:
        household, program = self.household, self.program
        if program.register is not None:
            limits, tasks = household.limits, household.tasks
            self.native = Native(
                self.number, self.name, program.register, limits, tasks, self.accept
            )
        else:
            self._open_sandbox(household.worker.process)
        household.copies[self.number] = self
        household.tenant.copies.add(self)
        self.resident.copies.add(self)

    def _open_sandbox(self, process: Process) -> None:
        tenant, limits, prepared = (
            self.household.tenant,
            self.household.limits,
            self.program.prepared,
        )
        if not process.alive:
            raise LoadError(f"{self.name}: the worker died while it loaded; load it again")
        for full, limit in (
            (tenant.has_at_least(limits.tenant_environments), "tenant_environments"),
            (not process.free_slots, "worker_environments"),
        ):
            if full:
                raise LoadError(f"{self.name}: past Limits.{limit} ({getattr(limits, limit):,})")
        self.process, self._slot = process, process.free_slots.popleft()
        for index in range(frames.SLOT_WORDS):
            process.ledger[self._slot * frames.SLOT_WORDS + index] = 0
        process.environments[self.number] = self
        language, binary = self.program.package.source.language, prepared and prepared.binary
        self.send(
            frames.Open(self.number, self._slot, tenant.name, self.name, language, binary or b"")
        )

    def send(self, frame: frames.Addressed) -> None:
        if self._shut:
            return
        if self.process is not None:
            self.process.send(frame)
        elif self.native and isinstance(frame, frames.Send | frames.Answer | frames.Feed):
            self.native.accept(frame)

    async def invoke(
        self, kind: int, payload: Value, ancestry: Ancestry, handle: int = 0
    ) -> Outcome:
        """Run something in the guest that is no hook: a scan, a load, one of its functions."""
        if self.death is not None:
            return Rejection("Error", self.death.message, failure=self.death)
        id, process = next(self._invocation_ids), self.process
        done, outcome = self._invocations[id] = (anyio.Event(), [])
        if process is not None:
            process.invocations += 1
            process.wake_watchdog()
        try:
            self.send(frames.Send(self.number, id, kind, handle, payload, ancestry))
            await done.wait()
        finally:
            del self._invocations[id]
            if process is not None:
                process.invocations -= 1
        return outcome[0]

    def accept(self, frame: Any) -> None:
        kind = type(frame)
        if kind is frames.Shut and self._shut:
            self._release()
        elif kind is frames.Failed:
            if frame.refused and (flight := self.household.flights.get(frame.dispatch)):
                flight.receipt.refusals.append(frame.failure)
            self.report(frame.event, frame.failure, frame.refused)
        elif self.death is not None:
            return
        elif kind is frames.Request:
            self.calls.serve(frame)
        elif kind is frames.Want:
            self.calls.pull(frame.id)
        elif kind is frames.Cancel:
            self.calls.cancel(frame.id)
        elif kind is frames.Finished:
            self._finish_invocation(frame.id, frames.outcome_of(frame.outcome))
        elif kind is frames.Logged:
            self.say("output", frame.text, level=frame.level)
        elif kind is frames.Registered:
            self.resident.on_hooks(self, msgspec.json.decode(frame.hooks, type=list[HookSpec]))
        elif kind is frames.Died:
            self.die(frame.failure)
            self.resident.on_death(self, frame.failure)

    # What it says, and what is said of it

    def hide(self, text: str) -> str:
        return redacted(text, self._secrets)

    def say(self, kind: str, text: str, **details: Any) -> None:
        """Hand text to the session's listener, or else to the log."""
        household, text = self.household, self.hide(text)
        if household.on_notice is not None:
            household.tasks.notify(household.on_notice, Notice(kind, self.name, text, details))
        else:
            write = getattr(log, _LEVELS.get(details.get("level", ""), "info"))
            write(f"mod {kind}", tenant=self.caller.tenant, mod=self.name, text=printable(text))

    def has_room_for(self, text: str) -> bool:
        return self.log_rate.take(len(text) + LOG_LINE_BYTES)

    def report(self, event: str, failure: Failure, refused: bool) -> None:
        household, text = self.household, self.hide(str(failure))
        household.tenant.failures[failure.cause] += 1
        first = (event, failure.cause) not in self._reported
        self._reported.add((event, failure.cause))
        if first:  # A hook that fails on every event would drown the log.
            where = {"tenant": self.caller.tenant, "mod": self.name, "on": event}
            log.warning("hook failed", **where, refused=refused, reason=printable(text))
        if household.on_notice is not None and (first or self.has_room_for(text)):
            details = {"event": event, "cause": failure.cause, "refused": refused}
            household.tasks.notify(household.on_notice, Notice("failure", self.name, text, details))

    # Its end

    def account(self) -> list[int]:
        if self.native is not None:
            return self.native.totals
        assert self.process is not None
        cpu, awaited, idle = frames.account(self.process.ledger, self._slot).tolist()
        return [cpu, awaited + self.awaited, idle]

    def die(self, failure: Failure) -> None:
        """Note that the environment is gone, and end all that waited for it or worked for it."""
        if self.death is None:
            self.death = failure
            self.calls.cancel_all()
            for id in list(self._invocations):
                self._finish_invocation(id, Rejection("Error", failure.message, failure=failure))

    def close(self, *, for_good: bool = False) -> None:
        """`for_good` lets dispatches that have not reached it yet pass it by."""
        if self._shut:
            return
        failure = Failure(self.name, "lost", UNLOADED)
        self.die(failure)
        self.send(frames.Shut(self.number, for_good))
        self._shut = True
        if self.native is not None:
            self.native.unloaded = for_good
            self.native.die(failure)
            self._release()

    def convict(self, what: str) -> None:
        """Its tenant answers for it even if it has been unloaded, or its session closed, since."""
        self.household.tenant.worker_kills += 1
        failure = Failure(self.name, "crash", f"the worker {what} while running it")
        self.die(failure)
        if self.resident.status == "loaded":
            self.resident.crash(failure)

    def lose(self) -> None:
        self.die(Failure(self.name, "lost", "its worker died"))
        self._shut = True
        self._release()

    def _finish_invocation(self, id: int, outcome: Outcome) -> None:
        if id in self._invocations:
            done, outcomes = self._invocations[id]
            outcomes.append(outcome)
            done.set()

    def _release(self) -> None:
        account, tenant = self.account(), self.household.tenant
        for owner in (self.resident, tenant):
            owner.copies.discard(self)
            owner.past = [before + more for before, more in zip(owner.past, account, strict=True)]
        del self.household.copies[self.number]
        if (process := self.process) is not None:
            del process.environments[self.number]
            process.free_slots.append(self._slot)
