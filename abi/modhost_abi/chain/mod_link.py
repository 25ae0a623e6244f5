"""One mod's hooks on one event: they nest in `on` order, and fail as a whole."""

from time import monotonic_ns

from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.chain.hook_run import Fault, HookRun
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.chain.link import Link, NextCall
from modhost_abi.chain.rules import may_loosen, stricter, updated
from modhost_abi.chain.run import Runner
from modhost_abi.chain.tracing import detour_of, entry_of
from modhost_abi.events.event import Event
from modhost_abi.events.index import Selection
from modhost_abi.values import Value, encode
from modhost_abi.wire.kinds import HANDLE, RUN, RUN_IF_MATCHED
from modhost_abi.wire.records import (
    TRACED_CHANGES,
    TRACED_WITH_VALUES,
    Bypass,
    Entry,
    Failure,
    Outcome,
    Permissions,
    Rejection,
)


class ModStop:
    __slots__ = (
        "_selection",
        "budget",
        "cap",
        "context",
        "environment",
        "handles_rejections",
        "hooks",
        "index",
        "last_slot",
        "permissions",
        "selective",
        "table",
    )

    def __init__(
        self,
        index: int,
        permissions: Permissions,
        table: HookTable,
        selection: Selection,
        selective: bool,
        environment: Runner,
        event: Event,
        origin: dict[str, str],
    ) -> None:
        self.index = index
        self.permissions = permissions
        self.table = table
        self.hooks = table.hooks
        self._selection = selection
        self.last_slot = selection.hooks.bit_length() - 1
        self.handles_rejections = permissions.reference  # A handler hears core's errors too.
        self.selective = selective  # Some of its hooks have conditions, so the event is read.
        self.environment = environment
        budget_ms = min(environment.hook_ms, event.budget_ms or environment.hook_ms)
        self.budget = int(budget_ms * 1e6)
        self.cap = int(event.await_ms * 1e6)
        context = {"event": event.name, "origin": origin, "budgetMs": budget_ms}
        flags = {flag: True for flag in ("op", "stream") if getattr(event, flag)}
        self.context = encode(context | flags)

    def find(self, start: int, e: Value) -> tuple[int, int]:
        """The first hook from `start` that may want `e`, or -1; and how to start it."""
        if start > self.last_slot:
            return -1, RUN
        slot, surely = self._selection.find(start, e.data if self.selective else {})
        return slot, RUN if surely else RUN_IF_MATCHED

    def enter(
        self, dispatch: Dispatch, position: int, e: Value, caller: Above, bypass: Bypass | None
    ) -> bool:
        slot, mode = self.find(0, e)
        permissions = self.permissions
        outcome, reason = "returned", ""
        if bypass is not None and bypass.skips(permissions.tier):
            outcome, reason = "skipped", f"bypassed by {bypass.by}"
        elif not self.environment.unloaded:
            if slot >= 0:
                ModLink(self, dispatch, position, e, caller, bypass).begin(slot, mode)
                return True
            if dispatch.traced == TRACED_WITH_VALUES:  # Its entry has to wait for the result.
                ModLink(self, dispatch, position, e, caller, bypass).pass_by()
                return True
        if dispatch.traced:
            received = dispatch.traced_value(e)
            dispatch.note(
                caller,
                Entry(
                    self.index,
                    permissions.name,
                    permissions.tier,
                    outcome,
                    reason,
                    received=received,
                ),
            )
        return False

    def is_last(self, slot: int, e: Value) -> bool:
        """Whether a `next(e)` from this hook goes straight to the links below."""
        return self.find(slot + 1, e)[0] < 0

    def entry(
        self, action: str, cpu: int, awaited: int = 0, idle: int = 0, detour: str = ""
    ) -> Entry:
        """For a link whose one hook answered with what its `next` gave."""
        name, tier = self.permissions.name, self.permissions.tier
        return Entry(
            self.index, name, tier, "returned", "", cpu, awaited, idle, action, b"", b"", 0, detour
        )


class ModLink(Link):
    __slots__ = ("decision", "failed", "failure", "given_up", "runs", "stop")

    def __init__(
        self,
        stop: ModStop,
        dispatch: Dispatch,
        position: int,
        e: Value,
        caller: Above,
        bypass: Bypass | None,
    ) -> None:
        Link.__init__(self, dispatch, position, e, caller, bypass)
        self.stop = stop
        self.runs: list[HookRun] = []
        self.failure: Failure | None = None  # Its first.
        self.failed: HookRun | None = None  # The hook whose handler answers for that.
        self.given_up = ""  # Once no handler has answered for it: the word for that in a trace.
        self.decision: Value | None = None  # Until the links below have given theirs.

    def begin(self, slot: int, mode: int) -> None:
        self.stop.environment.start(self.first_run(slot), mode, self.stop.context)

    def first_run(self, slot: int) -> HookRun:
        stop = self.stop
        self.source = run = HookRun(self, slot, stop.hooks[slot], self.e, self.bypass, stop.budget)
        self.runs.append(run)
        return run

    def proceed(self, run: HookRun, call: NextCall, bypass: Bypass | None) -> None:
        """Hand a `next` to the mod's own next hook, or else to the links below."""
        stop = self.stop
        slot, mode = stop.find(run.slot + 1, call.e)
        if slot < 0:
            self.exit(call, bypass)
            return
        call.below = inner = HookRun(self, slot, stop.hooks[slot], call.e, bypass, stop.budget)
        inner.outer, inner.parent = run, call
        self.runs.append(inner)
        stop.environment.start(inner, mode, stop.context)

    def step_aside(self, run: HookRun, e: Value) -> bool:
        """Leave the chain for a tail call, if nothing could depend on hearing its outcome."""
        stop, caller = self.stop, self.caller
        if (
            caller is None
            or self.dispatch.traced == TRACED_WITH_VALUES
            or (self.dispatch.traced == TRACED_CHANGES and e != self.e)
            or len(self.runs) > 1
            or (run.catches and stop.permissions.reference)
            or not stop.is_last(run.slot, e)
        ):
            return False
        self.caller = self.source = None
        run.end()
        run.release()
        entry = None
        if self.dispatch.traced:
            action = "missed" if run.missed else "passed" if e == self.e else "rewrote"
            detour = "" if run.missed else detour_of(self, action)
            self.dispatch.note(
                caller, entry := stop.entry(action, run.cpu, run.awaited, run.idle, detour)
            )
        caller.tail_callers.append((run.environment, monotonic_ns(), entry))
        self.dispatch.descend(self.position + 1, e, caller, self.bypass)
        return True

    def settle(self, outcome: Outcome) -> None:
        """Take the outcome of the outermost hook, or of the handler."""
        if self.caller is None:
            return
        self.source = None
        if not isinstance(outcome, Fault):
            self._answer(outcome)
            return
        self._abort_runs()
        if self.failure is not None:
            self._give_up()
        else:
            self.failure, self.failed = outcome.failure, outcome.run
            self._recover()

    def lose(self, culprit: HookRun, failure: Failure) -> None:
        """The environment is gone, with every run in it. A handler may yet run in its successor."""
        run: HookRun | None = culprit
        while run is not None and not run.catches:
            run = run.outer
        for other in self.runs:
            other.abandon()
        self.settle(Fault.of(failure, run))

    def _abort_runs(self) -> None:
        """A later hook of the mod, behind a `next` that was closed, may still be running."""
        for run in self.runs:
            run.abort()

    def _recover(self) -> None:
        assert self.failure is not None
        last, failed = self.last, self.failed
        is_gone = not self.stop.environment.can_run
        if not (self.wants_chunk or (is_gone and last is not None and last.outcome is None)):
            return  # The caller has a chunk to take first, and then `pull` tries again.
        if failed is None or is_gone:
            self._give_up()
        elif last is not None and last.outcome is None and not self.dispatch.event.stream:
            last.adopt(self)  # The handler needs its outcome, so `hear` tries again.
        else:
            self._ask_handler(failed, self.failure)

    def _ask_handler(self, failed: HookRun, failure: Failure) -> None:
        stop, last = self.stop, self.last
        budget_ms = stop.environment.handler_ms
        error: dict[str, object] = {"kind": "throw", "message": failure.message}
        if failure.cause in ("timeout", "cpu"):
            error = {"kind": "timeout"}
            if last is not None and isinstance(last.outcome, Rejection):
                error["message"] = last.outcome.message
        context = stop.context.data | {
            "budgetMs": budget_ms,
            "called": last is not None,
            "error": error | {"budget": budget_ms},
        }
        budget = int(budget_ms * 1e6)
        run = HookRun(self, len(stop.hooks), failed.hook, failed.e, self.bypass, budget)
        run.catches = False
        self.runs.append(run)
        self.source = run
        stop.environment.start(run, HANDLE, encode(context))

    def _give_up(self) -> None:
        failure = self.failure
        assert failure is not None
        if self.dispatch.refuses_for(self.stop.permissions):
            self.given_up = "refused"
        elif failure.cause in ("timeout", "cpu"):
            self.given_up = "expired"
        else:
            self.given_up = "skipped" if self.last is None else "kept"
        self.give_up(self.stop.permissions, failure)

    def _answer(self, outcome: Outcome) -> None:
        event = self.dispatch.event
        if (
            self.stop.permissions.loosens
            or (self.last is not None and outcome is self.last.outcome)
            or isinstance(outcome, Rejection)
            or not may_loosen(event, outcome)
        ):
            self.finish(outcome)
            return
        # Answering alone would loosen whatever the links below have to say, so ask them.
        self.decision = outcome
        self._abort_runs()
        last = self.last
        e = updated(event, self.e, outcome, None if last is None else last.outcome)
        if last is None or e is not None:  # They also judge whatever it has changed.
            self.exit(NextCall(self.dispatch, self, e or self.e), self.bypass)
        else:
            last.adopt(self)

    def hear(self, call: NextCall) -> None:
        assert call.outcome is not None
        if self.caller is None:
            return
        if self.decision is not None:
            self.finish(stricter(self.dispatch.event, self.decision, call.outcome))
        elif self.given_up or self.failure is None:
            self.finish(call.outcome)
        else:
            self._recover()

    def pull(self) -> None:
        put_off = self.source is None and self.caller is not None and self.failure is not None
        super().pull()
        if put_off:
            self._recover()

    def abort(self) -> None:
        if self.caller is None:
            return
        self.caller = self.failed = None
        for run in self.runs:
            if run.live:
                run.abort()
        Link.abort(self)
        for run in self.runs:
            run.release()

    def record(self, caller: Above, outcome: Outcome) -> None:
        self.dispatch.note(caller, entry_of(self, outcome))
        super().record(caller, outcome)
