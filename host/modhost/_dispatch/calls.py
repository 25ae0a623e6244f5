"""Serves one copy's `$` calls. Each is an event, whose bottom is the capability."""

import math
import traceback
from collections.abc import Awaitable
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import anyio

from modhost._base.errors import CallError
from modhost._base.grants import remedy
from modhost._base.log import log
from modhost._base.text import printable
from modhost._capabilities.clock import Delay, Timers
from modhost._capabilities.completing import complete, with_facts
from modhost._capabilities.context import Capability, Context
from modhost._capabilities.served import capability_for, resolution
from modhost._dispatch.backlog import LARGE_BYTES, Backlog
from modhost._dispatch.flight import Bottom, Emit, Rejected, public
from modhost._dispatch.raising import Cause, above, raise_event
from modhost._process.process import Process
from modhost_abi.events.calls import CALLS, fold
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event, op
from modhost_abi.values import NOTHING, InvalidShape, Value, encode
from modhost_abi.wire import frames
from modhost_abi.wire.records import ABORTED, APPEND, PREPEND, Ancestry, Outcome, Rejection

if TYPE_CHECKING:
    from modhost._mods.copy import Copy

_ABSENT = encode({"value": None, "isAbsent": True})
# A fresh copy's `session.start` gets the first answer to these, and does not make them again.
_ONCE = ("prompt.submit", "command.run", "agent.spawn")
_TRACEBACK_BYTES = 4096  # What one takes of the mod's allowance for output.


class _Pending:
    __slots__ = ("demand", "name", "scope")

    def __init__(self, name: str) -> None:
        self.name = name
        self.scope: anyio.CancelScope | None = None  # Of its task, if it needs one.
        self.demand: anyio.Event | None = None  # Set when a stream's reader wants more.


class Calls:
    def __init__(self, copy: "Copy") -> None:
        self.processes = 0
        self._copy = copy
        self._pending: dict[int, _Pending] = {}
        self._timers = Timers(copy.household.tasks)
        self._unanswered = count(-1, -1)  # Keys for the calls that want no answer.
        self._allowed: dict[str, Event] = {}
        self._replaced = False
        # Spare arguments are a mistake in Python, whereas JavaScript ignores them.
        self._strict = copy.program.package.source.language in ("python", "native")
        self._backlog: Backlog | None = None  # From its first large answer on.

    def serve(self, request: frames.Request) -> None:
        """Answer at once where no hook listens and nothing blocks; otherwise from a task."""
        try:
            work = self._begin(request)
        except Exception as error:
            self._reject(request, error)
            return
        if work is None or isinstance(work, Value):
            self._answer(request, work or NOTHING)
            return
        key = request.id or next(self._unanswered)
        self._pending[key] = pending = _Pending(request.name)
        if isinstance(work, Delay):
            self._timers.add(key, work, partial(self._ring, request, key))
        else:
            pending.scope = anyio.CancelScope()
            self._copy.household.tasks.spawn(self._finish, request, key, pending.scope, work)

    def capability(self, context: Context, event: Event) -> Capability:
        return capability_for(context, event)

    def pull(self, id: int) -> None:
        if (pending := self._pending.get(id)) and pending.demand:
            pending.demand.set()

    def cancel(self, id: int) -> None:
        if pending := self._pending.pop(id, None):
            self._timers.cancel(id)
            if pending.scope is not None:
                pending.scope.cancel()

    def cancel_all(self) -> None:
        for id in list(self._pending):
            self.cancel(id)

    def stop_intervals(self) -> None:
        """Its successor has its own by now."""
        self._replaced = True
        for id in [id for id, each in self._pending.items() if each.name == "clock.every"]:
            self.cancel(id)
            self._copy.send(frames.Answer(self._copy.number, id, ABORTED))

    def _begin(self, request: frames.Request) -> Value | Awaitable[Value | None] | None:
        context, event, e = self._read(request)
        plan = context.cause.roster.plan(event, self._copy, context.cause.ancestry)
        if event.op and not event.stream and not plan.sieve.may_match(e):
            return self.capability(context, event)(context, e)
        if event.stream and not request.id:
            raise InvalidShape("nobody reads its stream")
        if event.name in _ONCE and context.flight and context.flight.event.name == "session.start":
            return self._raise_once(request, context, event, e)
        return self._raise(request, context, event, e)

    def _read(self, request: frames.Request) -> tuple[Context, Event, dict[str, Any]]:
        copy, name, parent = self._copy, request.name, request.ancestry
        household = copy.household
        limits, roster = household.limits, copy.roster or household.roster
        event = self._allowed.get(name) or self._allow(name)
        if roster.withheld and (noun := name.partition(".")[0]) in roster.withheld:
            raise CallError(f"a policy mod withholds $.{noun}", "withheld")
        if parent.depth >= limits.dispatch_depth:
            raise CallError(f"past Limits.dispatch_depth ({limits.dispatch_depth})", "limit")
        if len(self._pending) >= limits.pending_calls + limits.timers:
            raise CallError(f"past Limits.pending_calls ({limits.pending_calls:,})", "limit")
        if self._backlog is not None:
            self._backlog.check()
        if self._replaced and name == "clock.every":
            raise CallError("the plugin's environment is unloaded", "unloaded")
        ancestry = Ancestry(
            0,
            parent.depth + 1,
            parent.managed or copy.resident.tier in (PREPEND, APPEND),
            (*parent.left_out, (copy.number, request.hook)),
        )
        arguments = Value(request.arguments).data
        if not isinstance(arguments, list):
            raise InvalidShape("its arguments must be a list")
        flight = household.flights.get(parent.dispatch)
        context = Context(copy, name, Cause(roster, copy, ancestry), flight)
        if name in roster.added and not household.provider_of(name) and len(arguments) == 1:
            # Only an event has to be an object, and there is none if nobody hooks the method.
            if arguments[0] is not None and not roster.plan(event, copy, ancestry).stops:
                return context, event, arguments[0]
        return context, event, complete(context, fold(name, arguments, strict=self._strict))

    def _allow(self, name: str) -> Event:
        copy = self._copy
        household, grants = copy.household, copy.resident.grants
        added = (copy.roster or household.roster).added
        if not (name in CALLS or name in added or household.provider_of(name)):
            raise _NoSuchMethod(f"$.{name} is not a function")
        if not copy.program.unscanned and name not in copy.program.scan.calls:
            raise CallError("the scan did not list this call; write it out as $.noun.method(...)")
        own = name in copy.methods and added.get(name, copy) is copy
        if not grants.allows_call(name) and (not own or household.provider_of(name)):
            raise CallError(f"it is not granted; it needs {remedy(name)}", "ungranted")
        event = EVENTS[CALLS[name].event] if name in CALLS else op(name)
        if name not in added:  # Its owner may leave.
            self._allowed[name] = event
        return event

    def _ring(self, request: frames.Request, key: int) -> None:
        if self._pending.pop(key, None):
            self._answer(request, NOTHING)

    async def _finish(
        self,
        request: frames.Request,
        key: int,
        scope: anyio.CancelScope,
        work: Awaitable[Value | None],
    ) -> None:
        above.set(Ancestry(depth=request.ancestry.depth + 1))
        with scope:
            try:
                result = await work
            except BaseException as error:
                # A provider's own KeyboardInterrupt or CancelledError ends only its call.
                if anyio.current_effective_deadline() == -math.inf or type(error) is GeneratorExit:
                    raise
                if self._pending.pop(key, None):
                    self._reject(request, error)
            else:
                if self._pending.pop(key, None):
                    self._answer(request, result or NOTHING)

    async def _raise(
        self, request: frames.Request, context: Context, event: Event, e: dict[str, Any]
    ) -> Value | None:
        bottom: Bottom = partial(_bottom, self.capability(context, event), context, event)
        into = partial(self._feed, request.id) if event.stream else None
        whole = encode(await with_facts(context, e))
        result = await raise_event(self._copy.household, event, whole, bottom, context.cause, into)
        return resolution(context, event, e, result)

    async def _feed(self, id: int, chunk: Value) -> None:
        demand = anyio.Event()
        if pending := self._pending.get(id):
            pending.demand = demand
            self._copy.send(frames.Feed(self._copy.number, id, chunk))
        await demand.wait()

    async def _raise_once(
        self, request: frames.Request, context: Context, event: Event, e: dict[str, Any]
    ) -> Value | None:
        copy = self._copy
        made, call = copy.resident.made_once, (request.name, bytes(request.arguments))
        maker, result = made.get(call, (copy.number, None))
        if maker != copy.number:
            copy.say(
                "output",
                f"its session.start ran again in a fresh copy; the $.{request.name} call it had"
                " already made was not made again",
                level="debug",
            )
            if result is None:
                raise CallError("an earlier copy made this call, and never had its answer")
            return result
        if len(made) >= copy.household.limits.registrations:
            raise CallError("past Limits.registrations for calls in session.start", "limit")
        made[call] = (maker, None)
        result = await self._raise(request, context, event, e)
        made[call] = (maker, result)
        return result

    def _answer(self, request: frames.Request, outcome: Outcome) -> None:
        copy = self._copy
        if not request.id:
            if isinstance(outcome, Rejection) and copy.has_room_for(outcome.message):
                # Nothing awaits this call, so its author hears of a mistake in no other way.
                level = "warning" if outcome.code == "invalid" and self._strict else "debug"
                copy.say("output", f"{outcome.message} (dropped)", level=level)
        elif type(outcome) is Value and len(outcome) > LARGE_BYTES and copy.process is not None:
            self._answer_large(request, outcome, copy.process)
        else:
            copy.send(frames.Answer(copy.number, request.id, outcome))

    def _answer_large(self, request: frames.Request, value: Value, process: Process) -> None:
        copy = self._copy
        self._backlog = self._backlog or Backlog(process, copy.household.limits.memory_bytes)
        try:
            self._backlog.check()
        except CallError as error:
            self._reject(request, error)
        else:
            copy.send(frames.Answer(copy.number, request.id, value))
            self._backlog.add(len(value))

    def _reject(self, request: frames.Request, error: BaseException) -> None:
        copy, name = self._copy, "HooksError"
        if isinstance(error, Rejected):
            why, code = error.rejection.message, error.rejection.code
        elif isinstance(error, _NoSuchMethod):
            why, code, name = str(error), "unknown", "TypeError"
        elif isinstance(error, InvalidShape):
            why, code = str(error).removeprefix(f"$.{request.name}: "), "invalid"
        else:
            rejection = public(error)
            why, code = rejection.message, rejection.code
            if not isinstance(error, CallError) or error.__cause__:
                self._log(request, error)
        self._answer(request, Rejection(name, f"{copy.name}: $.{request.name}: {why}", code))

    def _log(self, request: frames.Request, error: BaseException) -> None:
        """As text, since the error may quote the call's arguments, sensitive options included."""
        copy = self._copy
        if copy.log_rate.take(min(_TRACEBACK_BYTES, copy.household.limits.log_bytes_per_second)):
            text = "".join(part[:_TRACEBACK_BYTES] for part in traceback.format_exception(error))
            where = {"tenant": copy.caller.tenant, "mod": copy.name, "call": request.name}
            log.error("call failed", **where, error=printable(copy.hide(text)))


class _NoSuchMethod(Exception):
    pass


async def _bottom(
    capability: Capability, context: Context, event: Event, e: Value, emit: Emit | None
) -> Value:
    work = capability(context._replace(emit=emit), e.copy())
    value = work if work is None or isinstance(work, Value) else await work
    if not event.op:
        assert value is not None
        return value
    return Value(b'{"value":%b}' % value) if value else _ABSENT
