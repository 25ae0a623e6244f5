"""The fast path: guests are entered first, and links are built only for hooks that need one.

Most hooks pass the event on. `Descent` enters one guest after another while that is all they do,
and hands any other hook to a `LightRun`.
"""

from collections.abc import Iterator, Sequence
from time import monotonic_ns

from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.chain.meter import CPU
from modhost_abi.values import Value
from modhost_abi.wire import large
from modhost_abi.wire.frames import RUNNING
from modhost_abi.wire.guest import PASSED
from modhost_abi.wire.kinds import RUN, START
from modhost_abi.wire.narrowing import narrowed, needs_narrowing
from modhost_abi.wire.records import TRACED_WITH_VALUES, Bypass
from modhost_worker.loop.light import LightRun, SandboxedStop
from modhost_worker.loop.sandboxed import Reply, Sandboxed, as_trap
from modhost_worker.loop.scheduler import SLICE_NS, Job
from modhost_worker.loop.stopwatch import UNINTERRUPTED_NS


class Descent:
    """An event on its way down a segment, as work for its tenant."""

    __slots__ = ("_bypass", "_caller", "_dispatch", "_e", "_payer", "_position", "number")

    def __init__(
        self,
        dispatch: Dispatch,
        payer: Sandboxed,
        position: int,
        e: Value,
        caller: Above,
        bypass: Bypass | None,
    ) -> None:
        """It queues itself: guests are entered only when the scheduler calls."""
        self._dispatch = dispatch
        self._payer = payer
        self.number = payer.number
        self._position = position
        self._e = e
        self._caller: Above | None = caller  # While it is queued.
        self._bypass = bypass
        caller.below = self
        payer.tenant.queue(self)

    def abort(self) -> None:
        self._caller = None

    def pull(self) -> None:
        """Never called, since a stream's first chunk comes unasked."""

    def work(self) -> None:
        if (caller := self._caller) is None:
            return None
        self._caller = caller.below = None
        dispatch, e, bypass, payer = self._dispatch, self._e, self._bypass, self._payer
        stops: Sequence[SandboxedStop] = dispatch.stops  # type: ignore[assignment]
        traced, ledger = dispatch.traced, payer.ledger
        plain = bypass is None and traced != TRACED_WITH_VALUES and not dispatch.event.stream
        is_large, now = len(e) > large.LARGE_BYTES, monotonic_ns()
        end, names, part = now + SLICE_NS, None, e
        for position in range(self._position, len(stops)):
            if now > end:
                Descent(dispatch, payer, position, e, caller, bypass)
                return None
            began, stop = now, stops[position]
            environment = stop.environment
            if not stop.table.is_read or (
                is_large and not e.decoded and (stop.selective or environment.compiled)
            ):
                return self._read_first(position, e, caller, stop)
            slot, mode = stop.find(0, e) if stop.selective else (stop.first_slot, RUN)
            if (
                slot < 0
                or not plain
                or environment.busy
                or (sandbox := environment.sandbox) is None
                or (mode and environment.compiled)
                or (is_large and needs_narrowing(e, stop.hooks[slot].fields[mode]))
            ):
                if stop.enter_at(dispatch, position, e, caller, bypass, slot, mode):
                    return None
                environment.account[CPU] += payer.tenant.stopwatch.cpu_since(began)
                now = monotonic_ns()
                continue

            hook = stop.hooks[slot]
            if hook.fields[mode] != names:
                part = e if (names := hook.fields[mode]) is None else narrowed(e, names)
            given = (part, e) if hook.patches else part
            id = environment.last_run_id = environment.last_run_id + 1
            ledger[RUNNING] = environment.number
            try:  # `Sandboxed.enter`, less one call.
                reply: Reply = sandbox.begin(
                    (START, id, now // 1000, 0, hook.index, mode, stop.context, given)
                )
            except Exception as error:
                reply = as_trap(error)
            now = monotonic_ns()
            if (spent := now - began) > UNINTERRUPTED_NS:
                spent = payer.tenant.stopwatch.cpu_since(began)
            environment.account[CPU] += spent

            if (
                reply == PASSED
                and slot == stop.last_slot
                and spent < stop.budget
                and not (hook.catches and stop.handles_rejections)
            ):
                entry = None
                if traced:
                    dispatch.note(caller, entry := stop.entry("passed", spent))
                caller.tail_callers.append((environment, now, entry))
                continue
            light = LightRun(dispatch, stop, position, slot, e, caller, id)
            if (caller := light.after_step(reply, spent, now)) is None:
                return None
            if light.e is not e:  # A light run rewrites only small events.
                names, part, e = None, light.e, light.e
        return dispatch.bottom(e, caller, bypass)

    def _read_first(self, position: int, e: Value, caller: Above, stop: SandboxedStop) -> None:
        tenant = self._payer.tenant

        def steps() -> Iterator[None]:
            yield from stop.table.reading()
            if stop.selective or stop.environment.compiled:
                yield from large.decoding(e)
            tenant.queue(self)

        self._position, self._e, self._caller, caller.below = position, e, caller, self
        tenant.queue(Job(tenant, self._payer, steps()))
