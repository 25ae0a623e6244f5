"""`api`, a mod's only way to the world. It is the `$` of a JavaScript mod."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from modhost_abi.python_sdk.channel import Channel, call, current_run
from modhost_abi.python_sdk.elements import Elements
from modhost_abi.python_sdk.frozen import Record
from modhost_abi.python_sdk.handles import Handles
from modhost_abi.python_sdk.nouns import Method
from modhost_abi.python_sdk.pending import Pending, Stream


class _Namespace:
    """Read-only. Makes each attribute when it is first read."""

    _channel: Channel
    _handles: Handles
    _name: str

    def __init__(self, channel: Channel, handles: Handles, name: str = "") -> None:
        vars(self).update(_channel=channel, _handles=handles, _name=name)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise TypeError("api is read-only")

    def _remember(self, name: str, make: Callable[[], Any]) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, make())


class Noun(_Namespace):
    """A group of methods. A call starts at once; await it for its value or its `HooksError`."""

    def __getattr__(self, name: str) -> Callable[..., Pending[Any]]:
        method: Method = self._remember(name, lambda: Method(self._channel, f"{self._name}.{name}"))
        return method


class Timer:
    """A callback that `api.clock.after` or `api.clock.every` has scheduled."""

    def __init__(self, channel: Channel, name: str, ms: float, fn: Callable[[], object]) -> None:
        if isinstance(ms, bool) or not isinstance(ms, int | float) or not callable(fn):
            raise TypeError(f"api.{name} takes milliseconds and a function")
        if not 0 <= ms < math.inf:
            raise ValueError(f"api.{name} takes a finite, non-negative time, not {ms}")
        self._channel = channel
        self._wait = partial(Method(channel, name), ms)
        self._repeats = name == "clock.every"
        self._callback = fn
        self._run = current_run.get()
        self._cancelled = False
        self._arm()

    def cancel(self) -> None:
        """Do not call the function any more."""
        self._cancelled = True
        self._pending.close()

    def _arm(self) -> None:
        self._pending: Pending[Any] = self._wait()
        self._pending._heeded = True  # A refused timer just does not fire.
        if self._pending._done:
            self._due()
        else:
            self._pending._on_settled = self._due

    def _due(self) -> None:
        if self._pending._error is None:
            self._channel.port.spawn(self._fire())

    async def _fire(self) -> None:
        if self._cancelled:
            return
        current_run.set(self._run)
        if self._repeats:
            self._arm()
        try:
            await call(self._callback)
        except Exception as error:
            self._channel.report(error)


class ClockNoun(Noun):
    """`now()` gives epoch milliseconds; `sleep(ms, signal=...)` spends the hook's budget."""

    now: Callable[[], Pending[float]]
    sleep: Callable[..., Pending[None]]

    def after(self, ms: float, fn: Callable[[], object]) -> Timer:
        """Call a function, sync or async, once."""
        return Timer(self._channel, "clock.after", ms, fn)

    def every(self, ms: float, fn: Callable[[], object]) -> Timer:
        """Call a function, sync or async, until it is cancelled. What it raises is logged."""
        return Timer(self._channel, "clock.every", ms, fn)


class UiNoun(Noun):
    """`log`, `toast`, `status`, `notice` and `invalidate` need not be awaited."""

    ask: Callable[..., Pending[str]]

    def resolve(self, e: Mapping[str, Any]) -> Elements:
        """Give the element constructors for a `ui.render` event."""
        site = e.get("surface"), e.get("component"), e.get("requestId")
        keep = self._handles.add_handlers
        return Elements(self._channel.name, lambda found: keep(site, current_run.get(), found))


class ProcessNoun(Noun):
    spawn: Callable[..., Stream[dict[str, Any]]]


class StoreNoun(Noun):
    """This mod's JSON values, kept across sessions. A missing key reads None."""

    get: Callable[[str], Pending[Any]]
    set: Callable[..., Pending[None]]
    increment: Callable[..., Pending[float]]
    compareAndSet: Callable[..., Pending[bool]]
    delete: Callable[[str], Pending[None]]
    keys: Callable[[], Pending[list[str]]]


class Plugin(Record):
    """This mod's name and folder."""

    name: str
    root: str


class Api(_Namespace):
    """Write each use in full, as `api.noun.method(...)`: a mod may call only what its source
    shows. Besides the standard nouns there are those that the embedder and other mods add."""

    plugin: Plugin
    clock: ClockNoun
    process: ProcessNoun
    store: StoreNoun
    ui: UiNoun

    def __getattr__(self, name: str) -> Noun:
        noun: Noun = self._remember(name, partial(self._make, name))
        return noun

    def _make(self, name: str) -> object:
        if name == "plugin":
            return Plugin(name=self._channel.name, root=self._channel.root)
        return Api.__annotations__.get(name, Noun)(self._channel, self._handles, name)


class EmptyApi:
    """The `api` of an `engine.create` hook, which runs while the nouns are being built."""

    __slots__ = ()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"api is empty in engine.create; use (await next(e)).{name}")
