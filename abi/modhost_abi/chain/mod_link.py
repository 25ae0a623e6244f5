"""One mod's hooks on one event: they nest in `on` order, and fail as a whole."""

from time import monotonic_ns
from typing import TYPE_CHECKING

from modhost_abi.chain.dispatch import Caller, Dispatch
from modhost_abi.chain.hook_run import Fault, HookRun
from modhost_abi.chain.link import Call, Link
from modhost_abi.chain.records import (
    TRACED_WITH_VALUES,
    Bypass,
    Entry,
    Failure,
    Hook,
    Outcome,
    Rejection,
    Seat,
)
from modhost_abi.chain.rules import stricter
from modhost_abi.events import Event
from modhost_abi.kinds import HANDLE, RUN, RUN_IF_MATCHED
from modhost_abi.matchers import judge
from modhost_abi.shapes import is_refusal
from modhost_abi.values import Value, encode

if TYPE_CHECKING:
    from modhost_abi.environment import Environment

# Judging is unmetered. A matcher that needs more steps is left to its own guest.
_JUDGING_STEPS = 100
_TRACED_VALUE_BYTES = 256 << 10


class ModStop:
    __slots__ = ("budget", "cap", "context", "environment", "hooks", "index", "seat")

    def __init__(
        self,
        index: int,
        seat: Seat,
        hooks: tuple[Hook, ...],
        environment: "Environment",
        event: Event,
        origin: dict[str, str],
    ) -> None:
        self.index = index
        self.seat = seat
        self.hooks = hooks
        self.environment = environment
        budget_ms = min(environment.hook_ms, event.budget_ms or environment.hook_ms)
        self.budget = int(budget_ms * 1e6)
        self.cap = int(event.await_ms * 1e6)
        context = {"event": event.name, "origin": origin, "budgetMs": budget_ms}
        flags = {flag: True for flag in ("op", "stream") if getattr(event, flag)}
        self.context = encode(context | flags)

    def find(self, start: int, e: Value) -> tuple[int, int]:
        """The first hook from `start` that may want `e`, or -1; and how to start it."""
        hooks = self.hooks
        for slot in range(start, len(hooks)):
            matcher = hooks[slot].matcher
            if matcher is None or (verdict := judge(matcher, e.data, _JUDGING_STEPS)):
                return slot, RUN
            if verdict is None:
                return slot, RUN_IF_MATCHED
        return -1, RUN

    def enter(
        self, dispatch: Dispatch, position: int, e: Value, caller: Caller, bypass: Bypass | None
    ) -> bool:
        seat = self.seat
        outcome, reason = "returned", ""
        if bypass is not None and bypass.tiers >> seat.tier & 1:
            outcome, reason = "skipped", f"bypassed by {bypass.by}"
        elif not self.environment.unloaded:
            slot, mode = self.find(0, e)
            if slot >= 0:
                ModLink(self, dispatch, position, e, caller, bypass).begin(slot, mode)
                return True
        if dispatch.traced:
            received = _traced(dispatch, e)
            dispatch.note(
                caller, Entry(self.index, seat.name, seat.tier, outcome, reason, received=received)
            )
        return False


class ModLink(Link):
    __slots__ = ("failed", "failure", "runs", "stop", "verdict")

    def __init__(
        self,
        stop: ModStop,
        dispatch: Dispatch,
        position: int,
        e: Value,
        caller: Caller,
        bypass: Bypass | None,
    ) -> None:
        Link.__init__(self, dispatch, position, e, caller, bypass)
        self.stop = stop
        self.runs: list[HookRun] = []
        self.failure: Failure | None = None  # Its first.
        self.failed: HookRun | None = None  # The hook whose handler answers for that.
        self.verdict: str | Value | None = None

    def begin(self, slot: int, mode: int) -> None:
        stop = self.stop
        self.source = run = HookRun(self, slot, stop.hooks[slot], self.e, self.bypass, stop.budget)
        self.runs.append(run)
        stop.environment.start(run, mode, stop.context)

    def proceed(self, run: HookRun, call: Call, bypass: Bypass | None) -> None:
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
            or self.dispatch.traced
            or len(self.runs) > 1
            or (run.catches and not stop.seat.strict)
            or (run.slot + 1 < len(stop.hooks) and stop.find(run.slot + 1, e)[0] >= 0)
        ):
            return False
        self.caller = self.source = None
        run.end()
        run.release()
        caller.riders.append((stop.seat.number, run.account, monotonic_ns()))
        self.dispatch.descend(self.position + 1, e, caller, self.bypass)
        return True

    def settle(self, outcome: Outcome) -> None:
        """Take the outcome of the outermost hook, or of the handler."""
        if self.caller is None:
            return
        self.source = None
        if not isinstance(outcome, Fault):
            self._answer(outcome)
        elif self.failure is not None:
            self._give_up()
        else:
            self.failure, self.failed = outcome.failure, outcome.run
            self._recover()

    def lose(self, culprit: HookRun, failure: Failure) -> None:
        """The environment is gone, with every run in it. A handler may yet run in its heir."""
        run: HookRun | None = culprit
        while run is not None and not run.catches:
            run = run.outer
        for other in self.runs:
            other.abandon()
        self.settle(Fault.of(failure, run))

    def _recover(self) -> None:
        assert self.failure is not None
        last, failed = self.last, self.failed
        if not self.hungry:
            return  # `pull` comes back here.
        if failed is None or not self.stop.environment.can_run:
            self._give_up()
        elif last is not None and last.outcome is None and not self.dispatch.event.stream:
            self.verdict = "waiting"
            last.adopt(self)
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
        self.verdict = "caught"
        stop.environment.start(run, HANDLE, encode(context))

    def _give_up(self) -> None:
        failure = self.failure
        assert failure is not None
        self.verdict = "skipped" if self.last is None else "kept"
        if failure.cause in ("timeout", "cpu"):
            self.verdict = "expired"
        if self.dispatch.refuses_for(self.stop.seat):
            self.verdict = "refused"
        self.give_up(self.stop.seat, failure)

    def _answer(self, outcome: Outcome) -> None:
        event = self.dispatch.event
        if (
            event.name != "tool.check"
            or self.stop.seat.loosens
            or (self.last is not None and outcome is self.last.outcome)
            or isinstance(outcome, Rejection)
            or is_refusal(event, outcome.data)
        ):
            self.finish(outcome)
            return
        # Answering alone would loosen whatever the links below have to say, so ask them.
        self.verdict = outcome
        if self.last is None:
            self.exit(Call(self.dispatch, self, self.e), self.bypass)
        else:
            self.last.adopt(self)

    def hear(self, call: Call) -> None:
        assert call.outcome is not None
        if self.caller is None:
            return
        if isinstance(self.verdict, Value):
            self.finish(stricter(self.verdict, call.outcome))
        elif self.verdict == "waiting":
            self._recover()
        else:
            self.finish(call.outcome)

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
            run.abort()
        super().abort()
        for run in self.runs:
            run.release()

    def record(self, caller: Caller, outcome: Outcome) -> None:
        dispatch, seat, runs = self.dispatch, self.stop.seat, self.runs
        word = "returned" if self.failure is None else "caught"
        if isinstance(self.verdict, str):
            word = self.verdict
        if isinstance(outcome, Rejection) and word != "refused":
            word = "rejected"
        inner = [run for run in runs if run.outer is not None]
        awaited = sum(run.awaited for run in runs if run.outer is None)
        entry = Entry(
            self.stop.index,
            seat.name,
            seat.tier,
            word,
            str(self.failure or ""),
            cpu=sum(run.cpu for run in runs),
            awaited=max(0, awaited - sum(run.cpu + run.idle for run in inner)),
            idle=sum(run.idle for run in runs),
            action=self._action(outcome),
            received=_traced(dispatch, self.e),
            returned=_traced(dispatch, outcome),
        )
        dispatch.note(caller, entry)
        super().record(caller, outcome)

    def _action(self, outcome: Outcome) -> str:
        last = self.last
        if last is None or outcome is not last.outcome:
            if isinstance(outcome, Rejection) or is_refusal(self.dispatch.event, outcome.data):
                return "refused"
            return "answered" if last is None else "rewrote"
        if all(run.missed for run in self.runs):
            return "missed"
        return "passed" if last.e == self.e else "rewrote"


def _traced(dispatch: Dispatch, value: Outcome) -> bytes:
    if dispatch.traced != TRACED_WITH_VALUES or isinstance(value, Rejection):
        return b""
    return value if len(value) <= _TRACED_VALUE_BYTES else b""
