"""`next`: a hook's way to the lower links, and what it may know of its own run."""

import math
import sys
from types import FrameType
from typing import Any

from modhost_abi.events.patterns import selects
from modhost_abi.python_sdk import wire
from modhost_abi.python_sdk.answers import Tail, answer, encode_rewrite
from modhost_abi.python_sdk.channel import Channel
from modhost_abi.python_sdk.errors import HooksError, HooksTypeError, unwrapped
from modhost_abi.python_sdk.frozen import Record, decode_frozen
from modhost_abi.python_sdk.nouns import read_table
from modhost_abi.python_sdk.pending import Pending, Signal, Stream
from modhost_abi.python_sdk.port import Plan, Task

Clocks = tuple[float, ...]  # The stamp of a step, and the time that its run had spent by then.

_MISSING: Any = object()


class Origin(Record):
    """Who raised the event. The host itself is the plugin "engine" in the tier "core"."""

    plugin: str
    tier: str
    pluginId: str | None


class Budget(Record):
    """A run's own time, which stands still while it waits for `next` or `api`."""

    ms: float
    remainingMs: float


class Failure(Record):
    """Why the hook failed: `kind` is "throw" or "timeout". `budget` is the handler's own."""

    kind: str
    message: str | None
    budget: Any


class TraceEntry(Record):
    """What one lower link did."""

    index: int
    plugin: str
    tier: str
    event: str
    outcome: str
    reason: str | None
    ms: float
    chunks: int | None
    received: Any
    returned: Any


class Next:
    """`await next(e)` runs the lower links and gives their result. To rewrite the event, pass a
    changed copy. On a streaming event, iterate over `next(e)` and await its `.result`."""

    __slots__ = (
        *("_calls", "_channel", "_context", "_deadline", "_e", "_event_text", "_finish", "_frame"),
        *("_clocks", "_plan", "_pull", "_refused", "_run", "_settled", "_signal", "_task"),
        *("_pulls", "__weakref__"),
    )

    def __init__(
        self,
        channel: Channel,
        run: int,
        clocks: Clocks,
        text: str,
        e: Any,
        context: dict[str, Any],
        plan: Plan,
    ) -> None:
        self._channel = channel
        self._run = run
        self._event_text = text
        self._clocks = clocks  # Of its latest step.
        self._context = context
        self._e = e
        self._plan = plan
        self._settled = False
        self._calls: tuple[Pending[Any], ...] = ()  # Those that may yet reject, and the latest.
        self._refused: tuple[Pending[Any], ...] = ()  # Rejected `api` calls that it may yet await.
        self._finish: object = None
        self._signal: Signal | None = None
        self._task: Task | None = None
        self._pull: Pending[None] | None = None
        self._pulls = 0  # The stream whose next chunk stands for a PULL too.
        self._deadline = 0  # The timer that ends a hook which goes on after its abort.
        self._frame: FrameType | None = None  # The hook's own, if it has tail calls.

    def __call__(self, e: dict[str, Any] = _MISSING) -> Stream[Any]:
        if self._frame is not None and not self._calls:
            caller = sys._getframe(1)
            if caller is self._frame and caller.f_lineno in self._plan.tail_lines:
                return Tail(e)  # type: ignore[return-value]
        return self._start(e, "null")

    def to(self, e: dict[str, Any], tier: str) -> Stream[Any]:
        """Like `next(e)`, but skip the links before a tier. For `prepend` and `append` mods."""
        return self._start(e, wire.quote(str(tier)))

    def _start(self, e: object, tier: str) -> Stream[Any]:
        channel, context = self._channel, self._context
        pending: Pending[Any]
        if context.get("stream"):
            pending = Stream(channel)
        elif context["event"] == "engine.create":
            pending = Pending(channel, lambda text: read_table(channel, text))
        else:
            pending = Pending(channel)
        if self._settled:
            pending._reject(HooksError(f"{channel.name}: next() was called after the hook settled"))
        elif e is _MISSING:
            pending._reject(HooksTypeError(f"{channel.name}: next() takes the event: next(e)"))
        else:
            rewrite = (
                ""
                if e is self._e
                else encode_rewrite(channel, self._plan, self._event_text, self._e, e)
            )
            pending._id = channel.expect(pending)
            if self._calls:
                self._calls = tuple(call for call in self._calls if call._error or not call._done)
            self._calls += (pending,)
            channel.emit(f'["next",{self._run},{pending._id},{tier}{rewrite and ","}{rewrite}]')
        return pending  # type: ignore[return-value]  # `Stream` describes every kind of event.

    def finish(self, result: object) -> None:
        """Set the result of a generator hook, since an async generator cannot return one."""
        self._finish = result

    def is_(self, pattern: str, e: object = None) -> bool:
        """Say whether a pattern, such as "tool.*", selects this event."""
        return selects(pattern, self.event)

    @property
    def event(self) -> str:
        """The event's name."""
        return str(self._context["event"])

    @property
    def origin(self) -> Origin:
        return Origin(self._context["origin"])

    @property
    def signal(self) -> Signal:
        if self._signal is None:
            self._signal = Signal(self._channel.port)
        return self._signal

    @property
    def budget(self) -> Budget:
        """The time allowed and the time left, as of this read. Unmetered, it is 0 and infinity."""
        ms = self._context.get("budgetMs", 0)
        if not ms:
            return Budget(ms=0, remainingMs=math.inf)
        stamp_us, spent_us = self._clocks
        if all(call._done for call in self._calls):
            spent_us += max(0, self._channel.port.now_us() - stamp_us)
        return Budget(ms=ms, remainingMs=max(0, ms - spent_us / 1000))

    @property
    def trace(self) -> list[TraceEntry]:
        """What each lower link did in the latest `next` call, nearest first."""
        text = self._calls[-1]._trace.decode() if self._calls else ""
        return [TraceEntry(entry) for entry in decode_frozen(text or "[]")]

    @property
    def called(self) -> bool:
        """In a `.catch` handler: whether the failed hook's `next` reached a lower link."""
        return bool(self._context.get("called"))

    @property
    def error(self) -> Failure | None:
        """In a `.catch` handler: why the hook failed. None in an ordinary hook."""
        error = self._context.get("error")
        return Failure(error) if error else None

    def _answer(self, result: object) -> str:
        """Give the message that ends the run with a result."""
        latest = self._calls[-1] if self._calls else None
        if latest and result is latest._value and result is not None and self._plan.relays:
            return f'["relay",{self._run}]'
        below = latest._text if latest else None
        return answer(
            self._channel, self._run, self._plan, self._event_text, self._e, result, below
        )

    def _source_of(self, error: BaseException) -> int:
        """Give the id of the `next` call whose rejection this is, or 0."""
        error = unwrapped(error)
        rejected = (call for call in self._calls if call._error is error and not call._closed)
        return max((call._id for call in rejected), default=0)
