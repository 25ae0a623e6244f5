"""An environment whose guest is in a sandbox: its queue of steps, its budgets and its death."""

from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic_ns
from typing import Any

from modhost_abi.chain.environment import BrokenGuest, Environment
from modhost_abi.chain.hook_run import TAIL, HookRun
from modhost_abi.chain.meter import CPU
from modhost_abi.chain.run import Run
from modhost_abi.events.matchers import judge
from modhost_abi.limits import Limits
from modhost_abi.values import Value
from modhost_abi.wire import frames
from modhost_abi.wire.frames import RUNNING
from modhost_abi.wire.guest import JSON, MSGPACK, PASSED, TailMessage
from modhost_abi.wire.kinds import RUN, RUN_IF_MATCHED, START, WAKE
from modhost_abi.wire.records import Failure, FailureCause, Rejection
from modhost_worker.loop.alarms import NEVER, Alarm, Alarms
from modhost_worker.loop.scheduler import SLICE_NS, TenantQueue
from modhost_worker.wasm.sandbox import Sandbox, Trapped

_MESSAGES_PER_SLICE = 32
_COMPILED_JUDGING_STEPS = 100_000
_LONGEST_TIMER_MS = 2**31


class Sandboxed(Environment):
    def __init__(
        self,
        spec: frames.Open,
        limits: Limits,
        tenant: TenantQueue,
        alarms: Alarms,
        ledger: memoryview,
        make_sandbox: Callable[[], Sandbox],
    ) -> None:
        self.compiled = spec.language == "wasm"
        dialect = MSGPACK if self.compiled else JSON
        account = frames.account(ledger, spec.slot)
        super().__init__(
            spec.environment, spec.name, limits, dialect, account, tenant.send, tenant.call_rate
        )
        self.tenant = tenant
        self.private_bytes = 0
        self.death: Failure | None = None
        self.successor: Sandboxed | None = None
        self._alarms = alarms
        self._ledger = ledger
        self._cpu_since = tenant.stopwatch.cpu_since
        self._make_sandbox: Callable[[], Sandbox] | None = make_sandbox
        self._sandbox: Sandbox | None = None
        self._inbox: deque[tuple[Run, int, tuple[Any, ...]]] = deque()
        self._queued = False
        self._serving: Run | None = None  # While a step is preempted, or its reply is being read.
        self._step_ns = 0
        self._unread: list[Any] = []  # The rest of that reply, last message first.
        self._timers: dict[int, Alarm] = {}
        # After a CPU overrun, the runs that wait for a fresh environment.
        self._held: list[tuple[HookRun, int, Value]] | None = None
        self._give_up_alarm: Alarm | None = None

    @property
    def can_run(self) -> bool:
        if self.successor is not None:
            return self.successor.can_run
        return self.death is None or self._held is not None

    def start(self, run: HookRun, mode: int, context: Value) -> None:
        if self.death is not None:
            if self.successor is not None:
                self.successor.start(run, mode, context)
            elif self._held is not None:
                self._held.append((run, mode, context))
            else:
                run.lose(self.death)
            return
        self.admit(run)
        self.post(run, START, run.hook_index, mode, context, run.e)

    def invoke(self, frame: frames.Send) -> None:
        if (death := self.death) is None:
            super().invoke(frame)
        else:
            outcome = Rejection("Error", death.message, failure=death)
            self.send(frames.Finished(self.number, frame.id, outcome))

    def post(self, run: Run, kind: int, *fields: int | Value) -> None:
        if self.death is not None:
            return
        if kind != START and not run.steps and run.live:
            run.book(monotonic_ns())
        run.steps += 1
        self._inbox.append((run, kind, fields))
        if not self._queued:
            self._queued = True
            self.tenant.queue(self)

    def set_timer(self, run: Run, id: int, ms: float) -> None:
        self.clear_timer(id)
        if len(self._timers) >= self.limits.timers:
            raise BrokenGuest(f"it set more timers than Limits.timers ({self.limits.timers:,})")
        delay = int(min(ms, _LONGEST_TIMER_MS) * 1e6) if ms > 0 else 0
        self._timers[id] = self._alarms.at(monotonic_ns() + delay, partial(self._wake, run, id))

    def clear_timer(self, id: int) -> None:
        if timer := self._timers.pop(id, None):
            self._alarms.cancel(timer)

    def _wake(self, run: Run, id: int) -> None:
        del self._timers[id]
        self.post(run, WAKE, id)

    # Running

    def work(self) -> None:
        if self.death is None:
            try:
                try:
                    self._advance()
                except (Trapped, BrokenGuest) as error:
                    for line in error.output if isinstance(error, Trapped) else ():
                        self._log(line.level, line.text)
                    self.die("crash", str(error))
            except Exception:
                self._ledger[RUNNING] = self.number  # The worker ends, and this is why.
                raise
        if self.death is not None:
            self._queued = False
            self._close_sandbox()
        elif self._serving is not None:
            self.tenant.queue(self, slow=self._step_ns > SLICE_NS)
        elif self._inbox:
            self.tenant.queue(self)
        else:
            self._queued = False

    def _advance(self) -> None:
        run, step, now = self._serving, None, monotonic_ns()
        if run is None:
            run, kind, fields = self._inbox.popleft()
            if kind == START and (not run.live or fields[1] == RUN_IF_MATCHED):
                fields, now = self._vet(run, fields), monotonic_ns()
                if not fields:
                    return
            if not run.live:  # Work left behind has a whole budget for each step.
                run.cpu = run.idle = 0
                run.budget = int(self.hook_ms * 1e6)
            self._serving = run
            self._step_ns = 0
            step = (kind, run.id, now // 1000, (run.cpu + run.idle) // 1000, *fields)
        elif self._unread:
            self._read_on(run)
            return
        reply = self._slice(run, step, now)
        if reply is None:
            # A hook that idled its budget away is no runaway: it gets time to end its step.
            if run.cpu + run.idle > run.budget and run.cpu > run.budget // 10:
                self._overrun(run)
        elif reply == PASSED and type(run) is HookRun and run.live and not run.open:
            run.call_next(TAIL, run.e, None)
            self._end_step(run)
        elif len(messages := [TailMessage(run.id)] if reply == PASSED else self.read(reply)) == 1:
            self.handle(run, messages[0])
            self._end_step(run)
        else:
            self._unread = messages[::-1]
            self._read_on(run)

    def _slice(self, run: Run, step: tuple[Any, ...] | None, began: int) -> bytes | None:
        ledger = self._ledger
        ledger[RUNNING] = self.number
        try:
            sandbox = self._sandbox or self._open_sandbox()
            return sandbox.resume() if step is None else sandbox.begin(step)
        except Trapped:
            raise
        except Exception as error:  # Whatever it was, it happened to this Store alone.
            raise Trapped(f"its runtime failed: {error!r:.300}") from None
        finally:
            spent = self._cpu_since(began)
            ledger[RUNNING] = 0
            run.cpu += spent
            self._step_ns += spent
            self.account[CPU] += spent

    def _read_on(self, run: Run) -> None:
        for _ in range(min(len(self._unread), _MESSAGES_PER_SLICE)):
            self.handle(run, self._unread.pop())
        if not self._unread:
            self._end_step(run)

    def _end_step(self, run: Run) -> None:
        self._serving = None
        run.steps -= 1
        if not run.live:
            return
        if run.cpu + run.idle > run.budget and run.cpu > run.idle:
            self._overrun(run)
        elif not run.steps:
            run.mark = now = monotonic_ns()
            if not run.free_waits or self._alarms.sweep_due == NEVER:
                self._alarms.sweep_by(_deadline(run), now)

    def _vet(self, run: Run, fields: tuple[Any, ...]) -> tuple[Any, ...]:
        """The fields of a START, or none if the guest need not hear of it."""
        if not run.live or not isinstance(run, HookRun):
            return ()
        if not self.compiled or run.hook.matcher is None:
            return fields
        # A compiled mod has no matcher of its own to fall back on.
        verdict = judge(run.hook.matcher, run.e.data, _COMPILED_JUDGING_STEPS)
        if verdict:
            return (fields[0], RUN, *fields[2:])
        if verdict is None:
            run.blame("limit", "the event is too large for its matcher to be tested")
        else:
            run.miss()
        return ()

    def _open_sandbox(self) -> Sandbox:
        assert self._make_sandbox is not None
        self._sandbox, self._make_sandbox = self._make_sandbox(), None
        return self._sandbox

    def _close_sandbox(self) -> None:
        # A trap can stop the guest's allocator halfway, so its Store is never entered again.
        sandbox, self._sandbox, self._make_sandbox = self._sandbox, None, None
        if sandbox is not None:
            sandbox.close()

    # Deadlines

    def expire_overdue(self, now: int) -> int:
        due = NEVER
        for run in list(self.runs.values()):
            if run.live and not run.steps and _deadline(run) <= now:
                self._ledger[RUNNING] = self.number  # In case this ends the worker.
                if run.capped_waits:
                    self.expire(run, "timeout", f"waited on $ for over {run.cap / 1e9:g}s")
                else:
                    self.expire(run, "timeout", f"ran past its {run.budget / 1e9:g}s budget")
                self._ledger[RUNNING] = 0
            else:
                due = min(due, NEVER - 1 if run.steps else _deadline(run))
        return due

    def forgive(self, span: int) -> None:
        now = monotonic_ns()
        for run in self.runs.values():
            if not run.free_waits:
                run.mark = min(now, run.mark + span)

    # Death

    def _overrun(self, run: Run) -> None:
        self._serving = run
        self._held = []
        for waiting, kind, fields in self._inbox:
            if kind == START and waiting.live and isinstance(waiting, HookRun):
                self.forget(waiting)
                waiting.id = waiting.steps = 0
                self._held.append((waiting, fields[1], fields[2]))
        # Fresh copies of two mods can wait for each other, so the wait has an end.
        longest_wait = int((2 * self.hook_ms + self.limits.hang_ms) * 1e6)
        self._give_up_alarm = self._alarms.at(
            monotonic_ns() + longest_wait, partial(self.succeed, None)
        )
        self.die("cpu", f"ran past its {run.budget / 1e9:g}s budget")

    def die(self, cause: FailureCause, message: str) -> None:
        if self.death is not None:
            return
        self.death = failure = Failure(self.name, cause, message)
        culprit, self._serving = self._serving, None
        self._inbox.clear()
        self._unread = []
        self.requests.clear()
        for id in list(self._timers):
            self.clear_timer(id)
        if not self._queued:  # Freeing a Store takes time, which is its tenant's.
            self._queued = True
            self.tenant.queue(self)
        if cause != "lost":
            self.send(frames.Died(self.number, failure))
        if culprit is not None and culprit.live:
            culprit.lose(failure)
        if cause == "cpu":
            self.death = Failure(self.name, "lost", "another of its hooks burnt its CPU budget")
        for run in reversed(list(self.runs.values())):
            if run.live:
                run.lose(self.death)

    def succeed(self, successor: "Sandboxed | None") -> None:
        held, self._held = self._held, None
        if held is not None and self._give_up_alarm is not None:
            self._alarms.cancel(self._give_up_alarm)
            self.successor = successor
            for run, mode, context in held:
                if run.live:
                    self.start(run, mode, context)


def _deadline(run: Run) -> int:
    if run.free_waits or (run.capped_waits and not run.cap):
        return NEVER - 1
    if run.capped_waits:
        return run.mark + run.cap - run.capped_time
    return run.mark + run.budget - run.cpu - run.idle
