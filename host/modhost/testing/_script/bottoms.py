"""What lies below a test's stubs. No tool, model, file or process does."""

from uuid import uuid4

from modhost._capabilities.capability import Answerer, ApiCall, Capability, Context
from modhost._capabilities.table import answerer_for
from modhost._dispatch.host_dispatch import Emit, Rejected
from modhost_abi.events.event import Event
from modhost_abi.values import Value, encode
from modhost_abi.wire.records import Rejection

_REAL = ("state.get", "state.set", "ui.invalidate")

# What every host answers by itself, with no effect outside the session.
_OF_ANY_HOST = (
    *("ui.", "session.", "prompt.", "audio.", "theme.", "settings.", "command.", "tool."),
    *("store.", "clock.now"),
)


def rejected(why: str) -> Rejected:
    return Rejected(Rejection("HooksError", why))


def answerer_for_test(
    capability: Capability, context: Context, call: ApiCall, event: Event
) -> Answerer:
    if event.name in _REAL or event.name in call.sender.chain.added:
        return answerer_for(capability, context, call, event)
    return lambda context, call, e: bottom(event.name, encode(e), None)


def answerer_as_in_a_host(
    capability: Capability, context: Context, call: ApiCall, event: Event
) -> Answerer:
    """Where a failure refuses, a guard must not fail for want of a stub that no host needs."""
    if capability.answer is not None and call.name.startswith(_OF_ANY_HOST):
        return capability.answer
    return answerer_for_test(capability, context, call, event)


async def bottom(name: str, e: Value, emit: Emit | None) -> Value:
    """Of an event, whether the test or a mod raised it."""
    if name != "session.append":
        raise rejected(f"no implementation for {name}")
    return encode({"message": e.data.get("message"), "uuid": e.data.get("uuid") or str(uuid4())})
