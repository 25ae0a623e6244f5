"""`Host`, `Session` and `Mod` for programs without an event loop. Any thread may use them.

They take what their async namesakes take, with plain functions for callbacks. A dispatch's `core`
runs in the caller's thread; `ask`, providers and listeners run in the host's threads.
"""

import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import anyio

import modhost
from modhost import turns
from modhost._api.blocking_tenant import Tenant
from modhost._api.bridge import Blocked, Bridge, current_blocked
from modhost._api.host import bridge_of
from modhost._api.mod import StatusChange
from modhost._base.greenlets import own_asyncio_state
from modhost._base.log import log
from modhost._base.records import Registration, Status, Tier, Trace, Usage
from modhost._instances.program import ModSource
from modhost._tools.offers import Tool

__all__ = ["Host", "Mod", "Session", "Tenant", "Turn", "on_loop"]

_Function = Callable[..., Any]
_Result = TypeVar("_Result")
_Parameters = ParamSpec("_Parameters")
_LAST_NEWS_SECONDS = 1


def _takes_what(
    namesake: Callable[Concatenate[Any, _Parameters], object],
) -> Callable[[Callable[..., _Result]], Callable[Concatenate[Any, _Parameters], _Result]]:
    """Give a method the parameters of its async namesake, for type checkers and editors."""
    return lambda method: method


class Host:
    """Use it as `with Host() as host`, or call `start()` once in each process of a server."""

    @_takes_what(modhost.Host.__init__)
    def __init__(
        self,
        *,
        on_status: _Function | None = None,
        on_record: _Function | None = None,
        **settings: Any,
    ) -> None:
        def changed(change: StatusChange) -> None:
            assert on_status is not None
            on_status(replace(change, mod=Mod(change.mod, self._bridge)))  # type: ignore[arg-type]

        settings["on_record"] = on_record and self._listener(on_record)
        self._host = modhost.Host(on_status=on_status and self._listener(changed), **settings)
        self.limits = self._host.limits
        self._thread: threading.Thread | None = None
        self._started: Future[tuple[Bridge, anyio.Event]] = Future()
        self._undelivered = 0

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self) -> Self:
        """If `close()` is never called, the host closes when the program exits."""
        if self._thread is not None:
            raise modhost.ModhostError("This host has been started already; make a new one")
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._run, name="modhost-loop", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        try:
            self._started.result()
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """End the host's processes and threads. In a forked child it does nothing."""
        if self._thread is None or self._pid != os.getpid():
            return
        atexit.unregister(self.close)
        if self._started.exception() is None:
            bridge, stop = self._started.result()
            bridge.tasks.from_thread(stop.set)
        self._thread.join()

    def _run(self) -> None:
        try:
            with own_asyncio_state():
                anyio.run(self._serve)
        except BaseException as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    async def _serve(self) -> None:
        async with self._host:
            stop = anyio.Event()
            self._started.set_result((bridge_of(self._host), stop))
            await stop.wait()
            with anyio.move_on_after(_LAST_NEWS_SECONDS):
                while self._undelivered:
                    await anyio.sleep(0.005)

    @property
    def _bridge(self) -> Bridge:
        if self._thread is None or self._started.exception():
            raise modhost.ModhostError("The host is not running; use it inside `with Host()`")
        return self._started.result()[0]

    def _listener(self, callback: _Function) -> _Function:
        """Delivers news in order, from a thread, so that a slow listener holds up only itself."""
        waiting: list[object] = []  # Until they have been delivered.

        def call_each(batch: list[object]) -> None:
            for news in batch:
                try:
                    callback(news)
                except Exception:
                    log.exception("callback failed", callback=repr(callback))

        async def deliver() -> None:
            while batch := list(waiting):
                await self._bridge.tasks.in_thread(call_each, batch)
                del waiting[: len(batch)]
                self._undelivered -= len(batch)

        def listen(news: object) -> None:
            self._undelivered += 1
            waiting.append(news)
            if len(waiting) == 1:
                self._bridge.tasks.spawn(deliver)

        return listen

    def provide(self, name: str, function: _Function) -> None:
        self._configure(partial(self._host.provide, name, function))

    def declare(self, name: str, *, gate: bool = True, pinned: Iterable[str] = ()) -> None:
        self._configure(partial(self._host.declare, name, gate=gate, pinned=pinned))

    def _configure(self, change: Callable[[], None]) -> None:
        return change() if self._thread is None else self._bridge.read(change)

    @_takes_what(modhost.Host.session)
    def session(
        self,
        tenant: str,
        *,
        cores: Mapping[str, _Function] | None = None,
        on_notice: _Function | None = None,
        **settings: Any,
    ) -> "Session":
        bridge = self._bridge
        settings["cores"] = {name: partial(_core, bridge, f) for name, f in (cores or {}).items()}
        settings["on_notice"] = on_notice and self._listener(on_notice)
        return Session(bridge.read(partial(self._host.session, tenant, **settings)), bridge)

    @_takes_what(modhost.Host.tenant)
    def tenant(self, name: str, **settings: Any) -> Tenant:
        return Tenant(self._host.tenant(name, **settings), self._bridge)

    @_takes_what(modhost.Host.inspect)
    def inspect(
        self, source: str | os.PathLike[str] | bytes, **settings: Any
    ) -> modhost.Inspection:
        return self._bridge.call(partial(self._host.inspect, source, **settings))

    @property
    def worker_pids(self) -> list[int]:
        return self._host.worker_pids

    @property
    def lockdown(self) -> dict[str, str]:
        return self._host.lockdown

    def recover(self) -> None:
        self._bridge.call(self._host.recover)

    def drain(self, timeout_ms: float = 30_000) -> bool:
        return self._bridge.call(self._host.drain, timeout_ms)

    def usage(self, tenant: str) -> Usage:
        return self._bridge.read(partial(self._host.usage, tenant))

    def status(self) -> dict[str, Any]:
        return self._bridge.read(self._host.status)

    def export_store(self, tenant: str) -> dict[str, dict[str, Any]]:
        return self._bridge.call(self._host.export_store, tenant)

    def erase_store(self, tenant: str, id: str | None = None) -> None:
        self._bridge.call(self._host.erase_store, tenant, id)


async def _core(bridge: Bridge, core: _Function, e: dict[str, Any]) -> Any:
    """In the caller's thread, or in one of the host's for an event that a mod raised."""
    if blocked := current_blocked.get(None):
        return await blocked.lend(core, e)
    return await bridge.tasks.in_thread(core, e)


class Session:
    """Made by `Host.session`."""

    def __init__(self, session: modhost.Session, bridge: Bridge) -> None:
        self._session = session
        self._bridge = bridge
        self.tenant = session.tenant
        self.id = session.id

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

    @_takes_what(modhost.Session.load)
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

    @_takes_what(modhost.Session.draw)
    def draw(self, id: str, **settings: Any) -> dict[str, Any]:
        return self._bridge.call(partial(self._session.draw, id, **settings))

    def close_pane(self, id: str) -> None:
        self._bridge.call(self._session.close_pane, id)

    def will_raise(self, events: Iterable[str]) -> None:
        self._bridge.read(partial(self._session.will_raise, events))

    @_takes_what(modhost.Session.turn)
    def turn(self, **settings: Any) -> "Turn":
        return Turn(self._bridge.read(partial(self._session.turn, **settings)), self._bridge)

    def offer_tools(self, tools: Iterable[Tool], *, add: bool = True) -> list[Tool]:
        return self._bridge.call(partial(self._session.offer_tools, add=add), list(tools))

    @_takes_what(modhost.Session.call_tool)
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

    def submit(self, prompt: str | Sequence[Any], *, origin: str = "composer") -> list[Any]:
        return self._bridge.call(partial(self._turn.submit, prompt, origin=origin))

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

    @_takes_what(modhost.Mod.reload)
    def reload(self, source: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._bridge.call(partial(self._mod.reload, source, **settings))

    def unload(self) -> None:
        self._bridge.call(self._mod.unload)
