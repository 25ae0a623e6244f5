"""Keeps what a shadow needs of a real dispatch, at the least cost to that dispatch."""

from collections.abc import Callable, Sequence

from modhost._dispatch.host_dispatch import Bottom, Emit, HostDispatch
from modhost._tenants.comparing import Heard
from modhost._tenants.records import call_of
from modhost_abi.events.event import Event
from modhost_abi.values import Value
from modhost_abi.wire.records import Entry


class ShadowTap:
    """Notes what reaches the bottom of one real dispatch, for the shadows that are to hear it."""

    __slots__ = ("_bottom", "_e", "_event", "_offer", "_reached", "_result")

    def __init__(
        self,
        event: Event,
        e: Value,
        bottom: Bottom,
        offer: Callable[[Heard], None],
    ) -> None:
        self._event, self._e = event, e
        self._bottom, self._offer = bottom, offer
        self._reached: list[Value] = []
        self._result: Value | None = None

    async def __call__(self, e: Value, emit: Emit | None) -> Value:
        self._reached.append(e)
        self._result = await self._bottom(e, emit)
        return self._result

    def end(self, dispatch: HostDispatch | None) -> None:
        log: Sequence[Entry] = ()
        may_skip, core_e = False, self._reached[0] if self._reached else None
        if dispatch is not None:
            # A worker that dies takes with it the entries that show what a redactor did.
            if len(self._reached) > 1 or any(x.cause == "lost" for x in dispatch.findings.refusals):
                return
            log = dispatch.log
            for instance in dispatch.route.instances.values():
                spec = instance.spec
                if spec.managed and (spec.program.unscanned or spec.program.scan.next_to):
                    may_skip = True
        call = call_of(dispatch, self._e)
        self._offer(Heard(self._event, call, self._e, log, core_e, self._result, may_skip))
