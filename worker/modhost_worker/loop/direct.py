"""Takes an event down a segment. Guests are entered first, and links are built only for hooks that
need one: `pass_down` serves those that pass the event on, and a `LightRun` most others."""

from collections.abc import Iterator, Sequence
from time import monotonic_ns

from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.chain.meter import CPU
from modhost_abi.values import Value
from modhost_abi.wire import large
from modhost_abi.wire.records import TRACED_WITH_VALUES, Bypass
from modhost_worker.loop.light import LightRun
from modhost_worker.loop.passing import Entered, SandboxedStop, pass_down
from modhost_worker.loop.sandboxed import Sandboxed
from modhost_worker.loop.scheduler import SLICE_NS, Job


class Descent:
    """An event on its way down, as work for its tenant: guests are entered only in its turn."""

    __slots__ = ("_bypass", "_caller", "_dispatch", "_e", "_payer", "_position", "number")

    def __init__(
        self, dispatch: Dispatch, payer: Sandboxed, position: int, e: Value, bypass: Bypass | None
    ) -> None:
        self._dispatch = dispatch
        self._payer = payer
        self.number = payer.number
        self._position = position
        self._e = e
        self._bypass = bypass
        self._caller: Above | None = None  # While it is queued.

    def queue(self, caller: Above) -> None:
        self._caller, caller.below = caller, self
        self._payer.tenant.queue(self)

    def abort(self) -> None:
        self._caller = None

    def pull(self) -> None:
        """Never called, since a stream's first chunk comes unasked."""

    def work(self) -> None:
        if (caller := self._caller) is not None:
            self._caller = caller.below = None
            self.go_on(caller, None, monotonic_ns() + SLICE_NS)

    def go_on(
        self, caller: Above, begun: tuple[list[int], Entered | None] | None, end: int
    ) -> None:
        """`begun` is what `pass_down` gave, if it has already been called for this position."""
        dispatch, position, e, bypass = self._dispatch, self._position, self._e, self._bypass
        stops: Sequence[SandboxedStop] = dispatch.stops  # type: ignore[assignment]
        plain = bypass is None and is_plain(dispatch.event.stream, dispatch.traced)
        while position < len(stops):
            entered = None
            if plain:
                passed, entered = begun or pass_down(stops, position, e, end)
                begun = None
                if passed:
                    self._note(caller, stops[position:], passed, entered)
                    if (position := position + len(passed)) == len(stops):
                        break
            stop, now = stops[position], monotonic_ns()
            if entered is not None:
                slot, run, reply, spent = entered
                light = LightRun(dispatch, stop, position, slot, e, caller, run)
                if (above := light.after_step(reply, spent, now)) is None:
                    return None
                caller, e = above, light.e
            elif now > end or stop.must_read(e):
                self._position, self._e = position, e
                return self.queue(caller) if now > end else self._read_first(caller, stop)
            elif stop.enter(dispatch, position, e, caller, bypass):
                return None
            else:
                stop.environment.account[CPU] += self._payer.tenant.stopwatch.cpu_since(now)
            position += 1
        return dispatch.bottom(e, caller, bypass)

    def _note(
        self,
        caller: Above,
        stops: Sequence[SandboxedStop],
        passed: list[int],
        entered: Entered | None,
    ) -> None:
        """Each of these hooks has been waiting since the end of its step."""
        dispatch = self._dispatch
        since = monotonic_ns() - sum(passed) - (entered[3] if entered else 0)
        for stop, cpu in zip(stops, passed, strict=False):
            entry = None
            if dispatch.traced:
                dispatch.note(caller, entry := stop.entry("passed" if cpu else "missed", cpu))
            if cpu:
                caller.tail_callers.append((stop.environment, since := since + cpu, entry))

    def _read_first(self, caller: Above, stop: SandboxedStop) -> None:
        tenant = self._payer.tenant

        def steps() -> Iterator[None]:
            yield from stop.table.reading()
            if stop.must_read(self._e):
                yield from large.decoding(self._e)
            tenant.queue(self)

        self._caller, caller.below = caller, self
        tenant.queue(Job(tenant, self._payer, steps()))


def is_plain(streams: bool, traced: int) -> bool:
    """Whether such a dispatch can do without a link for each mod."""
    return not streams and traced != TRACED_WITH_VALUES
