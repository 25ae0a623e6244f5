"""`Host` for the blocking API. Like its namesake, it starts a worker before it imports what stands
on the supervisor."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import anyio

import modhost
from modhost._api.bridge import Bridge, current_blocked
from modhost._api.host import bridge_of
from modhost._base.greenlets import own_asyncio_state
from modhost._base.log import log
from modhost._base.records import Usage
from modhost.blocking._signatures import takes_what

if TYPE_CHECKING:
    from modhost._api.mod import StatusChange
    from modhost.blocking._session import Session
    from modhost.blocking._tenant import Tenant

_Function = Callable[..., Any]
_LAST_NEWS_SECONDS = 1


class Host:
    """Use it as `with Host() as host`, or call `start()` once in each process of a server."""

    @takes_what(modhost.Host.__init__)
    def __init__(
        self,
        *,
        on_status: _Function | None = None,
        on_record: _Function | None = None,
        **settings: Any,
    ) -> None:
        def changed(change: StatusChange) -> None:
            from modhost.blocking._session import Mod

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

    @takes_what(modhost.Host.session)
    def session(
        self,
        tenant: str,
        *,
        cores: Mapping[str, _Function] | None = None,
        on_notice: _Function | None = None,
        **settings: Any,
    ) -> Session:
        from modhost.blocking._session import Session

        bridge = self._bridge
        settings["cores"] = {name: partial(_core, bridge, f) for name, f in (cores or {}).items()}
        settings["on_notice"] = on_notice and self._listener(on_notice)
        return Session(bridge.read(partial(self._host.session, tenant, **settings)), bridge)

    @takes_what(modhost.Host.tenant)
    def tenant(self, name: str, **settings: Any) -> Tenant:
        from modhost.blocking._tenant import Tenant

        return Tenant(self._host.tenant(name, **settings), self._bridge)

    @takes_what(modhost.Host.inspect)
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
