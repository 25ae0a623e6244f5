"""The seam at which records and shadows attach to a session's dispatches."""

from typing import Protocol

from modhost._dispatch.host_dispatch import Bottom, Emit, HostDispatch
from modhost_abi.events.event import Event
from modhost_abi.values import Value


class Tap(Protocol):
    """Stands in for one dispatch's bottom, to see what reaches it."""

    async def __call__(self, e: Value, emit: Emit | None) -> Value: ...

    def end(self, dispatch: HostDispatch | None) -> None:
        """`dispatch` is None if no hook could match."""


class Watcher(Protocol):
    def wants(self, event: str) -> bool:
        """Whether `tap` may want this event, even if no hook hears it."""

    def tap(self, event: Event, e: Value, bottom: Bottom) -> Tap | None:
        """Offered each event that no mod raised."""

    def record(self, dispatch: HostDispatch, e: Value, result: Value | None) -> None:
        """Told of each dispatch that has been through a hook."""
