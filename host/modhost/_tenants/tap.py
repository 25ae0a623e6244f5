"""Keeps what a shadow needs of a real dispatch, at the least cost to that dispatch."""

from collections.abc import Callable

from modhost._dispatch.host_dispatch import Bottom, Emit, HostDispatch
from modhost._tenants.comparing import Heard
from modhost_abi.events.event import Event
from modhost_abi.values import Value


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
        core_e = self._reached[0] if self._reached else None
        if dispatch is None:
            self._offer(Heard(self._event, 0, self._e, (), core_e, self._result, ()))
            return
        # A worker that dies takes with it the entries that show what a redactor did.
        refusals = dispatch.findings.refusals
        if len(self._reached) > 1 or (refusals and any(x.cause == "lost" for x in refusals)):
            return
        number, hearers = dispatch.ancestry.dispatch, dispatch.route.instances.values()
        self._offer(
            Heard(self._event, number, self._e, dispatch.log, core_e, self._result, hearers)
        )
