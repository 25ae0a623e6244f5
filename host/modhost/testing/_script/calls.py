"""Serves the calls of the mods under test, and the requests of the test file."""

from functools import partial
from typing import TYPE_CHECKING, Any, cast

import anyio
import msgspec

from modhost._base.errors import ModhostError
from modhost._capabilities.context import Capability, Context
from modhost._dispatch.calls import Calls
from modhost._dispatch.flight import Emit, Rejected
from modhost._dispatch.raising import Cause, raise_event
from modhost._mods.copy import Copy
from modhost.testing._script import bottoms, screen
from modhost.testing._script.records import Declaration
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event
from modhost_abi.values import NOTHING, InvalidShape, Value, encode
from modhost_abi.wire import frames
from modhost_abi.wire.records import Outcome, Rejection

if TYPE_CHECKING:
    from modhost.testing._script.rig import Rig

_KIT = "kit "  # No method of `$` has a space in its name.
_REAL = ("state.get", "state.set", "ui.invalidate")
_ACTIONS = ("ui.press", "ui.input", "ui.select")
_LOOK_NS = 200_000
_MOST_IN_TURN = 32


class KitCalls(Calls):
    def __init__(self, copy: Copy) -> None:
        super().__init__(copy)
        self._rig = cast("Rig", copy.household)
        self._is_file = copy.program.package.source.test
        self._scopes: dict[int, anyio.CancelScope] = {}
        self._demands: dict[int, anyio.Event] = {}
        self._successor: list[frames.Request] | None = None  # While a task looks for more work.

    def capability(self, context: Context, event: Event) -> Capability:
        if event.name in _REAL or event.name in context.cause.roster.added:
            return super().capability(context, event)
        return partial(self._below_the_stubs, event.name)

    async def _below_the_stubs(self, name: str, context: Context, e: dict[str, Any]) -> Value:
        return await bottoms.bottom(name, encode(e), None)

    def serve(self, request: frames.Request) -> None:
        rig = self._rig
        if not (self._is_file and request.name.startswith(_KIT)):
            rig.is_stirred = True
            super().serve(request)
            return
        if request.name == "kit load":  # Noted at once, for the requests right behind it.
            rig.loading = anyio.Event()
        self._scopes[request.id] = anyio.CancelScope()
        if self._successor == []:
            self._successor.append(request)
        else:
            rig.tasks.spawn(self._serve_in_turn, request)

    def pull(self, id: int) -> None:
        if demand := self._demands.pop(id, None):
            demand.set()
        super().pull(id)

    def cancel(self, id: int) -> None:
        if scope := self._scopes.pop(id, None):
            scope.cancel()
        self._demands.pop(id, None)
        super().cancel(id)

    def cancel_all(self) -> None:
        for id in list(self._scopes):
            self.cancel(id)
        super().cancel_all()

    async def _serve_in_turn(self, request: frames.Request) -> None:
        """A test's next request usually comes at once, and a new task would double its cost."""
        await self._serve_kit(request)
        for _ in range(_MOST_IN_TURN):
            if len(self._scopes) > 1:  # More than the deadline is waiting, and came first.
                return
            successor = self._successor = list[frames.Request]()
            self._rig.worker.process.linger(successor.__len__, _LOOK_NS)
            self._successor = None
            if not successor:
                return
            await self._serve_kit(successor[0])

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
            self._copy.send(frames.Answer(self._copy.number, request.id, outcome))

    async def _work(self, request: frames.Request) -> Value:
        rig = self._rig
        verb, _, name = request.name.removeprefix(_KIT).partition(" ")
        argument = Value(request.arguments[1:-1])  # The one item of the list.
        if verb == "declare":
            rig.declaration = msgspec.convert(argument.data, Declaration)
        elif verb == "deadline":
            await rig.overdue.wait()
        elif verb == "load" and rig.loading is not None:
            await rig.load(rig.loading)
        else:
            if rig.loading is not None and not rig.loading.is_set():
                await rig.loading.wait()
            if verb == "raise":
                return await self._raise_for_test(request.id, EVENTS[name], argument)
            if verb == "settle" or rig.is_stirred or rig.flights:
                await rig.settle()
            return encode(rig.drawings.epoch)
        return NOTHING

    async def _raise_for_test(self, id: int, event: Event, e: Value) -> Value:
        rig, name = self._rig, event.name
        if rig.load_error is not None:
            raise rig.load_error
        if name.startswith("classic."):
            e = encode(bottoms.classic_envelope(rig, name, e.data))
        cause = Cause(rig.roster)
        bottom = partial(bottoms.bottom, name)
        into = partial(self._feed_test, id) if event.stream else None
        try:
            if name == "ui.render":
                return await screen.render(rig, e.data)
            if name in _ACTIONS:
                return await raise_event(rig, event, e, partial(self._act, name), cause)
            return await raise_event(rig, event, e, bottom, cause, into)
        finally:
            if rig.is_stirred and id in self._scopes:
                await rig.linger()

    async def _act(self, name: str, e: Value, emit: Emit | None) -> Value:
        try:
            return await self._rig.drawings.act(name, e.data)
        except ModhostError as error:
            raise bottoms.rejected(str(error)) from None

    async def _feed_test(self, id: int, chunk: Value) -> None:
        self._demands[id] = demand = anyio.Event()
        self._copy.send(frames.Feed(self._copy.number, id, chunk))
        await demand.wait()
