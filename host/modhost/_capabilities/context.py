"""What a capability is told of the call that it serves."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from modhost._base.errors import CallError
from modhost_abi.values import InvalidShape, Value, checked

if TYPE_CHECKING:
    from modhost._dispatch.flight import Emit, Flight
    from modhost._dispatch.raising import Cause
    from modhost._mods.copy import Copy


class Context(NamedTuple):
    copy: "Copy"  # The caller.
    name: str  # The method, as called.
    cause: "Cause"
    flight: "Flight | None"  # The dispatch whose hook called, unless that has ended.
    emit: "Emit | None" = None

    def value(self, data: object) -> Value | None:
        """The call's value, within the limits. None is JavaScript's `undefined`."""
        limits = self.copy.household.limits
        try:
            return (
                None if data is None else checked(data, limits.message_bytes, limits.message_depth)
            )
        except InvalidShape as invalid:
            raise CallError("its value is too large, or not JSON", "invalid") from invalid


# It takes the event as the hooks left it. One that need not wait spares the call a task.
Capability = Callable[[Context, dict[str, Any]], Value | Awaitable[Value | None] | None]
