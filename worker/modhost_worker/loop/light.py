"""Runs a hook that waits for one plain thing at a time, without a link or a `HookRun`.

Any other reply, and anything else that concerns such a run, *promotes* it to the `ModLink` and
`HookRun` that it would have had. So no failure is decided here.
"""

from time import monotonic_ns
from typing import Any

from modhost_abi.chain import rules
from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.chain.environment import ID_LIMIT
from modhost_abi.chain.hook_run import HookRun
from modhost_abi.chain.link import NextCall
from modhost_abi.chain.meter import AWAIT, CPU
from modhost_abi.chain.mod_link import ModLink
from modhost_abi.chain.requests import CAPPED, wait_for
from modhost_abi.values import NOTHING, InvalidShape, Value
from modhost_abi.wire.guest import (
    PASSED,
    UNREADABLE,
    CallMessage,
    NextMessage,
    RelayMessage,
    TailMessage,
)
from modhost_abi.wire.kinds import RESOLVE, SETUP_EVENTS
from modhost_abi.wire.large import LARGE_BYTES, is_pending
from modhost_abi.wire.narrowing import needs_narrowing, shown
from modhost_abi.wire.records import TRACED, Outcome
from modhost_worker.loop.deadlines import LIGHT_WAIT_NS
from modhost_worker.loop.originals import may_need_restoring
from modhost_worker.loop.passing import SandboxedStop
from modhost_worker.loop.sandboxed import Reply
from modhost_worker.loop.stopwatch import UNINTERRUPTED_NS

_WAITS = "it waits for the result of next, so it is entered twice"
_TRIES = "it stays in the chain, to hear whether next is rejected"
_CALLS = "it calls $"
_REWRITES = "its rewrite has to be checked"
_SHORT_REPLY_BYTES = 4096
_MOST_RELAYED = 64
_LIGHT = frozenset({NextMessage, TailMessage, RelayMessage, CallMessage})


class LightRun:
    __slots__ = (
        *("_awaited", "_calls", "_capped", "_cpu", "_dispatch", "_id", "_outcome", "_position"),
        *("_call", "_run", "_since", "_slot", "_stop", "_wait_id", "caller", "e", "is_calling"),
        "number",
    )

    def __init__(
        self,
        dispatch: Dispatch,
        stop: SandboxedStop,
        position: int,
        slot: int,
        e: Value,
        caller: Above,
        id: int,
    ) -> None:
        self._dispatch = dispatch
        self._stop = stop
        self.number = stop.environment.number
        self._position = position
        self._slot = slot
        self.e = e  # After a tail call, the event that it passed on.
        self.caller: Above | None = caller  # None once it has ended, or has been promoted.
        self._id = id
        self._cpu = self._awaited = self._capped = self._calls = self._since = 0
        self._wait_id = 0  # The guest's id of the `next` or the `$` call that it waits for.
        self._outcome: Outcome | None = None  # Of that, until the guest has it.
        self.is_calling = False  # It is a `$` call.
        self._call: NextCall | None = None  # Its one `next`.
        self._run: HookRun | None = None

    # What the guest says

    def after_step(self, reply: Reply, spent: int, now: int) -> Above | None:
        """Act on a step's reply. If the event goes on down, returns who waits for its outcome."""
        stop, caller = self._stop, self.caller
        said: Any = None
        if reply == PASSED:
            said = TailMessage(self._id)
        elif type(reply) is bytes and len(reply) < _SHORT_REPLY_BYTES:
            try:  # noqa: SIM105 - `suppress` costs as much as the decoding.
                [said] = stop.environment.dialect.messages(reply)
            except UNREADABLE:
                pass
        kind = type(said)
        self._cpu += spent
        if kind in _LIGHT and said.run == self._id and self._cpu < stop.budget:
            if kind is NextMessage:
                if self._next(said, now):
                    return self._call
            elif kind is TailMessage:
                if self._tail(said, now):
                    return caller
            elif self._relay() if kind is RelayMessage else self._request(said, now):
                return None
        self._cpu -= spent
        stop.environment.take_over(self._build(), reply, spent)
        return None

    def _next(self, said: NextMessage, now: int) -> bool:
        stop, dispatch = self._stop, self._dispatch
        if self._call is not None or said.tier is not None or said.e:
            return False
        if self._slot != stop.last_slot and not stop.is_last(self._slot, self.e):
            return False
        self._calls = max(self._calls, dispatch.calls)
        if not self._may_wait(said.id):
            return False
        dispatch.calls += 1
        self._call = NextCall(dispatch, self, self.e)
        self._wait(said.id, now)
        return True

    def _tail(self, said: TailMessage, now: int) -> bool:
        stop, dispatch, e, caller = self._stop, self._dispatch, self.e, self.caller
        environment = stop.environment
        if self._call is not None or (stop.handles_rejections and stop.hooks[self._slot].catches):
            return False
        if said.e:
            if dispatch.traced > TRACED or len(e) > LARGE_BYTES:
                return False
            if not environment.keeps_forms and may_need_restoring(e):
                return False
            try:
                e = rules.rewritten(dispatch.event, stop.permissions, e, environment.value(said.e))
            except InvalidShape:
                return False
        if self._slot != stop.last_slot and not stop.is_last(self._slot, e):
            return False
        assert caller is not None
        entry = None
        if dispatch.traced:
            action, detour = ("passed", "") if e is self.e else ("rewrote", _REWRITES)
            detour = _CALLS if self._calls else detour
            dispatch.note(caller, entry := stop.entry(action, self._cpu, self._awaited, 0, detour))
        caller.tail_callers.append((environment, now, entry))
        self.e, self.caller, caller.below = e, None, None
        environment.light_runs.pop(self._id, None)
        return True

    def _relay(self, detour: str = _WAITS) -> bool:
        if (call := self._call) is None:
            return False
        stop, caller, outcome = self._stop, self.caller, call.outcome
        assert caller is not None and outcome is not None
        self.caller = None
        del stop.environment.light_runs[self._id]
        if self._dispatch.traced:
            self._dispatch.note(caller, stop.entry("passed", self._cpu, self._awaited, 0, detour))
            caller.trace += call.trace
        if type(caller) is NextCall and type(above := caller.listener) is LightRun:
            caller.detach()  # As `deliver` would, less the queue that keeps the stack shallow.
            caller.listener, caller.outcome = None, outcome
            above.hear(caller)
        else:
            caller.deliver(outcome)
        return True

    def _request(self, said: CallMessage, now: int) -> bool:
        stop = self._stop
        environment = stop.environment
        if (
            wait_for(said.name) != CAPPED
            or (stop.cap and self._capped + LIGHT_WAIT_NS > stop.cap)
            or not (environment.has_room_for_calls and self._may_wait(said.id))
        ):
            return False
        try:
            request = environment.request(
                said, stop.hooks[self._slot].index, self._dispatch.ancestry
            )
        except InvalidShape:
            return False
        environment.send(request)
        self.is_calling = True
        self._wait(said.id, now)
        environment.deadlines.watch_light(now)
        return True

    def _may_wait(self, id: int) -> bool:
        environment = self._stop.environment
        return (
            0 < id < ID_LIMIT
            and self._calls < environment.limits.calls_per_hook
            and id not in environment.light_waits
            and id not in environment.nexts
            and id not in environment.requests
        )

    def _wait(self, id: int, now: int) -> None:
        environment, caller = self._stop.environment, self.caller
        assert caller is not None
        self._calls += 1
        self._wait_id, self._since = id, now
        caller.below = environment.light_runs[self._id] = environment.light_waits[id] = self

    # What it waits for

    def hear(self, call: NextCall) -> None:
        self._outcome = call.outcome
        self._stop.environment.tenant.queue(self)

    def hear_answer(self, outcome: Outcome) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._stop.environment.tenant.queue(self)

    def hear_chunk(self, call: NextCall, value: Value) -> None:
        """Never called, since streams take the general path."""

    def pull(self) -> None:
        """Never called, for the same reason."""

    def abort(self) -> None:
        self.promote()
        if self._run is not None and self._run.live:
            self._run.link.abort()

    def work(self) -> None:
        """Give the guest what it has waited for."""
        if self.caller is None:
            return None
        stop, value, began = self._stop, self._outcome, monotonic_ns()
        environment = stop.environment
        if type(value) is not Value or environment.busy or environment.sandbox is None:
            return self.promote()
        hook = stop.hooks[self._slot]
        if hook.only_returns and self._relay_unasked(began):
            return None
        excerpt = None if self.is_calling else hook.result_excerpt
        if len(value) > LARGE_BYTES and (
            needs_narrowing(value, excerpt) or (environment.compiled and is_pending(value))
        ):
            return self.promote()
        self._book(began)
        id, self._wait_id, self._outcome, self.is_calling = self._wait_id, 0, None, False
        del environment.light_waits[id]
        given = shown(value, excerpt)
        step = RESOLVE, self._id, began // 1000, self._cpu // 1000, id, given, NOTHING
        if (reply := environment.enter(step)) is None:
            reply = environment.after_early_tick(began)
        now = monotonic_ns()
        if (spent := now - began) > UNINTERRUPTED_NS:
            spent = environment.tenant.stopwatch.cpu_since(began)
        environment.account[CPU] += spent
        if (caller := self.after_step(reply, spent, now)) is not None:
            self._dispatch.descend(self._position + 1, self.e, caller, None)
        return None

    def _relay_unasked(self, now: int) -> bool:
        """The guest keeps the hook's variables until its next START, so those must be few."""
        environment = self._stop.environment
        if (
            self.is_calling
            or self._dispatch.event.name in SETUP_EVENTS
            or len(self.e) > LARGE_BYTES
            or len(environment.relayed) >= _MOST_RELAYED
        ):
            return False
        self._book(now)
        del environment.light_waits[self._wait_id]
        environment.relayed += (self._wait_id,)
        return self._relay(_TRIES)

    def _book(self, now: int) -> None:
        span = now - self._since
        self._awaited += span
        self._stop.environment.account[AWAIT] += span
        if self.is_calling:  # It is promoted by then, unless the machine stood still.
            self._capped += span if span < LIGHT_WAIT_NS else LIGHT_WAIT_NS

    # Promotion

    def promote(self) -> None:
        """Only while it waits."""
        if self.caller is None:
            return
        environment, id = self._stop.environment, self._wait_id
        self._book(monotonic_ns())
        del environment.light_waits[id]
        run = self._build()
        if not self.is_calling:
            assert self._call is not None
            run.open_call(id, self._call)
            self._call.adopt(run, pull=False)
        elif environment.death is None:
            environment.requests.add(id, run, CAPPED)
            if self._outcome is None:
                environment.watch(run)
            else:
                environment.answer(id, self._outcome)

    def _build(self) -> HookRun:
        environment, caller, self.caller = self._stop.environment, self.caller, None
        assert caller is not None
        environment.light_runs.pop(self._id, None)
        link = ModLink(self._stop, self._dispatch, self._position, self.e, caller, None)
        self._run = run = link.first_run(self._slot)
        environment.admit(run, self._id)
        run.cpu, run.calls = self._cpu, self._calls
        run.awaited, run.capped_time = self._awaited, self._capped
        if (call := self._call) is not None:
            run.last = link.last = call
            link.exits.add(call)
        return run
