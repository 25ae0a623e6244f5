"""Starts hooks, without a task where their `Plan` shows that they need none."""

from asyncio import CancelledError
from collections.abc import Callable, Generator
from contextvars import copy_context
from inspect import isawaitable
from types import CoroutineType, coroutine
from typing import Any, Protocol

from modhost_abi.events.matchers import holds
from modhost_abi.python_sdk.answers import Tail, answer, encode_rewrite
from modhost_abi.python_sdk.channel import Channel, current_run
from modhost_abi.python_sdk.frozen import Text, decode, decode_frozen
from modhost_abi.python_sdk.next import Clocks
from modhost_abi.python_sdk.pending import Pending
from modhost_abi.python_sdk.port import Plan
from modhost_abi.python_sdk.registry import RegisteredHook
from modhost_abi.wire.kinds import SETUP_EVENTS

Step = tuple[Any, ...]

_TAIL = object()
_NO_PLAN = Plan()
_set_run = current_run.set


def read_event(given: Any) -> tuple[Any, str]:
    """An event and its text. A pair has the fields that a hook reads, and the whole text."""
    if type(given) is not tuple:
        return decode_frozen(text := given.decode()), text
    fields, whole = given
    return fields if type(fields) is dict else decode_frozen(fields.decode()), whole.decode()


class TaskStarter(Protocol):
    def __call__(
        self, run: int, clocks: Clocks, text: str, e: Any, context: Any, function: Any, plan: Plan
    ) -> None:
        """Run a hook in a task, with a whole `Next`."""


class Starter:
    """One hook in one context, with all that is the same for each of its runs."""

    def __init__(
        self,
        channel: Channel,
        api: object,
        runs: dict[int, Any],
        in_task: TaskStarter,
        hook: RegisteredHook,
        context: dict[str, Any],
        must_match: bool,
    ) -> None:
        self.channel = channel
        self.api = api
        self.runs = runs
        self.in_task = in_task
        self.context = context
        self.function: Any = hook.function
        self.plan = plan = hook.plan
        self._matcher = (hook.matcher or {}) if must_match else None
        plain = context["event"] not in SETUP_EVENTS
        self._immediate = plain and plan.immediate
        self._direct = plain and plan.direct and not context.get("stream")
        self._complete = _completer() if hook.is_async else None

    def start(self, step: Step) -> bool:
        """True stands for an unsent `tail` message that passes the event on unchanged."""
        run, e, text = step[1], step[7], ""
        try:
            if len(step) > 8:
                for id in step[8]:
                    self.channel.awaited.pop(id).end_unheard()
            if type(e) is not dict:
                e, text = read_event(e)
            if self._matcher is not None and not holds(self._matcher, e):
                self.channel.emit(f'["miss",{run}]')
            elif self._immediate:
                _set_run(run)
                result = self.function(self.api, e, _tail)
                if (complete := self._complete) is not None:
                    result = complete(result)
                if type(result) is tuple and result and result[0] is _TAIL and result[1] is e:
                    return True
                return self._finish(run, step[2:4], text, e, result)
            elif self._direct:
                direct = DirectRun()
                direct.steps = steps = direct.drive(self, run, step[2:4], text, e)
                direct.context = context = copy_context()
                if (waited := context.run(next, steps, None)) is not None:
                    direct.wait_for(waited)
            else:
                self.in_task(run, step[2:4], text, e, self.context, self.function, self.plan)
        except BaseException as error:  # The hook's, or a lack of memory for its event.
            self._complete = self._complete and _completer()
            self.channel.throw(run, error)
        return False

    def _finish(self, run: int, clocks: Clocks, text: str, e: Any, result: Any) -> bool:
        if type(result) is CoroutineType and result.cr_code is _tail.__code__:
            result = _complete_tail(result)  # The hook returned `next(e)` without awaiting it.
        if type(result) is tuple and result and result[0] is _TAIL:
            if result[1] is e:
                return True
            result = Tail(result[1])
        self.conclude(run, clocks, text, e, result, None)
        return False

    def conclude(
        self, run: int, clocks: Clocks, text: str, e: Any, result: Any, below: Text | None
    ) -> None:
        if type(result) is not dict and type(result) is not Tail and isawaitable(result):
            self.in_task(run, clocks, text, e, self.context, lambda *_: result, _NO_PLAN)
        else:
            self.channel.emit(answer(self.channel, run, self.plan, text, e, result, below))


class DirectRun:
    """A run of a `direct` hook, which waits for one thing at a time. So it can be its own task,
    and its own pending `next`."""

    steps: Generator[Any, Any, None]
    context: Any
    # These are set only when they change, since most runs need few of them.
    _id = _deadline = 0
    _below: Text | None = None  # What its latest `next` gave, and that decoded.
    _result: Any = None
    _error: BaseException | None = None
    _is_answered = False  # The host has relayed the result of its `next`.
    _waited: Pending[Any] | None = None  # Its latest `api` call.

    @coroutine
    def drive(
        self, starter: Starter, run: int, clocks: Clocks, text: str, e: Any
    ) -> Generator[Any, Any, None]:
        self._subject = starter, run, text, e
        _set_run(run)
        runs, plan = starter.runs, starter.plan
        runs[run] = self
        try:
            try:
                self._hook = starter.function(
                    starter.api, e, Tail if plan.only_tails else self._next
                )
                result = yield from self._hook
            finally:
                del runs[run]
            if self._is_answered:
                return
            if result is self._result and plan.relays and self._below is not None:
                starter.channel.emit(f'["relay",{run}]')
            else:
                starter.conclude(run, clocks, text, e, result, self._below)
        except BaseException as error:
            starter.channel.throw(run, error, self._id if error is self._error else 0)
            self._error = None  # Its traceback holds this frame.
        if self._deadline:
            starter.channel.close(self._deadline)

    @coroutine
    def _next(self, e: Any) -> Generator[Any, Any, Any]:
        starter, run, text, given = self._subject
        channel, plan = starter.channel, starter.plan
        if plan.tail_lines and not self._id and self._hook.cr_frame.f_lineno in plan.tail_lines:
            return Tail(e)
        rest = "" if e is given else "," + encode_rewrite(channel, plan, text, given, e)
        self._id = channel.last_id = id = channel.last_id + 1
        channel.awaited[id] = self
        channel.emit(f'["next",{run},{id},null{rest}]')
        yield
        if (below := self._below) is None:
            raise self._error  # type: ignore[misc]
        self._result = result = decode(below)
        return result

    def _settle(self, text: Text, trace: bytes, error: BaseException | None = None) -> None:
        """Take the outcome of its `next`."""
        if error is None:
            self._below = "null" if text == "" else text
        else:
            self._below, self._error = None, error
        if (waited := self.context.run(next, self.steps, None)) is not None:
            self.wait_for(waited)

    def end_unheard(self) -> None:
        """To close the hook's coroutine would run its `except` clauses."""
        self._is_answered, self._below = True, ""
        self.context.run(next, self.steps, None)

    def wait_for(self, call: Pending[Any]) -> None:
        self._waited = call
        call._waiters += (self,)

    def set(self) -> None:
        """The `api` call that it waits for has settled."""
        channel = self._subject[0].channel
        if channel.library_task() is not None:
            channel.port.call_soon(self.set)
        elif (waited := self.context.run(next, self.steps, None)) is not None:
            self.wait_for(waited)

    def abort(self, grace_ms: float) -> None:
        starter, run, *_ = self._subject
        self._deadline = self._deadline or starter.channel.set_timer(run, grace_ms, self._cancel)

    def _cancel(self) -> None:
        if (waited := self._waited) is not None and not waited._done:
            waited._waiters = ()
            waited.close()
            waited._error = CancelledError()
            self.set()


async def _tail(e: object) -> tuple[object, object]:
    """The `next` of an immediate hook. A marked pair is the cheapest thing that it can give."""
    return _TAIL, e


def _completer() -> Callable[[Any], Any]:
    """Make a function that gives the result of a coroutine which never waits, without the cost
    of a `StopIteration`. It is spent once a coroutine has raised."""

    @coroutine
    def complete_each() -> Generator[Any, Any, None]:
        work = yield None
        while True:
            work = yield (yield from work)  # No variable keeps the result, which may be large.

    next(completions := complete_each())
    return completions.send


_complete_tail = _completer()
