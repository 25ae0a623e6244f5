"""The innermost loop: enters one guest after another, while each only passes the event on."""

from collections.abc import Sequence
from time import monotonic_ns
from typing import Any, NamedTuple

from modhost_abi.chain.meter import CPU
from modhost_abi.chain.mod_link import ModStop
from modhost_abi.values import Value
from modhost_abi.wire.frames import RUNNING
from modhost_abi.wire.guest import PASSED, Step
from modhost_abi.wire.kinds import RUN, START
from modhost_abi.wire.large import LARGE_BYTES
from modhost_abi.wire.narrowing import needs_narrowing, shown
from modhost_abi.wire.records import Excerpt
from modhost_worker.loop.sandboxed import Reply, Sandboxed
from modhost_worker.loop.stopwatch import UNINTERRUPTED_NS
from modhost_worker.wasm.sandbox import as_trap

# A step that did more than pass the event on: its hook's slot, its run, the reply and its CPU time.
Entered = tuple[int, int, Reply, int]


class Start(NamedTuple):
    """How to start one of a stop's hooks."""

    slot: int
    hook: int
    mode: int
    excerpt: Excerpt | None
    budget: int  # 0 if the stop has more to do after a tail call.


class SandboxedStop(ModStop):
    __slots__ = ("start",)

    environment: Sandboxed

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.start: Start | None = None  # Once known, if it is the same for every event.

    def must_read(self, e: Value) -> bool:
        """Whether its table or the event has first to be decoded, in slices."""
        if not self.table.is_read:
            return True
        is_pending = len(e) > LARGE_BYTES and not e.decoded
        return is_pending and (self.selective or self.environment.compiled)

    def start_for(self, e: Value) -> Start | None:
        """None if no hook wants the event."""
        slot, mode = self.find(0, e)
        if slot < 0:
            return None
        hook = self.hooks[slot]
        leaves = not (hook.catches and self.handles_rejections) and self.is_last(slot, e)
        start = Start(slot, hook.index, mode, hook.excerpts[mode], self.budget * leaves)
        if not self.selective:
            self.start = start
        return start


def pass_down(
    stops: Sequence[SandboxedStop], position: int, e: Value, end: int
) -> tuple[list[int], Entered | None]:
    """Gives the CPU time of each stop that the event has passed, or 0 where no hook wanted it.
    It halts at a stop that needs more, at a step that did more, or when the clock passes `end`."""
    passed: list[int] = []
    given: object = e
    given_excerpt, is_large, now = None, len(e) > LARGE_BYTES, monotonic_ns()
    for stop in stops[position:]:
        environment, start = stop.environment, stop.start
        if now > end or (is_large and stop.must_read(e)):
            break
        if start is None:
            if stop.must_read(e):
                break
            if (start := stop.start_for(e)) is None:
                began, now = now, monotonic_ns()
                environment.account[CPU] += environment.tenant.stopwatch.cpu_since(began)
                passed.append(0)
                continue
            if start.mode != RUN and environment.compiled:
                break
        if environment.busy or (sandbox := environment.sandbox) is None:
            break
        slot, hook, mode, excerpt, budget = start
        if excerpt != given_excerpt:
            if is_large and needs_narrowing(e, excerpt):
                break
            given, given_excerpt = shown(e, excerpt), excerpt
        run = environment.last_run_id = environment.last_run_id + 1
        environment.ledger[RUNNING] = environment.number
        step: Step = START, run, now // 1000, 0, hook, mode, stop.context, given
        if environment.relayed:
            step, environment.relayed = (*step, environment.relayed), ()
        try:  # `Sandboxed.enter`, less one call.
            reply: Reply = sandbox.begin(step)
        except Exception as error:
            reply = as_trap(error)
        if reply is None:
            reply = environment.after_early_tick(now)
        began, now = now, monotonic_ns()
        if (spent := now - began) > UNINTERRUPTED_NS:
            spent = environment.tenant.stopwatch.cpu_since(began)
        environment.account[CPU] += spent
        if reply != PASSED or spent >= budget:
            return passed, (slot, run, reply, spent)
        passed.append(spent or 1)
    return passed, None
