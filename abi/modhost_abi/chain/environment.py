"""One mod's side of every chain: it applies a guest's messages to its runs, and queues steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from time import monotonic_ns
from typing import Any

import msgspec

from modhost_abi.chain.hook_run import TAIL, HookRun
from modhost_abi.chain.meter import Account, Bucket
from modhost_abi.chain.requests import FREE, PAUSED, Requests, wait_for
from modhost_abi.chain.run import Invocation, Run
from modhost_abi.events.shapes import preparing_result
from modhost_abi.limits import Limits
from modhost_abi.values import (
    NOTHING,
    InvalidShape,
    Value,
    encode,
)
from modhost_abi.wire import frames, guest, large, replies
from modhost_abi.wire.kinds import ABORT, CHUNK, INVOKE, REJECT, RESOLVE, START
from modhost_abi.wire.records import ABORTED, Ancestry, Failure, FailureCause, Outcome, Rejection

_TEXT_CHARACTERS = 4096  # Of an error message or a log line.
_LIMITS_OF_A_TABLE = Limits()  # However small the limits on events are.
ID_LIMIT = 1 << 53
_TRACEBACK_CHARACTERS = 16_000
LOG_LINE_BYTES = 64  # What a line costs besides its text, so that empty ones are not free.
_ENDINGS = {
    guest.ReturnMessage,
    guest.RelayMessage,
    guest.TailMessage,
    guest.ThrowMessage,
    guest.MissMessage,
    guest.YieldMessage,
}


class BrokenGuest(Exception):
    """The guest broke the protocol or flooded it. This is a crash."""


class Environment(ABC):
    """A subclass delivers steps to the guest, and hands its messages to `handle`."""

    confined = True  # `Limits.memory_bytes` applies to it.
    death: Failure | None = None  # Its runs are failed soon after.

    def __init__(
        self,
        number: int,
        name: str,
        limits: Limits,
        dialect: guest.Dialect,
        account: Account,
        send: Callable[[frames.Frame], None],
        call_rate: Bucket,
    ) -> None:
        self.number = number
        self.name = name
        self.limits = limits
        self.hook_ms = limits.hook_ms
        self.handler_ms = limits.handler_ms
        self.dialect = dialect
        self.account = account
        self.send = send
        self.unloaded = False  # Dispatches skip an unloaded mod.
        self.runs: dict[int, Run] = {}  # The live runs, by id.
        self.nexts: dict[int, HookRun] = {}  # The run behind each open `next`, by the guest's id.
        self.requests = Requests(limits)
        self.last_run_id = 0
        self._call_rate = call_rate
        self._log_rate = Bucket(limits.log_bytes_per_second)
        self._dropped_lines = 0
        self._most_messages = 2 * (limits.calls_per_hook + limits.timers) + 1000

    @property
    @abstractmethod
    def can_run(self) -> bool:
        """Whether a run started now could ever reach a guest."""

    @abstractmethod
    def post(self, run: Run, kind: int, *fields: int | Value) -> None:
        """Book the run's time so far, and queue a step. Never handle the reply before returning."""

    @abstractmethod
    def set_timer(self, run: Run, id: int, ms: float) -> None: ...

    @abstractmethod
    def clear_timer(self, id: int) -> None: ...

    # From the chain

    def start(self, run: HookRun, mode: int, context: Value) -> None:
        self.admit(run)
        self.post(run, START, run.hook_index, mode, context, run.e)

    def admit(self, run: Run, id: int = 0) -> None:
        """`id` is for a run that the guest knows already."""
        if not id:
            id = self.last_run_id = self.last_run_id + 1
        run.environment = self
        run.account = self.account
        run.mark = monotonic_ns()
        run.id = id
        self.runs[id] = run

    def forget(self, run: Run) -> None:
        del self.runs[run.id]

    def settle(self, run: Run, id: int, outcome: Outcome, trace: Value = NOTHING) -> None:
        if isinstance(outcome, Value):
            self.post(run, RESOLVE, id, outcome, trace)
        else:
            error = {"name": outcome.name, "message": outcome.message, "code": outcome.code}
            self.post(run, REJECT, id, encode(error), trace)

    def abort(self, run: Run, reason: str) -> None:
        """Tell the guest that a run is over, and cancel what it was waiting for."""
        self.post(run, ABORT, encode(reason))
        if isinstance(run, HookRun) and run.link.stop.permissions.reference:
            return  # In the reference host, calls outlive the hook that made them.
        for id in list(run.requests or ()):
            self.send(frames.Cancel(self.number, id))
            self.answer(id, ABORTED)

    def expire(self, run: Run, cause: FailureCause, message: str) -> None:
        run.end()
        self.abort(run, message)
        run.fail(Failure(self.name, cause, message))

    # From the supervisor

    def accept(self, frame: frames.Send | frames.Answer | frames.Feed) -> None:
        if isinstance(frame, frames.Answer):
            self.answer(frame.id, frames.outcome_of(frame.outcome))
        elif isinstance(frame, frames.Feed):
            if frame.id in self.requests:
                run, _ = self.requests[frame.id]
                self.post(run, CHUNK, frame.id, Value(frame.chunk))
                self.requests.change(frame.id, PAUSED)
        else:
            self.invoke(frame)

    def invoke(self, frame: frames.Send) -> None:
        def done(outcome: Outcome) -> None:
            self.send(frames.Finished(self.number, frame.id, outcome))

        invocation = Invocation(frame.ancestry, int(self.hook_ms * 1e6), done)
        self.admit(invocation)
        handle = (frame.handle,) if frame.kind == INVOKE else ()
        self.post(invocation, frame.kind, *handle, Value(frame.payload))

    # From the guest

    def read(self, reply: bytes) -> list[guest.GuestMessage]:
        try:
            messages = self.dialect.messages(reply)
        except guest.UNREADABLE as error:
            raise BrokenGuest(f"its reply is not a list of messages: {error}") from None
        if len(messages) > self._most_messages:
            raise BrokenGuest(f"it flooded the host with {len(messages):,} messages in one step")
        return messages

    def read_in_slices(self, reply: bytes) -> Iterator[guest.GuestMessage | None]:
        """`read`, for a reply of any size. None marks where it may be paused."""
        count = 0
        try:
            for message in replies.messages_of(self.dialect, self.limits, reply):
                if (count := count + (message is not None)) > self._most_messages:
                    raise BrokenGuest(f"it flooded the host with {count:,} messages in one step")
                yield message
        except guest.UNREADABLE as error:
            raise BrokenGuest(f"its reply is not a list of messages: {error}") from None

    def large_for(self, message: Any) -> list[Value]:
        """The large values that `handle` would read: the message's own, and those that it is
        compared with."""
        kind = type(message)
        if kind is guest.NextMessage or kind is guest.TailMessage:
            if not message.e:
                return []
        elif kind is not guest.ReturnMessage and kind is not guest.YieldMessage:
            return []
        if not isinstance(run := self.runs.get(message.run), HookRun):
            return []
        if kind is not guest.ReturnMessage and len(run.e) + len(run.heard) <= large.LARGE_BYTES:
            return []
        values: list[Any] = [run.e, run.heard]
        if kind is guest.ReturnMessage:
            values += [call.outcome for call in (run.last, run.link.last) if call is not None]
            values.append(message.result)
        return [each for each in values if type(each) is Value and len(each) > large.LARGE_BYTES]

    def preparing(self, message: Any) -> Iterator[None]:
        """Do in slices what would make `handle` take long."""
        done: set[int] = set()
        while values := [each for each in self.large_for(message) if id(each) not in done]:
            run = self.runs[message.run]
            assert isinstance(run, HookRun)
            event, is_result = run.link.dispatch.event, values[0] is not run.e
            done.add(id(values[0]))
            yield from large.decoding(values[0])
            if is_result:
                yield from preparing_result(event, values[0])

    def handle(self, serving: Run, message: Any) -> None:
        """Act on one message from the step that served `serving`."""
        kind = type(message)
        if kind is guest.NextMessage:
            self._next(self.runs.get(message.run), serving, message)
        elif kind in _ENDINGS:
            if (run := self.runs.get(message.run)) is not None:
                self._conclude(run, message)
        elif kind is guest.CallMessage:
            self._call(self.runs.get(message.run, serving), message)
        elif kind is guest.LogMessage:
            self._log(message.level, message.text)
        elif kind is guest.PullMessage:
            self._pull(message.id)
        elif kind is guest.CloseMessage:
            self._close(message.id)
        elif kind is guest.TimerMessage:
            self.set_timer(self.runs.get(message.run, serving), self._fresh(message.id), message.ms)
        else:
            self._register(message.hooks)

    def _register(self, field: Any) -> None:
        limits = self.limits
        try:
            if not isinstance(field, InvalidShape) and len(field) > limits.file_bytes:
                raise InvalidShape(f"they are past Limits.file_bytes ({limits.file_bytes:,})")
            table = replies.value_of(self.dialect, _LIMITS_OF_A_TABLE, field)
            if isinstance(table.data, list) and len(table.data) > limits.hooks:
                raise BrokenGuest(f"it has more hooks than Limits.hooks ({limits.hooks:,})")
            msgspec.convert(table.data, list[guest.HookSpec])
        except (InvalidShape, msgspec.ValidationError) as invalid:
            raise BrokenGuest(f"its matchers cannot be read: {invalid}") from None
        self.send(frames.Registered(self.number, table))

    def _conclude(self, run: Run, message: Any) -> None:
        kind = type(message)
        hook = run if isinstance(run, HookRun) else None
        if hook is not None and TAIL in hook.open:
            raise BrokenGuest("it went on with a run after its tail call")
        try:
            if kind is guest.ReturnMessage:
                run.answer(self.value(message.result) if message.result else NOTHING)
            elif kind is guest.ThrowMessage:
                if hook is not None and message.id in hook.rejections:
                    hook.let_through(hook.rejections[message.id])
                else:
                    run.fail(self._thrown(message))
            elif hook is None:
                raise BrokenGuest(f"it sent {kind.__struct_config__.tag} from outside a hook")
            elif kind is guest.TailMessage:
                hook.call_next(TAIL, self.value(message.e) if message.e else hook.e, None)
            elif kind is guest.RelayMessage:
                hook.relay()
            elif kind is guest.MissMessage:
                hook.miss()
            else:
                hook.yield_chunk(self.value(message.chunk), message.pulls)
        except InvalidShape as invalid:
            if kind is guest.TailMessage:
                run.fail(Failure(self.name, "throw", self._bad_argument(invalid)))
            else:
                run.fail(Failure(self.name, "misreturn", str(invalid)))

    def _thrown(self, error: guest.ThrowMessage) -> Failure:
        name, text = error.name[:100], error.message[:_TEXT_CHARACTERS]
        exhausted = name == "MemoryError" or (name, text) == ("InternalError", "out of memory")
        if exhausted and self.confined:
            text = f"out of memory; Limits.memory_bytes is {self.limits.memory_bytes:,}"
        traceback = error.traceback[:_TRACEBACK_CHARACTERS]
        return Failure(self.name, "throw", text, name, error.where[:300], traceback)

    def _next(self, run: Run | None, serving: Run, message: guest.NextMessage) -> None:
        id = self._fresh(message.id)
        if not isinstance(run, HookRun) or TAIL in run.open:
            if self._count_call(serving):
                why = f"{self.name}: next() was called after the hook settled"
                self.settle(serving, id, Rejection("Error", why))
            return
        dispatch = run.link.dispatch
        if dispatch.calls > run.calls:
            run.calls = dispatch.calls
        dispatch.calls += 1
        if self._count_call(run):
            try:
                run.call_next(id, self.value(message.e) if message.e else run.e, message.tier)
            except InvalidShape as invalid:
                self.settle(run, id, Rejection("Error", self._bad_argument(invalid)))

    def _call(self, run: Run, call: guest.CallMessage) -> None:
        if not self._count_call(run):
            return
        id, name, wait = call.id and self._fresh(call.id), call.name[:200], wait_for(call.name)
        try:
            request = self.request(call, run.hook_index, run.ancestry)
            self.requests.check_room(wait)
        except InvalidShape as invalid:
            why = f"{self.name}: $.{name}: {invalid}"
            if id:
                self.settle(run, id, Rejection("HooksError", why, "refused"))
            else:
                self._log("debug", why)
            return
        if id:
            self.requests.add(id, run, wait)
        self.send(request)

    def request(self, call: guest.CallMessage, hook: int, ancestry: Ancestry) -> frames.Request:
        """The frame for a `$` call, or `InvalidShape`."""
        if not self._call_rate.take():
            raise InvalidShape(f"past Limits.calls_per_second ({self.limits.calls_per_second:,})")
        arguments = replies.value_of(self.dialect, self.limits, call.arguments)
        return frames.Request(self.number, call.id, hook, ancestry, call.name[:200], arguments)

    def _count_call(self, run: Run) -> bool:
        """A run past the limit is over, and gets no refusal that it could catch and retry."""
        limit = self.limits.calls_per_hook
        if run.live:
            run.calls += 1
            if run.calls > limit:
                self.expire(run, "limit", f"made more calls than Limits.calls_per_hook ({limit:,})")
        return run.calls <= limit

    def _pull(self, id: int) -> None:
        if id in self.nexts:
            self.nexts[id].pull_next(id)
        elif id in self.requests and self.requests[id][1] == PAUSED:
            self.requests.change(id, FREE)
            self.send(frames.Want(self.number, id))

    def _close(self, id: int) -> None:
        run: Run
        if id in self.nexts:
            run = hook = self.nexts[id]
            run.book(monotonic_ns())
            hook.close_next(id)
        elif id in self.requests:
            run = self.requests[id][0]
            self.requests.drop(id)
            self.send(frames.Cancel(self.number, id))
        else:
            return self.clear_timer(id)
        return self.watch(run)  # The step may be another run's, and this one now only idles.

    def watch(self, run: Run) -> None:  # noqa: B027
        """Give a run that waits for its next step a deadline, if runs have any."""

    def _log(self, level: str, text: str) -> None:
        text = text[:_TEXT_CHARACTERS]
        if not self._log_rate.take(len(text) + LOG_LINE_BYTES):
            self._dropped_lines += 1
            return
        if self._dropped_lines:
            text = f"[{self._dropped_lines} lines dropped: Limits.log_bytes_per_second] {text}"
            self._dropped_lines = 0
        self.send(frames.Logged(self.number, level[:20], text))

    def answer(self, id: int, outcome: Outcome) -> None:
        if id in self.requests:
            self.settle(self.requests[id][0], id, outcome)
            self.requests.drop(id)

    def _fresh(self, id: int) -> int:
        if not 0 < id < ID_LIMIT or id in self.nexts or id in self.requests:
            raise BrokenGuest(f"it used the id {id}, which is out of range or still in use")
        return id

    def value(self, field: Any) -> Value:
        return replies.value_of(self.dialect, self.limits, field)

    def _bad_argument(self, invalid: InvalidShape) -> str:
        return f"{self.name}: next() passed an argument with {invalid}"
