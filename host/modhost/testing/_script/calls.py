"""Serves the requests of a test file, which travel as `$` calls."""

from collections.abc import Iterator
from functools import partial
from typing import Protocol

import anyio
import msgspec
from msgspec.structs import replace

from modhost._base.errors import LoadError, ModhostError
from modhost._base.records import Trace
from modhost._dispatch.defaults import classic_envelope
from modhost._dispatch.dispatcher import Sender
from modhost._dispatch.host_dispatch import Bottom, Emit, Findings, Rejected
from modhost._instances.instance import CallServer, Instance
from modhost._lifecycle.parts import SessionParts
from modhost.testing._script import bottoms
from modhost.testing._script.records import FileDeclaration
from modhost.testing._script.screen import Drawings, render
from modhost.testing._script.settling import Settling
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event
from modhost_abi.values import NOTHING, InvalidShape, Value, encode
from modhost_abi.wire import frames
from modhost_abi.wire.records import Outcome, Rejection

_KIT = "kit "  # No method of `$` has a space in its name.
_ACTIONS = ("ui.press", "ui.input", "ui.select")


class RunningFile(Protocol):
    """What a test file's requests act on."""

    parts: SessionParts
    screen: Drawings
    settling: Settling
    declaration: FileDeclaration
    load_error: LoadError | None
    loading: anyio.Event | None
    overdue: anyio.Event

    async def load(self, done: anyio.Event) -> None: ...

    def check_start(self, trace: Trace) -> None: ...


class NoticedCalls:
    """Ordinary `$` calls. Each one shows that the mods have not settled."""

    def __init__(self, calls: CallServer, settling: Settling) -> None:
        self._calls = calls
        self._settling = settling

    @property
    def waits_in_line(self) -> bool:
        return self._calls.waits_in_line

    def prepare(self, request: frames.Request) -> Iterator[None]:
        return self._calls.prepare(request)

    def serve(self, request: frames.Request) -> None:
        self._settling.is_stirred = True
        self._calls.serve(request)

    def pull(self, id: int) -> None:
        self._calls.pull(id)

    def cancel(self, id: int) -> None:
        self._calls.cancel(id)

    def stop_intervals(self) -> None:
        self._calls.stop_intervals()

    def close(self) -> None:
        self._calls.close()


class FileCalls(NoticedCalls):
    """The file's stubs make ordinary calls too."""

    def __init__(self, calls: CallServer, instance: Instance, file: RunningFile) -> None:
        super().__init__(calls, file.settling)
        self._instance = instance
        self._file = file
        self._scopes: dict[int, anyio.CancelScope] = {}
        self._demands: dict[int, anyio.Event] = {}

    def serve(self, request: frames.Request) -> None:
        if not request.name.startswith(_KIT):
            super().serve(request)
            return
        if request.name == "kit load":  # Noted at once, for the requests right behind it.
            self._file.loading = anyio.Event()
        self._scopes[request.id] = anyio.CancelScope()
        self._file.parts.callbacks.tasks.spawn(self._serve_kit, request)

    def pull(self, id: int) -> None:
        if demand := self._demands.pop(id, None):
            demand.set()
        super().pull(id)

    def cancel(self, id: int) -> None:
        if scope := self._scopes.pop(id, None):
            scope.cancel()
        self._demands.pop(id, None)
        super().cancel(id)

    def close(self) -> None:
        for id in list(self._scopes):
            self.cancel(id)
        super().close()

    async def _serve_kit(self, request: frames.Request) -> None:
        if (scope := self._scopes.get(request.id)) is None:
            return
        outcome: Outcome = NOTHING
        with scope:
            try:
                outcome = await self._work(request)
            except Rejected as rejected:
                outcome = rejected.rejection
            except (ModhostError, InvalidShape, msgspec.MsgspecError) as error:
                outcome = Rejection("Error", str(error))
        if self._scopes.pop(request.id, None):
            self._instance.send(frames.Answer(self._instance.number, request.id, outcome))

    async def _work(self, request: frames.Request) -> Value:
        file = self._file
        verb, _, name = request.name.removeprefix(_KIT).partition(" ")
        argument = Value(request.arguments[1:-1])  # The one item of the list.
        if verb == "declare":
            file.declaration = msgspec.convert(argument.data, FileDeclaration)
        elif verb == "deadline":
            await file.overdue.wait()
        elif verb == "load" and file.loading is not None:
            await file.load(file.loading)
        else:
            if file.loading is not None and not file.loading.is_set():
                await file.loading.wait()
            if verb == "raise":
                return await self._raise_for_test(request.id, EVENTS[name], argument)
            if verb == "settle" or not file.settling.is_quiet:
                await file.settling.settle()
            epoch = encode(file.screen.epoch)
            if verb != "redraw":
                return epoch
            tree = await self._raise_for_test(request.id, EVENTS["ui.render"], argument)
            return Value(b"[%b,%b]" % (epoch, tree))
        return NOTHING

    async def _raise_for_test(self, id: int, event: Event, e: Value) -> Value:
        parts, name = self._file.parts, event.name
        if self._file.load_error is not None:
            raise self._file.load_error
        if name.startswith("classic."):
            e = encode(classic_envelope(parts.facts, name, e.data))
        dispatcher, sender = parts.dispatcher, Sender(parts.mod_order.chain)
        bottom = partial(bottoms.bottom, name)
        into = partial(self._feed_test, id) if event.stream else None
        try:
            if name == "ui.render":
                return await render(parts, self._file.screen, e.data)
            if name == "session.start":
                return await self._start(event, e, bottom, sender)
            if name in _ACTIONS:
                bottom = partial(self._act, name)
            return await dispatcher.raise_event(event, e, bottom, sender, into)
        finally:
            if self._settling.is_stirred and id in self._scopes:
                await self._settling.after_event()

    async def _start(self, event: Event, e: Value, bottom: Bottom, sender: Sender) -> Value:
        traced = replace(sender, findings=Findings(trace := Trace()))
        try:
            return await self._file.parts.dispatcher.raise_event(event, e, bottom, traced)
        finally:
            self._file.check_start(trace)

    async def _act(self, name: str, e: Value, emit: Emit | None) -> Value:
        parts = self._file.parts
        try:
            return await parts.drawings.act(parts.mod_order.chain, name, e.data)
        except ModhostError as error:
            raise bottoms.rejected(str(error)) from None

    async def _feed_test(self, id: int, chunk: Value) -> None:
        self._demands[id] = demand = anyio.Event()
        self._instance.send(frames.Feed(self._instance.number, id, chunk))
        await demand.wait()
