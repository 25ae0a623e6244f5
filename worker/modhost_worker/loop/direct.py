"""The fast path: guests are entered first, and links are built only for hooks that need one.

Most hooks pass the event on, and at most read the result. `Descent` enters one guest after
another while that is all they do, and `LightRun` takes the result back up in the same way. Any
other reply, and anything else that concerns such a run, *promotes* it to the `ModLink` and
`HookRun` that it would have had. So no rule of the chain is decided here.
"""

from collections.abc import Iterator, Sequence
from time import monotonic_ns
from typing import Any

from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.chain.environment import ID_LIMIT
from modhost_abi.chain.hook_run import HookRun
from modhost_abi.chain.link import NextCall
from modhost_abi.chain.meter import AWAIT, CPU
from modhost_abi.chain.mod_link import ModLink, ModStop
from modhost_abi.values import NOTHING, Value
from modhost_abi.wire import large
from modhost_abi.wire.guest import PASSED, UNREADABLE, NextMessage, RelayMessage
from modhost_abi.wire.kinds import RESOLVE, RUN, START
from modhost_abi.wire.records import TRACED_WITH_VALUES, Bypass
from modhost_worker.loop.sandboxed import Reply, Sandboxed
from modhost_worker.loop.scheduler import SLICE_NS, Job
from modhost_worker.loop.stopwatch import UNINTERRUPTED_NS

_WAITS = "it waits for the result of next, so it is entered twice"
_SHORT_REPLY_BYTES = 64  # Room for a `next` or a `relay` that carries no value.


class SandboxedStop(ModStop):
    __slots__ = ()

    environment: Sandboxed


class Descent:
    """An event on its way down a segment, as work for its tenant."""

    __slots__ = (
        "_bypass",
        "_caller",
        "_dispatch",
        "_e",
        "_payer",
        "_position",
        "_tenant",
        "number",
    )

    def __init__(
        self, dispatch: Dispatch, payer: Sandboxed, e: Value, bypass: Bypass | None
    ) -> None:
        self._dispatch = dispatch
        self._payer = payer
        self._tenant = payer.tenant
        self.number = payer.number
        self._e = e
        self._bypass = bypass
        self._position = 0
        self._caller: Above | None = None  # While it is queued.

    def abort(self) -> None:
        self._caller = None

    def pull(self) -> None:
        """Never called, since a stream's first chunk comes unasked."""

    def work(self) -> None:
        if (caller := self._caller) is not None:
            self._caller = caller.below = None
            self.advance(self._position, caller, in_turn=True)

    def advance(self, start: int, caller: Above, in_turn: bool) -> None:
        """Guests are entered only `in_turn`: when the scheduler, not a frame or a reply, calls."""
        dispatch, e, bypass, tenant = self._dispatch, self._e, self._bypass, self._tenant
        stops: Sequence[SandboxedStop] = dispatch.stops  # type: ignore[assignment]
        traced, stopwatch = dispatch.traced, tenant.stopwatch
        plain = bypass is None and traced != TRACED_WITH_VALUES and not dispatch.event.stream
        undecoded, now = large.is_pending(e), monotonic_ns()
        end = now + (SLICE_NS if in_turn else UNINTERRUPTED_NS)
        for position in range(start, len(stops)):
            if now > end:
                return self._queue(position, caller)
            began, stop = now, stops[position]
            environment = stop.environment
            if not stop.table.is_read or (undecoded and (stop.selective or environment.compiled)):
                return self._read_first(position, caller, stop)
            slot, mode = stop.find(0, e) if stop.selective else (stop.first_slot, RUN)
            if slot < 0 or not (plain and environment.is_free) or (mode and environment.compiled):
                if stop.enter_at(dispatch, position, e, caller, bypass, slot, mode):
                    return None
                now = monotonic_ns()
                if in_turn:
                    environment.account[CPU] += stopwatch.cpu_since(began)
                continue
            if not in_turn:
                return self._queue(position, caller)

            hook = stop.hooks[slot]
            id = environment.last_run_id = environment.last_run_id + 1
            reply = environment.enter(
                (START, id, now // 1000, 0, hook.index, mode, stop.context, e)
            )
            now = monotonic_ns()
            if (spent := now - began) > UNINTERRUPTED_NS:
                spent = stopwatch.cpu_since(began)
            environment.account[CPU] += spent

            if spent < stop.budget and (slot == stop.last_slot or stop.is_last(slot, e)):
                if reply == PASSED:
                    if not (hook.catches and stop.handles_rejections):
                        entry = None
                        if traced:
                            dispatch.note(caller, entry := stop.entry("passed", spent))
                        caller.tail_callers.append((environment, now, entry))
                        continue
                elif (
                    type(asked := _only_message(environment, reply)) is NextMessage
                    and asked.run == id
                    and asked.tier is None
                    and not asked.e
                    and 0 < (next_id := asked.id) < ID_LIMIT
                    and next_id not in environment.light_nexts
                    and next_id not in environment.nexts
                    and next_id not in environment.requests
                    and dispatch.calls < environment.limits.calls_per_hook
                ):
                    caller = LightRun(
                        dispatch, stop, position, slot, e, caller, id, next_id, spent, now
                    ).call
                    continue
            run = ModLink(stop, dispatch, position, e, caller, None).first_run(slot)
            environment.admit(run, id)
            return environment.take_over(run, reply, spent)
        return dispatch.bottom(e, caller, bypass)

    def _read_first(self, position: int, caller: Above, stop: SandboxedStop) -> None:
        def steps() -> Iterator[None]:
            yield from stop.table.reading()
            if stop.selective or stop.environment.compiled:
                yield from large.decoding(self._e)
            self._tenant.queue(self)

        self._position, self._caller, caller.below = position, caller, self
        self._tenant.queue(Job(self._tenant, self._payer, steps()))

    def _queue(self, position: int, caller: Above) -> None:
        self._position, self._caller, caller.below = position, caller, self
        self._tenant.queue(self)


class LightRun:
    """A hook that has passed the event on unchanged, and waits for the result."""

    __slots__ = (
        *("_calls", "_cpu", "_id", "_next_id", "_position", "_run", "_since", "_slot", "_stop"),
        *("call", "caller", "number"),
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
        next_id: int,
        cpu: int,
        now: int,
    ) -> None:
        self._stop = stop
        self.number = stop.environment.number
        self._position = position
        self._slot = slot
        self._id = id
        self._next_id = next_id
        self._cpu = cpu
        self._since = now
        self._calls = dispatch.calls = dispatch.calls + 1
        self._run: HookRun | None = None
        self.call = NextCall(dispatch, self, e)
        self.caller: Above | None = caller  # None once it has answered, or has been promoted.
        caller.below = stop.environment.light_runs[id] = self
        stop.environment.light_nexts[next_id] = self

    def hear(self, call: NextCall) -> None:
        self._stop.environment.tenant.queue(self)

    def hear_chunk(self, call: NextCall, value: Value) -> None:
        """Never called, since streams take the general path."""

    def pull(self) -> None:
        """Never called, for the same reason."""

    def abort(self) -> None:
        self.promote()
        if self._run is not None and self._run.live:
            self._run.link.abort()

    def promote(self) -> None:
        if self.caller is not None:
            run = self._build()
            run.steps = 1  # So that opening the call does not book the wait so far as idle time.
            run.open_call(self._next_id, self.call)
            run.steps = 0
            self.call.adopt(run, pull=False)

    def work(self) -> None:
        """Hand the result to this hook, and on to each light run above it that relays it."""
        light, outcome, now = self, self.call.outcome, monotonic_ns()
        end = now + SLICE_NS
        while (caller := light.caller) is not None:
            began, stop, call = now, light._stop, light.call
            environment, id = stop.environment, light._id
            if type(outcome) is not Value or not environment.is_free:
                return light.promote()
            if environment.compiled and large.is_pending(outcome):
                return light.promote()
            step = RESOLVE, id, now // 1000, light._cpu // 1000, light._next_id, outcome, NOTHING
            reply = environment.enter(step)
            now = monotonic_ns()
            if (spent := now - began) > UNINTERRUPTED_NS:
                spent = environment.tenant.stopwatch.cpu_since(began)
            account, awaited = environment.account, began - light._since
            account[CPU] += spent
            account[AWAIT] += awaited
            said = _only_message(environment, reply)
            if type(said) is not RelayMessage or said.run != id or light._cpu + spent > stop.budget:
                run = light._build()
                run.awaited = awaited
                return environment.take_over(run, reply, spent)

            light.caller = None
            del environment.light_runs[id], environment.light_nexts[light._next_id]
            if call.dispatch.traced:
                call.dispatch.note(
                    caller, stop.entry("passed", light._cpu + spent, awaited, 0, _WAITS)
                )
                caller.trace += call.trace
            if type(caller) is not NextCall or type(caller.listener) is not LightRun or now > end:
                return caller.deliver(outcome)
            caller.detach()
            light, caller.listener, caller.outcome = caller.listener, None, outcome
        return None

    def _build(self) -> HookRun:
        environment, call, caller = self._stop.environment, self.call, self.caller
        assert caller is not None
        self.caller = None
        del environment.light_runs[self._id], environment.light_nexts[self._next_id]
        link = ModLink(self._stop, call.dispatch, self._position, call.e, caller, None)
        self._run = run = link.first_run(self._slot)
        environment.admit(run, self._id)
        run.cpu, run.calls, run.mark = self._cpu, self._calls, self._since
        run.last = link.last = call
        link.exits.add(call)
        return run


def _only_message(environment: Sandboxed, reply: Reply) -> Any:
    """The message of a short reply that holds just one, or None."""
    if type(reply) is bytes and len(reply) < _SHORT_REPLY_BYTES:
        try:
            [message] = environment.dialect.messages(reply)
        except UNREADABLE:
            return None
        return message
    return None
