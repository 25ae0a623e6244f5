"""Turns the host's steps into calls of a mod's functions, and their outcomes into messages."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import lru_cache
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType, coroutine
from typing import Any

from modhost_abi.events.matchers import holds
from modhost_abi.python_sdk.api import Api, EmptyApi
from modhost_abi.python_sdk.channel import Channel, call, current_run
from modhost_abi.python_sdk.errors import AbortError, rejection
from modhost_abi.python_sdk.frozen import FrozenDict, decode, decode_fields, decode_frozen
from modhost_abi.python_sdk.handles import Handles
from modhost_abi.python_sdk.next import Next, Tail
from modhost_abi.python_sdk.nouns import write_table
from modhost_abi.python_sdk.pending import Pending
from modhost_abi.python_sdk.port import Plan, Port
from modhost_abi.python_sdk.registry import SPECIAL_EVENTS, On
from modhost_abi.wire import kinds

_ABORT_GRACE_MS = 5_000
_START, _RUN, _HANDLE = str(kinds.START), str(kinds.RUN), str(kinds.HANDLE)
_NO_PLAN = Plan()
_TAIL = object()


class Pump:
    """One loaded mod. With `register`, LOAD uses that and does not ask the port for one."""

    def __init__(self, port: Port, register: Callable[..., object] | None = None) -> None:
        self.channel = Channel(port)
        self._port = port
        self._register = register
        self._handles = Handles()
        self._api = Api(self.channel, self._handles)
        self._on = On(self.channel, self._in_session_start)
        self._hooks = self._on._hooks
        self._runs: dict[str, Next] = {}
        self._decode_context = lru_cache(32)(decode_frozen)
        self._complete = _completer()
        self._receivers: dict[str, Callable[[list[str]], object]] = {
            str(kinds.RESOLVE): self._resolve,
            str(kinds.REJECT): self._reject,
            str(kinds.CHUNK): self._chunk,
            str(kinds.PULL): self._pull,
            str(kinds.ABORT): self._abort,
            str(kinds.WAKE): self._wake,
            str(kinds.INVOKE): lambda step: port.spawn(self._serve(self._invoke, step)),
            str(kinds.LOAD): lambda step: port.spawn(self._serve(self._load, step)),
        }

    def receive(self, text: str) -> bool:
        """Take one step, laid out as `guest.as_text` does it.

        True stands for an unsent `tail` message for the step's run, so that the caller can
        answer `PASSED`. It takes a hook whose `Plan` is `immediate`.
        """
        step = text.split("\n", 7)  # With a limit, the event is not searched.
        if step[0] != _START:
            if (run := self._runs.get(step[1])) is not None:
                run._latest_step = step
            self._receivers[step[0]](step)
            return False

        # The commonest hook is served here, with as few calls as can be.
        _, run_id, _, _, index, mode, context, event = step
        hook = self._hooks[int(index)]
        try:
            if mode == _HANDLE:
                self._start(step, hook.handler, _NO_PLAN, decode_frozen(event))
                return False
            fields = hook.fields if mode == _RUN else hook.matched_fields
            e = decode_frozen(event) if fields is None else decode_fields(event, fields)
            if mode != _RUN and not holds(hook.matcher or {}, e):
                self.channel.emit(f'["miss",{run_id}]')
                return False
            if not hook.plan.immediate or (
                hook.may_be_special and self._decode_context(context)["event"] in SPECIAL_EVENTS
            ):
                self._start(step, hook.function, hook.plan, e)
                return False
            current_run.set(run_id)
            result = hook.function(self._api, e, _tail)  # type: ignore[arg-type]
            if hook.is_async:
                result = self._complete(result)
            if type(result) is tuple and result and result[0] is _TAIL and result[1] is e:
                return True
            return self._finish_immediate(step, hook.plan, e, result)
        except BaseException as error:  # The hook's, or a lack of memory for its event.
            self._complete = _completer()
            self.channel.throw(run_id, error)
            return False

    def _finish_immediate(self, step: list[str], plan: Plan, e: object, result: Any) -> bool:
        if type(result) is CoroutineType and result.cr_code is _tail.__code__:
            result = self._complete(result)  # The hook returned `next(e)` without awaiting it.
        if type(result) is tuple and result and result[0] is _TAIL:
            if result[1] is e:
                return True
            result = Tail(result[1])
        elif type(result) is not dict and isawaitable(result):
            self._start(step, lambda *_: result, _NO_PLAN, e)
            return False
        run = Next(self.channel, step, self._decode_context(step[6]), e, plan)
        self.channel.emit(run._answer(result))
        return False

    def _start(self, step: list[str], function: Any, plan: Plan, e: object) -> None:
        run = Next(self.channel, step, self._decode_context(step[6]), e, plan)
        self._runs[step[1]] = run
        run._task = self._port.spawn(self._run_hook(run, function, plan))

    async def _run_hook(self, run: Next, function: Any, plan: Plan) -> None:
        current_run.set(run._run)
        creating = run._context["event"] == "engine.create"
        try:
            next = Tail if plan.only_tails else run
            result = function(EmptyApi() if creating else self._api, run._e, next)
            if type(result) is CoroutineType:
                if plan.tail_lines and next is run:
                    run._frame = result.cr_frame
                result = await result
            elif type(result) is AsyncGeneratorType:
                await self._stream(run, result)
                result = run._finish
            while type(result) is not dict and type(result) is not Tail and isawaitable(result):
                result = await result
            if creating:
                result = write_table(result, self._handles.add_function)
            answer = run._answer(result)
        except BaseException as error:
            # Cancellation ends here too: this is the top of the task.
            self._settle(run)
            self.channel.throw(run._run, error, run._source_of(error))
            if isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
        else:
            self._settle(run)
            self.channel.emit(answer)

    def _settle(self, run: Next) -> None:
        run._settled = True
        run._frame = run._task = None
        run._event_text = ""
        del self._runs[run._run]
        for pending in run._calls:
            if not pending._done:
                # What becomes of a `next` in flight is for the host to say, so no `close` is sent.
                del self.channel.awaited[pending._id]
                pending.close()
        for pending in run._refused:
            self._report_unheeded(pending)
        if run._deadline:
            self.channel.close(run._deadline)

    async def _stream(self, run: Next, chunks: AsyncGenerator[object, None]) -> None:
        signal = run.signal
        try:
            async for chunk in chunks:
                text = self.channel.encode(chunk, "a chunk")
                if signal.aborted:
                    break
                pull = run._pull = Pending(self.channel)
                self.channel.emit(f'["yield",{run._run},{text}]')
                await pull
                if signal.aborted:
                    break
        finally:
            await chunks.aclose()

    def _in_session_start(self) -> bool:
        run = self._runs.get(current_run.get())
        return run is not None and run.event == "session.start"

    def _resolve(self, step: list[str]) -> None:
        if pending := self.channel.awaited.pop(int(step[4]), None):
            pending._settle(step[5], step[6])

    def _reject(self, step: list[str]) -> None:
        pending = self.channel.awaited.pop(int(step[4]), None)
        if not pending or callable(pending):
            return
        pending._settle("", step[6], rejection(decode(step[5])))
        if (run := self._runs.get(step[1])) is None:
            self._report_unheeded(pending)
        elif not pending._heeded and pending not in run._calls:
            run._refused += (pending,)

    def _report_unheeded(self, pending: Pending[Any]) -> None:
        if pending._error and not pending._heeded and not isinstance(pending._error, AbortError):
            self.channel.report(pending._error)

    def _chunk(self, step: list[str]) -> None:
        if stream := self.channel.awaited.get(int(step[4])):
            stream._offer(step[5])

    def _wake(self, step: list[str]) -> None:
        if ring := self.channel.awaited.pop(int(step[4]), None):
            ring()

    def _pull(self, step: list[str]) -> None:
        if (run := self._runs.get(step[1])) and (pull := run._pull):
            run._pull = None
            pull._settle("", "")

    def _abort(self, step: list[str]) -> None:
        run = self._runs.get(step[1])
        if run is None or run.signal.aborted:
            return
        run.signal._fire(decode(step[4]))
        self._pull(step)
        run._deadline = self.channel.set_timer(
            run._run, _ABORT_GRACE_MS, lambda: run._task and run._task.cancel()
        )

    async def _serve(self, work: Callable[[list[str]], Awaitable[str]], step: list[str]) -> None:
        """Serve a run that is no hook's. `work` gives what follows the run in its `return`."""
        current_run.set(run := step[1])
        try:
            result = await work(step)
        except BaseException as error:
            self.channel.throw(run, error)
            if isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
        else:
            self.channel.emit(f'["return",{run}{result}]')

    async def _invoke(self, step: list[str]) -> str:
        value = await self._handles.invoke(int(step[4]), decode_frozen(step[5]))
        result = {"value": None, "isAbsent": True} if value is None else {"value": value}
        return "," + self.channel.encode(result, "the function's result")

    async def _load(self, step: list[str]) -> str:
        program = decode_frozen(step[4])
        self.channel.introduce(program)
        register = self._register or self._port.resolve(program)
        await call(register, self._on, program.get("options") or FrozenDict())
        self._on._publish()
        return ""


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
