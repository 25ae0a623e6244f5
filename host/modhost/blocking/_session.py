"""`Session`, `Turn` and `Mod` for the blocking API."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import anyio

import modhost
from modhost import turns
from modhost._api.bridge import Blocked, Bridge
from modhost._base.records import Registration, Status, Tier, Trace, Usage
from modhost._instances.program import ModSource
from modhost._tools.offers import Tool
from modhost._turns.results import Result
from modhost.blocking._signatures import takes_what

_Function = Callable[..., Any]
_Result = TypeVar("_Result")


class Session:
    """Made by `Host.session`."""

    def __init__(self, session: modhost.Session, bridge: Bridge) -> None:
        self._session = session
        self._bridge = bridge
        self.tenant = session.tenant
        self.id = session.id
        self.limits = session.limits

    def __enter__(self) -> Self:
        self._bridge.call(self._session.__aenter__)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if not (self._bridge.closed or self._bridge.forked):
            self._bridge.call(self._session.aclose)

    @property
    def mods(self) -> "list[Mod]":
        return [Mod(mod, self._bridge) for mod in self._bridge.read(lambda: self._session.mods)]

    @property
    def commands(self) -> list[Registration]:
        return self._bridge.read(lambda: self._session.commands)

    @property
    def tools(self) -> list[Registration]:
        return self._bridge.read(lambda: self._session.tools)

    def refresh(self) -> bool:
        return self._bridge.call(self._session.refresh)

    @takes_what(modhost.Session.load)
    def load(self, source: ModSource, **settings: Any) -> "Mod":
        return Mod(self._bridge.call(partial(self._session.load, source, **settings)), self._bridge)

    def dispatch(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Callable[[dict[str, Any]], Any] | None = None,
        *,
        trace: Trace | None = None,
    ) -> Any:
        blocked = Blocked(self._bridge)
        lent = core and partial(blocked.lend, core)
        return blocked.wait(partial(self._session.dispatch, event, e, lent, trace=trace))

    def hears(self, event: str, e: Mapping[str, Any] | None = None) -> bool:
        return self._bridge.read(partial(self._session.hears, event, e))

    @property
    def panes(self) -> list[dict[str, Any]]:
        return self._bridge.read(lambda: self._session.panes)

    @takes_what(modhost.Session.draw)
    def draw(self, id: str, **settings: Any) -> dict[str, Any]:
        return self._bridge.call(partial(self._session.draw, id, **settings))

    def close_pane(self, id: str) -> None:
        self._bridge.call(self._session.close_pane, id)

    def will_raise(self, events: Iterable[str]) -> None:
        self._bridge.read(partial(self._session.will_raise, events))

    @takes_what(modhost.Session.turn)
    def turn(self, **settings: Any) -> "Turn":
        return Turn(self._bridge.read(partial(self._session.turn, **settings)), self._bridge)

    def offer_tools(self, tools: Iterable[Tool], *, add: bool = True) -> list[Tool]:
        return self._bridge.call(partial(self._session.offer_tools, add=add), list(tools))

    @takes_what(modhost.Session.call_tool)
    def call_tool(
        self, name: str, arguments: Mapping[str, Any], run: _Function | None = None, **settings: Any
    ) -> dict[str, Any]:
        blocked = Blocked(self._bridge)
        call = partial(self._session.call_tool, **settings)
        return blocked.wait(call, name, arguments, run and partial(blocked.lend, run))

    def stream(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Callable[[dict[str, Any], Callable[[Any], None]], Any],
        *,
        into: Callable[[dict[str, Any]], object],
        trace: Trace | None = None,
    ) -> Any:
        blocked = Blocked(self._bridge)
        stream = partial(self._session.stream, into=partial(blocked.lend, into), trace=trace)
        return blocked.wait(stream, event, e, _Source(self._bridge, blocked, core).run)


class Turn:
    """Made by `Session.turn`. `ask` and `into` run in the caller's thread."""

    def __init__(self, turn: turns.Turn, bridge: Bridge) -> None:
        self._turn = turn
        self._bridge = bridge
        self.id = turn.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._bridge.call(self._turn.__aexit__, *exception)

    def submit(
        self, prompt: str | Sequence[Any], *, origin: str = "composer", last: bool = True
    ) -> list[Any]:
        return self._bridge.call(partial(self._turn.submit, prompt, origin=origin, last=last))

    def review(self, prompt: str | Sequence[Any]) -> list[Any]:
        return self._bridge.call(self._turn.review, prompt)

    def system(self, prompt: str | Mapping[str, str], tools: Sequence[str] = ()) -> str:
        return self._bridge.call(self._turn.system, prompt, tools)

    def step(
        self,
        ask: Callable[[dict[str, Any], Callable[[Any], None]], object],
        into: Callable[[dict[str, Any]], object] | None = None,
    ) -> turns.Reply:
        blocked = Blocked(self._bridge)
        source = _Source(self._bridge, blocked, ask)
        return blocked.wait(self._turn.step, source.run, into and partial(blocked.lend, into))

    def append_result(
        self, id: str, content: str | Sequence[Any] | Mapping[str, Any], *, is_error: bool = False
    ) -> list[Any]:
        return self._bridge.call(partial(self._turn.append_result, id, content, is_error=is_error))

    @takes_what(turns.Turn.review_result)
    def review_result(self, id: str, content: str | Sequence[Any], **settings: Any) -> Result:
        return self._bridge.call(partial(self._turn.review_result, id, content, **settings))

    def note_result(self, id: str, content: str | Sequence[Any]) -> None:
        self._bridge.read(partial(self._turn.note_result, id, content))

    def append_error(self, id: str, error: Exception) -> Exception:
        return self._bridge.call(self._turn.append_error, id, error)

    def go_on(self) -> list[Any] | None:
        return self._bridge.call(self._turn.go_on)

    def complete(self, answer: str | None = None, *, reason: str = "answer") -> str:
        return self._bridge.call(partial(self._turn.complete, answer, reason=reason))


def on_loop(
    session: modhost.Session | Session,
    work: Callable[[modhost.Session, Callable[..., Awaitable[Any]]], Awaitable[_Result]],
) -> _Result:
    """Wait in this thread while the host's loop runs `work(async_session, here)`.

    `await here(function, *arguments)` calls a plain function back in this thread. So an adapter
    writes its logic once, as async code, and serves a framework's blocking calls with it too.
    """
    inner = session._session if isinstance(session, Session) else session
    blocked = Blocked(inner._bridge)
    return blocked.wait(work, inner, blocked.lend)


class _Source:
    """The core of a stream. It runs in the caller's thread, unless a hook reads two at once."""

    def __init__(self, bridge: Bridge, blocked: Blocked, core: _Function) -> None:
        self._bridge = bridge
        self._blocked = blocked
        self._core = core
        self._running = 0

    async def run(self, e: dict[str, Any], emit: Callable[[Any], Awaitable[None]]) -> Any:
        sending, ended = anyio.CancelScope(), False

        async def send(chunk: object) -> None:
            nonlocal sending
            if not ended:
                with anyio.CancelScope() as sending:
                    return await emit(chunk)
            raise modhost.ModhostError("Nobody reads this stream any more")

        self._running += 1
        try:
            if self._running == 1:
                return await self._blocked.lend(self._core, e, partial(self._blocked.wait, send))
            aside = self._bridge.tasks.in_thread
            return await aside(self._core, e, partial(self._bridge.call, send))
        finally:
            self._running -= 1
            ended = True
            sending.cancel()


class Mod:
    """Returned by `Session.load`."""

    name: str
    id: str
    version: int | None
    tenant: str
    tier: Tier
    environment: int
    digest: str
    status: Status
    guard: bool
    refusing: bool
    deaf_to: list[str]
    usage: Usage

    def __init__(self, mod: modhost.Mod, bridge: Bridge) -> None:
        self._mod = mod
        self._bridge = bridge

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._bridge.read(partial(getattr, self._mod, name))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mod) and other._mod is self._mod

    def __hash__(self) -> int:
        return hash(self._mod)

    def __repr__(self) -> str:
        return repr(self._mod)

    @takes_what(modhost.Mod.reload)
    def reload(self, source: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._bridge.call(partial(self._mod.reload, source, **settings))

    def unload(self) -> None:
        self._bridge.call(self._mod.unload)
