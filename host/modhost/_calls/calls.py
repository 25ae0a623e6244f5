"""Serves one instance's `$` calls. Each is an event, whose bottom is the capability."""

import traceback
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from modhost._base.errors import CallError
from modhost._base.json_cost import WEIGHTLESS_BYTES, weighing, weight
from modhost._base.log import log
from modhost._base.shares import Allowance
from modhost._base.slices import copied, decoded, in_turns
from modhost._base.text import printable
from modhost._calls.backlog import LARGE_BYTES, Backlog
from modhost._calls.call_tasks import CallTasks
from modhost._calls.checks import KEPT_VALUES, CallChecker, Checked, NoSuchMethod
from modhost._calls.once import MadeOnce
from modhost._calls.timers import Timers
from modhost._capabilities.capability import Answerer, ApiCall, Capability, Context, Delay
from modhost._capabilities.table import answerer_for, resolution
from modhost._dispatch.host_dispatch import Emit, Findings, Rejected, public
from modhost._dispatch.mod_order import Hold
from modhost._dispatch.tracer import EndCall, Tracer
from modhost_abi.chain.requests import IDLE, wait_for
from modhost_abi.events.calls import CALLS
from modhost_abi.events.event import Event
from modhost_abi.values import NOTHING, InvalidShape, Value, encode
from modhost_abi.wire import frames, large
from modhost_abi.wire.records import ABORTED, Outcome, Rejection

FindAnswerer = Callable[[Capability, Context, ApiCall, Event], Answerer]

_ABSENT = encode({"value": None, "isAbsent": True})
_TRACEBACK_BYTES = 4096  # What one takes of the mod's allowance for output.
# What a pending call holds besides its arguments.
_TIMER_BYTES = 512
_TASK_BYTES = 4096
_COPIES = 3  # A call that is raised as an event has its arguments, that event, and the bottom's.


class _Pending:
    __slots__ = ("demand", "end_span", "has_ended", "id", "name", "queues", "size")

    def __init__(self, request: frames.Request) -> None:
        self.id = request.id  # 0 if no answer is wanted.
        self.name = request.name
        self.size = 0
        self.has_ended = False
        self.queues = False
        self.demand: anyio.Event | None = None  # Set when a stream's reader wants more.
        self.end_span: EndCall | None = None


class Calls:
    __slots__ = (
        "_allowance",
        "_backlog",
        "_checker",
        "_context",
        "_find_answerer",
        "_once",
        "_pending",
        "_refusal",
        "_replaced",
        "_tasks",
        "_timers",
        "_tracer",
        "_unanswered",
    )

    def __init__(
        self,
        context: Context,
        backlog: Backlog,
        once: MadeOnce,
        tracer: Tracer | None,
        find_answerer: FindAnswerer = answerer_for,
    ) -> None:
        self._context = context
        self._backlog = backlog
        self._once = once
        self._tracer = tracer
        self._find_answerer = find_answerer
        self._checker = CallChecker(context)
        # One mod must not starve the rest of its tenant's.
        half = context.limits.tenant_pending_bytes // 2
        self._allowance = Allowance(
            "one mod's half of Limits.tenant_pending_bytes", half, context.share.pending
        )
        self._pending: dict[int, _Pending] = {}
        self._tasks: CallTasks | None = None
        self._timers: Timers | None = None
        self._unanswered = 0  # Counts down, to give keys to the calls that want no answer.
        self._replaced = False
        self._refusal = ""  # Why the next request, which `prepare` has left as text, has no room.

    @property
    def waits_in_line(self) -> bool:
        return any(pending.queues for pending in self._pending.values())

    def prepare(self, request: frames.Request) -> Iterator[None]:
        """Decode large arguments in slices, except values that the host only keeps, and except if
        there is no room for them."""
        places = KEPT_VALUES.get(request.name, ()) if self._find_answerer is answerer_for else ()
        arguments = frames.value_in(request)
        if places:
            arguments.weight = len(arguments)
        yield from weighing(arguments)
        try:
            self._allowance.check(self._size(arguments))
        except CallError as full:
            self._refusal = str(full)
        else:
            arguments.remember((yield from large.outlining(arguments, places)))

    def serve(self, request: frames.Request) -> None:
        """Answer at once where no hook listens and nothing blocks; otherwise from a task."""
        pending = _Pending(request)
        if self._tracer is not None:
            pending.end_span = self._trace(self._tracer, request)
        try:
            work = self._begin(request, pending)
        except Exception as error:
            self._settle(pending, self._rejection(pending.name, error))
            return
        if work is None or isinstance(work, Value):
            self._settle(pending, work or NOTHING)
            return
        if not (key := request.id):
            self._unanswered = key = self._unanswered - 1
        self.cancel(key)  # Only a worker that was broken into would use an id twice.
        self._pending[key] = pending
        tasks = self._context.callbacks.tasks
        if isinstance(work, Delay):
            self._hold(pending, _TIMER_BYTES)
            self._timers = self._timers or Timers(tasks)
            self._timers.add(key, work, partial(self._finish, key, NOTHING))
        else:
            if self._tasks is None:
                self._tasks = CallTasks(tasks, self._context.limits.running_calls, self._finish)
            add = self._tasks.add_timer if wait_for(request.name) == IDLE else self._tasks.add
            add(key, request.ancestry, work)

    def pull(self, id: int) -> None:
        if (pending := self._pending.get(id)) and pending.demand:
            pending.demand.set()

    def cancel(self, id: int) -> None:
        if pending := self._pending.pop(id, None):
            self._end(pending, rejected=False)
            for waits in (self._tasks, self._timers):
                if waits is not None:
                    waits.cancel(id)

    def close(self) -> None:
        pending, self._pending = self._pending, {}
        for each in pending.values():
            self._end(each, rejected=False)
        for waits in (self._tasks, self._timers):
            if waits is not None:
                waits.clear()
        self._tasks = None  # It refers back to this.
        self._context.held.take(-self._context.held.used)

    def stop_intervals(self) -> None:
        """Its successor has its own by now."""
        self._replaced = True
        instance = self._context.instance
        for id in [id for id, each in self._pending.items() if each.name == "clock.every"]:
            self.cancel(id)
            instance.send(frames.Answer(instance.number, id, ABORTED))

    def _trace(self, tracer: Tracer, request: frames.Request) -> EndCall | None:
        # The name is the guest's to choose, and could carry anything.
        known = request.name in CALLS or self._context.callbacks.provider_of(request.name)
        name = request.name if known else "other"
        return tracer.call(request.ancestry.dispatch, name, self._context.caller.mod)

    def _begin(
        self, request: frames.Request, pending: _Pending
    ) -> Value | Awaitable[Value | None] | None:
        context, limits = self._context, self._context.limits
        if refusal := self._refusal:
            self._refusal = ""
            raise CallError(refusal, "limit")
        if len(self._pending) >= limits.pending_calls + limits.timers:
            raise CallError(f"past Limits.pending_calls ({limits.pending_calls:,})", "limit")
        if self._replaced and request.name == "clock.every":
            raise CallError("the plugin's environment is unloaded", "unloaded")
        self._backlog.check()
        self._hold(pending, self._size(request.arguments))
        hold = context.mod_order.hold
        # The update that ends a hold may itself be waiting for a dispatch or an invocation.
        if (hold is not None or self._replaced) and not context.instance.is_invoked:
            if request.ancestry.dispatch not in context.dispatcher.running:
                # It outlives its grants only to finish the dispatches that began with it.
                if self._replaced and context.instance.spec.standing:
                    raise CallError("the plugin's environment is unloaded", "unloaded")
                if hold is not None:
                    return self._start_later(hold, request, pending)
        return self._start(request, pending)

    async def _start_later(
        self, hold: Hold, request: frames.Request, pending: _Pending
    ) -> Value | None:
        await hold.release(self._context.instance.spec)
        if self._replaced or self._context.instance.death is not None:
            raise CallError("the plugin's environment is unloaded", "unloaded")
        work = self._start(request, pending)
        return work if work is None or isinstance(work, Value) else await work

    def _start(
        self, request: frames.Request, pending: _Pending
    ) -> Value | Awaitable[Value | None] | None:
        context = self._context
        call, event, capability, e = checked = self._checker.check(request)
        pending.queues = capability.queues
        sender = call.sender
        route = sender.chain.route(event, sender.origin, sender.ancestry)
        heard = bool(route.stops) and route.matchers.may_match(e)
        if event.op and not (event.stream or heard or capability.resolve):
            return self._find_answerer(capability, context, call, event)(context, call, e)
        if event.stream and not request.id:
            raise InvalidShape("nobody reads its stream")
        # The event may have more than the arguments, as a cell's earlier value.
        as_text = _text_in(e)
        is_small = len(request.arguments) <= large.LARGE_BYTES and not as_text
        size = self._size(encode(e) if is_small else request.arguments, _COPIES)
        self._hold_at_least(pending, max(size, _TASK_BYTES + as_text))
        make = partial(self._raise, pending, checked, heard)
        if capability.once and call.is_from_hook_on("session.start"):
            return self._once.answer(context, request, make)
        return make()

    def _hold(self, pending: _Pending, size: int) -> None:
        self._allowance.take(size - pending.size)
        pending.size = size

    def _hold_at_least(self, pending: _Pending, size: int) -> None:
        if not pending.has_ended and size > pending.size:
            self._hold(pending, size)

    def _size(self, text: bytes, copies: int = 1) -> int:
        """Only a native mod's large arguments have not been weighed, and that mod is trusted."""
        is_unweighed = len(text) > 2 * large.LARGE_BYTES and not getattr(text, "weight", 0)
        if len(text) <= WEIGHTLESS_BYTES or is_unweighed:
            return _TASK_BYTES + len(text)
        return _TASK_BYTES + max(len(text), self._allowance.fitted(copies * weight(text)))

    async def _raise(self, pending: _Pending, checked: Checked, heard: bool) -> Value | None:
        context, (call, event, capability, e) = self._context, checked
        dispatcher, findings = context.dispatcher, Findings()
        if not event.op:  # An op raises no other event, and a timer may never end.
            call = replace(call, sender=replace(call.sender, findings=findings))
        answerer = self._find_answerer(capability, context, call, event)
        into = partial(self._feed, pending.id) if event.stream else None

        async def bottom(e: Value, emit: Emit | None) -> Value:
            answer = await _bottom(answerer, context, call, event, e, emit)
            if heard:  # A hook may keep the call open for long after it has the answer.
                try:
                    self._hold_at_least(pending, pending.size + len(answer))
                except CallError as full:
                    raise _dropped(full) from None
            return answer

        if not event.op:
            dispatcher.begin(findings)
        try:
            whole = e if capability.add_facts is None else await capability.add_facts(context, e)
            raised = encode(whole)
            await in_turns(weighing(raised))
            self._hold_at_least(pending, self._size(raised, _COPIES if whole is e else 1))
            await decoded(raised)
            result = await dispatcher.raise_event(event, raised, bottom, call.sender, into)
            if event.name == "tool.call":
                result = await context.cores.after_tool(call.sender, raised, result)
        finally:
            if not event.op:
                dispatcher.end(findings)
        if capability.resolve is not None or event.op:
            await decoded(result)
        return resolution(capability, context, event, e, result)

    async def _feed(self, id: int, chunk: Value) -> None:
        demand, instance = anyio.Event(), self._context.instance
        await in_turns(weighing(chunk))
        if pending := self._pending.get(id):
            self._hold_at_least(pending, self._size(chunk))  # It is kept until the mod wants more.
            pending.demand = demand
            instance.send(frames.Feed(instance.number, id, chunk))
        await demand.wait()

    def _finish(self, key: int, outcome: Value | BaseException) -> None:
        pending = self._pending.pop(key)
        self._settle(
            pending,
            outcome if isinstance(outcome, Value) else self._rejection(pending.name, outcome),
        )

    def _end(self, pending: _Pending, *, rejected: bool) -> None:
        self._hold(pending, 0)
        pending.has_ended = True
        if pending.end_span is not None:
            pending.end_span(rejected)

    def _settle(self, pending: _Pending, outcome: Outcome) -> None:
        instance = self._context.instance
        is_large = type(outcome) is Value and len(outcome) > LARGE_BYTES
        process = instance.process if is_large and pending.id else None
        if process is not None:
            try:
                self._backlog.check()
            except CallError as error:
                outcome, process = self._rejection(pending.name, _dropped(error)), None
        if pending.id:
            instance.send(frames.Answer(instance.number, pending.id, outcome))
            if process is not None:
                self._backlog.add(process)
        elif isinstance(outcome, Rejection):
            self._say_dropped(outcome)
        self._end(pending, rejected=isinstance(outcome, Rejection))

    def _say_dropped(self, rejection: Rejection) -> None:
        """Nothing awaits the call, so its author hears of a mistake in no other way."""
        reporter = self._context.reporter
        if reporter.has_room_for(len(rejection.message)):
            level = "warning" if rejection.code == "invalid" and self._checker.strict else "debug"
            reporter.say("output", f"{rejection.message} (dropped)", level=level)

    def _rejection(self, call: str, error: BaseException) -> Rejection:
        name = "HooksError"
        if isinstance(error, Rejected):
            why, code = error.rejection.message, error.rejection.code
        elif isinstance(error, NoSuchMethod):
            why, code, name = str(error), "unknown", "TypeError"
        elif isinstance(error, InvalidShape):
            why, code = str(error).removeprefix(f"$.{call}: "), "invalid"
        else:
            rejection = public(error)
            why, code = rejection.message, rejection.code
            if not isinstance(error, CallError) or error.__cause__:
                self._log(call, error)
        return Rejection(name, f"{self._context.caller.mod}: $.{call}: {why}", code)

    def _log(self, call: str, error: BaseException) -> None:
        """As text, since the error may quote the call's arguments, sensitive options included."""
        reporter, caller = self._context.reporter, self._context.caller
        size = min(_TRACEBACK_BYTES, self._context.limits.log_bytes_per_second // 2)
        if reporter.has_room_for(size):
            text = "".join(part[:_TRACEBACK_BYTES] for part in traceback.format_exception(error))
            where = {"tenant": caller.tenant, "mod": caller.mod, "call": call}
            log.error("call failed", **where, error=printable(reporter.hide(text)))


def _dropped(full: CallError) -> CallError:
    """A mod that took this for a refusal might repeat the call's effect."""
    return CallError(f"the call was made, but its answer was dropped: {full}", full.code)


def _text_in(e: object) -> int:
    """The bytes of its large values that are still JSON text."""
    return sum(len(each) for each in e.values() if type(each) is Value) if type(e) is dict else 0


async def _bottom(
    answerer: Answerer, context: Context, call: ApiCall, event: Event, e: Value, emit: Emit | None
) -> Value:
    work = answerer(context, replace(call, emit=emit), await copied(e))
    value = work if work is None or isinstance(work, Value) else await work
    if not event.op:
        assert value is not None
        return value
    return Value(b'{"value":%b}' % value) if value else _ABSENT
