"""An environment whose guest is in a sandbox: its queue of steps, its budgets and its death."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from time import monotonic_ns, thread_time_ns
from typing import Any

from modhost_abi.chain.environment import BrokenGuest, Environment
from modhost_abi.chain.hook_run import HookRun
from modhost_abi.chain.meter import CPU
from modhost_abi.chain.run import Run
from modhost_abi.events.matchers import judge_in_slices
from modhost_abi.values import InvalidShape, Value
from modhost_abi.wire import frames, large
from modhost_abi.wire.frames import RUNNING
from modhost_abi.wire.guest import (
    JSON,
    MSGPACK,
    PASSED,
    CallMessage,
    GuestMessage,
    NextMessage,
    ReturnMessage,
    Step,
    TailMessage,
    YieldMessage,
)
from modhost_abi.wire.kinds import HANDLE, LOAD, RESOLVE, RUN, RUN_IF_MATCHED, START, WAKE
from modhost_abi.wire.narrowing import narrowing, needs_narrowing, shown
from modhost_abi.wire.records import Excerpt, Failure, FailureCause, Rejection
from modhost_worker.loop.alarms import Alarm
from modhost_worker.loop.deadlines import Deadlines, Light
from modhost_worker.loop.loading import FIRST_RUN
from modhost_worker.loop.originals import may_need_restoring, restoring
from modhost_worker.loop.parking import GuestState
from modhost_worker.loop.scheduler import SLICE_NS, Job, TenantQueue
from modhost_worker.loop.templates import Template, WorkerParts
from modhost_worker.wasm.sandbox import Steps, Trapped, as_trap

_LONGEST_TIMER_MS = 2**31
_WAIT_BYTES = 512
_EDITS: dict[type, str] = {
    NextMessage: "e",
    TailMessage: "e",
    ReturnMessage: "result",
    YieldMessage: "chunk",
}

Reply = bytes | Trapped | None  # None: the guest was preempted.


class _Narrowed(tuple[Any, ...]):
    """The fields of a step, with its event or result already as the hook is to see it."""


class Sandboxed(Environment):
    def __init__(
        self,
        spec: frames.Open,
        context: WorkerParts,
        tenant: TenantQueue,
        template: Template | None,
    ) -> None:
        """Without a template it stands for one that is gone, and must be told to die."""
        limits, ledger = context.limits, context.ledger
        dialect = JSON if template is None else template.runtime.dialect
        self.compiled = dialect is MSGPACK
        self.keeps_forms = template is None or template.runtime.keeps_forms
        account = frames.account(ledger, spec.slot)
        super().__init__(
            spec.environment, spec.name, limits, dialect, account, tenant.send, tenant.call_rate
        )
        self.tenant = tenant
        self.last_run_id = FIRST_RUN
        self.death = None
        self.successor: Sandboxed | None = None
        self._alarms = context.alarms
        self.ledger = ledger
        self._cpu_since = tenant.stopwatch.cpu_since
        self.sandbox: Steps | None = None  # See `parking.py`.
        self.guest_state = None if template is None else GuestState(self, template, spec.opened_ns)
        self._inbox: deque[tuple[Run, int, tuple[Any, ...]]] = deque()
        self.busy = False  # It is in its tenant's queue, at work, or set aside.
        self._is_set_aside = False  # Until there is room to wake it.
        self._serving: Run | None = None  # While a step is preempted, or its reply is being read.
        self._step_ns: int = 0
        self._reading: Iterator[None] | None = None  # Work on that reply, or before a step.
        self._deadlines: Deadlines | None = None
        self.light_runs: dict[int, Light] = {}  # By run id.
        self.light_waits: dict[int, Light] = {}  # The same, by the id of what they wait for.
        self.relayed: tuple[int, ...] = ()  # See `HookSpec.only_returns`.
        self._timers: dict[int, Alarm] = {}
        # After a CPU overrun, the runs that wait for a fresh environment.
        self._held: list[tuple[HookRun, int, Value]] | None = None
        self._give_up_alarm: Alarm | None = None

    @property
    def can_run(self) -> bool:
        if self.successor is not None:
            return self.successor.can_run
        return self.death is None or self._held is not None

    @property
    def has_room_for_calls(self) -> bool:
        """Whether `Limits.pending_calls` is out of reach, even if every light run is calling."""
        return len(self.light_runs) + len(self.requests) < self.limits.pending_calls

    @property
    def deadlines(self) -> Deadlines:
        if self._deadlines is None:
            self._deadlines = Deadlines(self, self.light_runs, self.tenant, self._alarms)
        return self._deadlines

    @property
    def held_bytes(self) -> int:
        """What the worker keeps for its queued steps, and for all that its guest waits for."""
        values = {id(each): each for step in self._inbox for each in step[2]}
        waits = len(self._inbox) + len(self._timers) + len(self.requests) + len(self.nexts)
        queued = sum(len(each) for each in values.values() if isinstance(each, bytes))
        return queued + waits * _WAIT_BYTES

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

    def accept(self, frame: frames.Send | frames.Answer | frames.Feed) -> None:
        if type(frame) is frames.Answer and (light := self.light_waits.get(frame.id)):
            if light.is_calling:  # Or else the id is that of a call which the guest gave up.
                light.hear_answer(frames.outcome_of(frame.outcome))
        else:
            super().accept(frame)

    def invoke(self, frame: frames.Send) -> None:
        if (death := self.death) is None:
            if frame.kind == LOAD:
                self.last_run_id = FIRST_RUN - 1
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
        if not self.busy:
            self.busy = True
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

    def enter(self, step: Step | None) -> Reply:
        """Run one slice in the guest: the first of `step`, or the next of the preempted one."""
        self.ledger[RUNNING] = self.number
        sandbox: Steps = self.sandbox  # type: ignore[assignment]
        try:
            return sandbox.resume() if step is None else sandbox.begin(step)
        except Exception as error:
            return as_trap(error)

    def after_early_tick(self, began: int) -> Reply:
        """A tick may fall in a slice that has only just begun, and always does if the ticker has
        been waiting for the GIL. A long step would then hardly advance, and a short one would send
        every event behind it down the general path, so it goes on at once."""
        return self.enter(None) if monotonic_ns() < began + SLICE_NS // 4 else None

    def take_over(self, run: Run, reply: Reply, spent: int) -> None:
        """Go on with a step whose first slice `light.py` ran, and which was no simple one."""
        run.steps += 1
        self._serving, self._step_ns, self.busy = run, 0, True
        self._work((run, reply, spent))

    def work(self) -> None:
        self._work(None)

    def _work(self, begun: tuple[Run, Reply, int] | None) -> None:
        began = monotonic_ns()
        if self.death is None:
            try:
                if begun is not None:
                    self._after_slice(*begun)
                elif self._reading is not None:
                    self._read_on(began)
                else:
                    began = self._advance(began)
            except BrokenGuest as error:
                self.die("crash", str(error))
        if self.death is not None:
            self.busy = False
            if self.guest_state is not None:
                self.guest_state.close()
        elif self._serving is not None or self._reading is not None:
            self.tenant.queue(self, slow=self._step_ns > SLICE_NS or self._reading is not None)
        elif not self._inbox:
            self.busy = False
        elif self.guest_state is not None and self.guest_state.awaits_room:
            self._is_set_aside = True
        else:
            self.tenant.queue(self)
        self.account[CPU] += self._cpu_since(began)

    def go_on(self) -> None:
        if self._is_set_aside:
            self._is_set_aside = False
            self.tenant.queue(self)

    def _advance(self, now: int) -> int:
        """Run one slice in the guest. Returns the time up to which its CPU has been charged."""
        run, step = self._serving, None
        if run is None:
            run, kind, fields = self._inbox[0]
            if kind == START and not run.live:
                self._inbox.popleft()
                return now
            if self.sandbox is None:  # The time that this takes is in no run's budget.
                assert self.guest_state is not None
                self.guest_state.wake(kind)
                return now
            place, excerpt = _excerpt_in(run, kind, fields)
            if excerpt is not None and needs_narrowing(fields[place], excerpt):
                self._reading = self._narrow(place, excerpt)
            elif self.compiled:
                self._reading = self._preparation(run, kind, fields)
            if self._reading is not None:
                self._read_on(now)
                return now
            if excerpt is not None:
                fields = _as_shown(fields, place, excerpt)
            self._inbox.popleft()
            if not run.live:  # Work left behind has a whole budget for each step.
                run.cpu = run.idle = 0
                run.budget = int(self.hook_ms * 1e6)
            self._serving = run
            self._step_ns = 0
            step = (kind, run.id, now // 1000, (run.cpu + run.idle) // 1000, *fields)
            if self.relayed and kind == START and fields[1] != HANDLE:
                step, self.relayed = (*step, self.relayed), ()
        if (reply := self.enter(step)) is None:
            reply = self.after_early_tick(now)
        spent, now = self._cpu_since(now), monotonic_ns()
        self.account[CPU] += spent
        self._after_slice(run, reply, spent)
        return now

    def _narrow(self, place: int, excerpt: Excerpt) -> Iterator[None]:
        """The first step in the inbox keeps what this makes. Left on the value, it could be
        replaced by another mod's excerpt before each of its turns."""
        run, kind, fields = self._inbox[0]
        yield from narrowing(fields[place], excerpt)
        self._inbox[0] = run, kind, _Narrowed(_as_shown(fields, place, excerpt))

    def _preparation(self, run: Run, kind: int, fields: tuple[Any, ...]) -> Iterator[None] | None:
        """What is left to do before a compiled mod can take the first step in its inbox."""
        for value in filter(large.is_pending, fields):
            return large.decoding(value)  # It has to be turned into msgpack.
        if kind == START and fields[1] == RUN_IF_MATCHED and isinstance(run, HookRun):
            return self._judge(run, fields)
        return None

    def _judge(self, run: HookRun, fields: tuple[Any, ...]) -> Iterator[None]:
        """A compiled mod has no matcher of its own, so the worker tests it on the run's budget."""
        verdict, began = None, thread_time_ns()
        for verdict in judge_in_slices(run.hook.matcher or {}, run.e.data):
            run.cpu += thread_time_ns() - began
            if verdict is not None or not run.live or run.cpu > run.budget:
                break
            yield
            began = thread_time_ns()
        self._inbox.popleft()
        if verdict:
            self._inbox.appendleft((run, START, (fields[0], RUN, *fields[2:])))
        elif run.live and verdict is None:
            run.blame("limit", "the event is too large for its matcher to be tested")
        elif run.live:
            run.miss()

    def _after_slice(self, run: Run, reply: Reply, spent: int) -> None:
        run.cpu += spent
        self._step_ns += spent
        if reply is None:
            # A hook that idled its budget away is no runaway: it gets time to end its step.
            if run.cpu + run.idle > run.budget and run.cpu > run.budget // 10:
                self._overrun(run)
        elif isinstance(reply, Trapped):
            for line in reply.output:
                self._log(line.level, line.text)
            self.die("crash", str(reply))
        else:
            if len(reply) > large.LARGE_BYTES:
                self._reading = self._handle_each(run, self.read_in_slices(reply))
                return
            messages: list[GuestMessage] = (
                [TailMessage(run.id)] if reply == PASSED else self.read(reply)
            )
            if len(messages) == 1 and not (
                self.light_runs or self.large_for(messages[0]) or self._edit_in(messages[0])
            ):
                self.handle(run, messages[0])
                self._end_step(run)
            else:
                self._reading = self._handle_each(run, messages)
                self._read_on(monotonic_ns())

    def _handle_each(self, run: Run, messages: Iterable[GuestMessage | None]) -> Iterator[None]:
        for message in messages:
            if message is not None:
                if type(message) is CallMessage and not self.has_room_for_calls:
                    yield from self._promoting_all()
                self._promote_for(message)
                if edit := self._edit_in(message):
                    yield from self._restoring(message, *edit)
                yield from self.preparing(message)
                self.handle(run, message)
            yield
        self._end_step(run)

    def _edit_in(self, message: Any) -> tuple[str, Value] | None:
        """The message's field that may have lost the forms of another value, and that value."""
        if self.keeps_forms or (field := _EDITS.get(type(message))) is None:
            return None
        if not (getattr(message, field) and isinstance(run := self.runs.get(message.run), HookRun)):
            return None
        before = {"e": run.e, "chunk": run.heard, "result": run.last and run.last.outcome}[field]
        return (field, before) if type(before) is Value and may_need_restoring(before) else None

    def _restoring(self, message: GuestMessage, field: str, before: Value) -> Iterator[None]:
        with suppress(InvalidShape):  # `handle` reports it.
            after = self.value(getattr(message, field))
            setattr(message, field, (yield from restoring(before, after)))

    def _read_on(self, began: int) -> None:
        assert self._reading is not None
        if self.tenant.advance(self._reading, began):
            self._reading = None

    def _promote_for(self, message: GuestMessage) -> None:
        if light := self.light_runs.get(getattr(message, "run", 0)):
            light.promote()
        if light := self.light_waits.get(getattr(message, "id", 0)):
            light.promote()

    def _promoting_all(self) -> Iterator[None]:
        for light in list(self.light_runs.values()):
            yield
            light.promote()

    def _end_step(self, run: Run) -> None:
        self._serving = None
        run.steps -= 1
        if not run.live:
            return
        if run.cpu + run.idle > run.budget and run.cpu > run.idle:
            self._overrun(run)
        elif not run.steps:
            run.mark = monotonic_ns()
            self.watch(run)

    def watch(self, run: Run) -> None:
        if run.live and not (run.steps or run.free_waits):
            self.deadlines.watch(run)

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
        if self.guest_state is not None and (culprit is not None or cause != "lost"):
            self.guest_state.reusable = False  # Its guest may have stopped in the middle of a step.
        self._inbox.clear()
        self._reading = None
        self.requests.clear()
        for id in list(self._timers):
            self.clear_timer(id)
        if not self.busy:  # Freeing a Store takes time, which is its tenant's.
            self.busy = True
            self.tenant.queue(self)
        self.go_on()
        if cause != "lost":
            self.send(frames.Died(self.number, failure))
        if self._deadlines is not None:
            self._deadlines.close()
            self._deadlines = None
        if culprit is not None and culprit.live:
            culprit.lose(failure)
        if cause == "cpu":
            self.death = Failure(self.name, "lost", "another of its hooks overran its CPU budget")
        self.lose_runs(lambda: None)

    def lose_runs(self, then: Callable[[], object]) -> None:
        """Fail the runs of a dead environment, in its tenant's time, and call `then` after."""
        if self.death is not None and (self.runs or self.light_runs):
            self.tenant.queue(Job(self.tenant, self, self._losing(self.death, then)))
        else:
            then()

    def _losing(self, failure: Failure, then: Callable[[], object]) -> Iterator[None]:
        yield from self._promoting_all()
        for run in reversed(list(self.runs.values())):
            yield
            if run.live:
                run.account = self.account  # Its slot in the ledger may be another's by now.
                run.lose(failure)
        then()

    def succeed(self, successor: "Sandboxed | None") -> None:
        held, self._held = self._held, None
        if held is not None and self._give_up_alarm is not None:
            self._alarms.cancel(self._give_up_alarm)
            self.successor = successor
            for run, mode, context in held:
                if run.live:
                    self.start(run, mode, context)


def _excerpt_in(run: Run, kind: int, fields: tuple[Any, ...]) -> tuple[int, Excerpt | None]:
    """Which of a step's fields is a hook's event or result, and all that the hook reads of it."""
    if isinstance(run, HookRun) and type(fields) is not _Narrowed:
        if kind == START:
            return 3, run.hook.excerpts[fields[1]]
        if kind == RESOLVE and run.last and fields[1] is run.last.outcome and not run.is_handler:
            return 1, run.hook.result_excerpt
    return 0, None


def _as_shown(fields: tuple[Any, ...], place: int, excerpt: Excerpt) -> tuple[Any, ...]:
    return *fields[:place], shown(fields[place], excerpt), *fields[place + 1 :]
