"""Turns the host's steps into calls of a mod's functions, and their outcomes into messages."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from modhost_abi.python_sdk.answers import Tail
from modhost_abi.python_sdk.api import Api, EmptyApi
from modhost_abi.python_sdk.channel import Channel, call, current_run
from modhost_abi.python_sdk.errors import AbortError, rejection
from modhost_abi.python_sdk.frozen import FrozenDict, decode, decode_frozen
from modhost_abi.python_sdk.handles import Handles
from modhost_abi.python_sdk.next import Clocks, Next
from modhost_abi.python_sdk.nouns import write_table
from modhost_abi.python_sdk.pending import Pending
from modhost_abi.python_sdk.port import Plan, Port
from modhost_abi.python_sdk.registry import On
from modhost_abi.python_sdk.taskless import DirectRun, Starter, Step, read_event
from modhost_abi.wire import kinds

_ABORT_GRACE_MS = 5_000
_MOST_RECEIVERS = 4096
_NO_PLAN = Plan()

Receiver = Callable[[Step], bool | None]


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
        self._runs: dict[int, Next | DirectRun] = {}
        # By a step's kind. `add_receiver` makes those for START, by its hook, mode and context.
        self.receivers: dict[object, Receiver] = {
            kinds.RESOLVE: self._resolve,
            kinds.REJECT: self._reject,
            kinds.CHUNK: self._chunk,
            kinds.PULL: self._pull,
            kinds.ABORT: self._abort,
            kinds.WAKE: self._wake,
            kinds.INVOKE: partial(self._serve, self._invoke),
            kinds.LOAD: partial(self._serve, self._load),
        }

    def receive(self, step: Step) -> bool | None:
        """Take one step, as `wire/guest.py` describes it.

        True stands for an unsent `tail` message for the step's run, so that the caller can
        answer `PASSED`. It takes a hook whose `Plan` is `immediate`.
        """
        return (self.receivers.get(step[0] or step[4:7]) or self.add_receiver(step))(step)

    def add_receiver(self, step: Step) -> Receiver:
        """For a START whose hook, mode and context have not come together before."""
        index, mode, text = key = step[4:7]
        hook, context = self._hooks[index], decode_frozen(text.decode())
        if mode == kinds.HANDLE:
            return partial(self._handle, hook.handler, context)
        starter = Starter(
            self.channel, self._api, self._runs, self._start, hook, context, mode != kinds.RUN
        )
        if len(self.receivers) < _MOST_RECEIVERS:
            self.receivers[key] = starter.start
        return starter.start

    def _handle(self, handler: Any, context: Any, step: Step) -> None:
        try:
            e, text = read_event(step[7])
            self._start(step[1], step[2:4], text, e, context, handler, _NO_PLAN)
        except MemoryError as error:
            self.channel.throw(step[1], error)

    def _start(
        self, run: int, clocks: Clocks, text: str, e: Any, context: Any, function: Any, plan: Plan
    ) -> None:
        self._runs[run] = next = Next(self.channel, run, clocks, text, e, context, plan)
        next._task = self._port.spawn(self._run_hook(next, function, plan))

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
            # A table that is only handed back may have been narrowed, so it has to be relayed.
            if creating and not (plan.relays and run._calls and result is run._calls[-1]._value):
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
                run._pulls = run._calls[0]._id if run._plan.loops and len(run._calls) == 1 else 0
                pulls = f",{run._pulls}" if run._pulls else ""
                self.channel.emit(f'["yield",{run._run},{text}{pulls}]')
                await pull
                if signal.aborted:
                    break
        finally:
            await chunks.aclose()

    def _in_session_start(self) -> bool:
        run = self._runs.get(current_run.get())
        return type(run) is Next and run.event == "session.start"

    def _enter(self, step: Step) -> Next | DirectRun | None:
        if type(found := self._runs.get(step[1])) is Next:
            found._clocks = step[2:4]
        return found

    def _resolve(self, step: Step) -> None:
        if (pending := self.channel.awaited.pop(step[4], None)) is not None:
            if type(pending) is not DirectRun:
                self._enter(step)
            value = step[5]
            pending._settle(value.decode() if isinstance(value, bytes) else value, step[6])

    def _reject(self, step: Step) -> None:
        id, error, trace = step[4:]
        pending = self.channel.awaited.pop(id, None)
        if not pending or callable(pending):
            return
        owner = self._enter(step)
        pending._settle("", trace, rejection(decode(error.decode())))
        if type(pending) is DirectRun:
            return
        if type(owner) is not Next:
            self._report_unheeded(pending)
        elif not pending._heeded and pending not in owner._calls:
            owner._refused += (pending,)

    def _report_unheeded(self, pending: Pending[Any]) -> None:
        if pending._error and not pending._heeded and not isinstance(pending._error, AbortError):
            self.channel.report(pending._error)

    def _chunk(self, step: Step) -> None:
        run = self._enter(step)
        if stream := self.channel.awaited.get(step[4]):
            stream._offer(step[5].decode())
        if type(run) is Next and run._pulls == step[4]:
            self._pull(step)

    def _wake(self, step: Step) -> None:
        self._enter(step)
        if ring := self.channel.awaited.pop(step[4], None):
            ring()

    def _pull(self, step: Step) -> None:
        if type(next := self._enter(step)) is Next and (pull := next._pull):
            next._pull = None
            pull._settle("", b"")

    def _abort(self, step: Step) -> None:
        next = self._enter(step)
        if isinstance(next, DirectRun):
            next.abort(_ABORT_GRACE_MS)
        elif next is not None and not next.signal.aborted:
            next.signal._fire(decode(step[4].decode()))
            self._pull(step)
            next._deadline = self.channel.set_timer(
                step[1], _ABORT_GRACE_MS, lambda: next._task and next._task.cancel()
            )

    def _serve(self, work: Callable[..., Awaitable[str]], step: Step) -> None:
        """Serve a run that is no hook's. `work` gives what follows the run in its `return`."""
        run = step[1]

        async def serve() -> None:
            current_run.set(run)
            try:
                result = await work(*step[4:])
            except BaseException as error:
                self.channel.throw(run, error)
                if isinstance(error, KeyboardInterrupt | GeneratorExit):
                    raise
            else:
                self.channel.emit(f'["return",{run}{result}]')

        self._port.spawn(serve())

    async def _invoke(self, handle: int, arguments: bytes) -> str:
        value = await self._handles.invoke(handle, decode_frozen(arguments.decode()))
        result = {"value": None, "isAbsent": True} if value is None else {"value": value}
        return "," + self.channel.encode(result, "the function's result")

    async def _load(self, text: bytes) -> str:
        program = decode_frozen(text.decode())
        self.channel.introduce(program)
        register = self._register or self._port.resolve(program)
        await call(register, self._on, program.get("options") or FrozenDict())
        self._on._publish()
        files = self._port.files_run()
        return "," + self.channel.encode(files, "the list of its files") if files else ""
