"""Holds a `$` call to its mod's scan, grants and limits, and makes an event of its arguments."""

from typing import Any

from modhost._base.errors import CallError
from modhost._base.grants import remedy
from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.table import capability_named
from modhost._dispatch.chain import Chain
from modhost._dispatch.dispatcher import Sender
from modhost_abi.events.calls import CALLS, fold
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event, op
from modhost_abi.events.shapes import MAX_ENTRIES
from modhost_abi.values import InvalidShape
from modhost_abi.wire import frames
from modhost_abi.wire.records import Ancestry

# The places of the arguments that the host keeps without looking inside.
KEPT_VALUES = {"store.set": (1,), "state.set": (1,), "store.compareAndSet": (1, 2)}
_OPEN_ENDED = ("tool.call", "mcp.call")  # A tool's arguments may hold anything.


class NoSuchMethod(Exception):
    pass


Checked = tuple[ApiCall, Event, Capability, Fields]


class CallChecker:
    """One instance's."""

    __slots__ = ("_allowed", "_context", "_managed", "_running", "strict")

    def __init__(self, context: Context) -> None:
        spec = context.instance.spec
        # Spare arguments are a mistake in Python, whereas JavaScript ignores them.
        self.strict = spec.program.package.source.language in ("python", "native")
        self._managed = spec.managed
        self._context = context
        self._running = context.dispatcher.running
        self._allowed: dict[str, tuple[Event, Capability]] = {}

    def check(self, request: frames.Request) -> Checked:
        context, name, parent = self._context, request.name, request.ancestry
        instance = context.instance
        chain = context.mod_order.chain_for(instance)
        event, capability = self._allowed.get(name) or self._allow(name, chain)
        if chain.withheld and (noun := name.partition(".")[0]) in chain.withheld:
            raise CallError(f"a policy mod withholds $.{noun}", "withheld")
        if parent.depth >= (most := context.limits.dispatch_depth):
            raise CallError(f"past Limits.dispatch_depth ({most})", "limit")
        left_out = (*parent.left_out, (instance.number, request.hook))
        ancestry = Ancestry(0, parent.depth + 1, parent.managed or self._managed, left_out)
        arguments = frames.as_value(request.arguments).data
        if not isinstance(arguments, list):
            raise InvalidShape("its arguments must be a list")
        if len(request.arguments) > MAX_ENTRIES and name in CALLS and name not in KEPT_VALUES:
            _check_breadth(arguments, 1 if event.name in _OPEN_ENDED else 2)
        call = ApiCall(name, Sender(chain, instance, ancestry), self._running.get(parent.dispatch))
        if name in chain.added and not context.callbacks.provider_of(name) and len(arguments) == 1:
            # Only an event has to be an object, and there is none if nobody hooks the method.
            if arguments[0] is not None and not chain.route(event, instance, ancestry).stops:
                return call, event, capability, arguments[0]
        e = fold(name, arguments, strict=self.strict)
        if capability.complete is not None:
            e = capability.complete(context, call, e)
        return call, event, capability, e

    def _allow(self, name: str, chain: Chain) -> tuple[Event, Capability]:
        context, instance = self._context, self._context.instance
        provided = context.callbacks.provider_of(name)
        if not (name in CALLS or name in chain.added or provided):
            raise NoSuchMethod(f"$.{name} is not a function")
        if context.scan is not None and name not in context.scan.calls:
            source = instance.spec.program.package.source
            if source.language == "wasm" or source.declared.calls is not None:
                raise CallError(f'the mod does not declare it; add "{name}" to its "calls"')
            raise CallError("the scan did not list this call; write it out as $.noun.method(...)")
        own = name in instance.methods and chain.added.get(name, instance) is instance
        if not context.grants.allows_call(name) and (not own or provided):
            raise CallError(f"it is not granted; it needs {remedy(name)}", "ungranted")
        found = EVENTS[CALLS[name].event] if name in CALLS else op(name), capability_named(name)
        if name not in chain.added:  # Its owner may leave.
            self._allowed[name] = found
        return found


def _check_breadth(values: list[Any], levels: int) -> None:
    """The host goes through a call's options and lists one by one, on the embedder's loop."""
    for _ in range(levels):
        containers = [each for each in values[: MAX_ENTRIES + 1] if isinstance(each, dict | list)]
        if max(len(values), sum(map(len, containers))) > MAX_ENTRIES:
            raise InvalidShape(f"its arguments have more than {MAX_ENTRIES:,} options and entries")
        values = [
            item
            for each in containers
            for item in (each.values() if isinstance(each, dict) else each)
        ]
