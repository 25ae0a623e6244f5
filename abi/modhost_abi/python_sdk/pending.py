"""Calls in flight, and the signal that gives them up."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from types import coroutine
from typing import Any, TypeVar
from weakref import ref

from modhost_abi.python_sdk.channel import Channel
from modhost_abi.python_sdk.errors import AbortError
from modhost_abi.python_sdk.frozen import Text, decode
from modhost_abi.python_sdk.port import Port, Wakeable

T = TypeVar("T")


class Signal:
    """Fires when a hook's answer is no longer wanted. Pass it to a call as `signal=`."""

    def __init__(self, port: Port) -> None:
        self.aborted = False
        self.reason: Any = None
        self._port = port
        self._listeners: set[Callable[[], None]] = set()

    async def wait(self) -> None:
        """Return once the signal has fired."""
        if not self.aborted:
            waiter = self._port.waiter()
            self._listeners.add(wake := waiter.set)
            try:
                await waiter.wait()
            finally:
                self._listeners.discard(wake)

    def _fire(self, reason: object) -> None:
        self.aborted, self.reason = True, reason
        while self._listeners:
            self._listeners.pop()()

    def _govern(self, pending: "Pending[Any]") -> None:
        self._listeners.add(pending.close)
        pending._on_settled = lambda: self._listeners.discard(pending.close)


class Pending(Coroutine[Any, Any, T]):
    """A call that has started. Await it for its result, or give it to `asyncio.gather`,
    `wait_for` or `create_task` like any coroutine. Cancelling that gives up the call."""

    __slots__ = (
        *("_channel", "_closed", "_done", "_driver", "_error", "_heeded", "_id", "_on_settled"),
        *("_read", "_text", "_trace", "_value", "_waiters", "__weakref__"),
    )

    def __init__(self, channel: Channel, read: Callable[[Text], Any] = decode) -> None:
        self._channel = channel
        self._read = read
        self._id = 0
        self._done = self._closed = False
        self._heeded = False  # Some code has asked for its outcome, so a rejection will be seen.
        self._text: Text = ""
        self._trace = b""
        self._value: Any = None
        self._error: BaseException | None = None
        self._waiters: tuple[Wakeable, ...] = ()
        self._on_settled: Callable[[], None] | None = None
        self._driver: Generator[Any, Any, T] | None = None

    def __await__(self) -> Generator[Any, Any, T]:
        self._heeded = True
        if not self._done:
            if self._channel.library_task() is None:
                yield self
            else:
                yield from self._changed()
        if self._error is not None:
            raise self._error
        if self._value is None:
            self._value = self._read(self._text)
        return self._value  # type: ignore[no-any-return]

    def _changed(self) -> Generator[Any, Any, None]:
        if self._channel.library_task() is None:
            yield self
            return
        waiter = self._channel.port.waiter()
        self._waiters += (waiter,)
        try:
            yield from waiter.wait().__await__()
        except BaseException:
            self._abandon(waiter)
            raise

    def _abandon(self, waiter: Wakeable) -> None:
        self._waiters = tuple(other for other in self._waiters if other is not waiter)
        if not self._waiters:
            self.close()

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, ()
        for waiter in waiters:
            waiter.set()

    def _settle(self, text: Text, trace: bytes, error: BaseException | None = None) -> None:
        self._done, self._error = True, error
        self._text, self._trace = text, trace
        self._wake()
        if self._on_settled:
            self._on_settled()

    def _reject(self, error: BaseException) -> None:
        self._settle("", b"", error)

    def close(self) -> None:
        """Give up the call. Awaiting it then raises `AbortError`."""
        if not self._done:
            self._closed = True
            self._channel.close(self._id)
            self._reject(AbortError(f"{self._channel.name}: the call was aborted"))

    # With `close` and `__await__`, these make it a coroutine in the eyes of asyncio and trio.

    def send(self, value: Any) -> Any:
        if self._driver is None:
            self._driver = self.__await__()
        return self._driver.send(value)

    def throw(self, error: Any, *_: Any) -> Any:
        if self._driver is None:
            self.close()
            raise error
        return self._driver.throw(error)


class Stream(Pending[T]):
    """A call that gives chunks, then a result: `async for chunk in stream`, and then
    `await stream.result`. Leaving the loop early gives up the call. Awaiting the stream itself
    skips to the result."""

    __slots__ = ("_asked", "_chunk", "_iterator")

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._chunk: str | None = None
        self._asked = True  # The first chunk comes unasked.

    @property
    def result(self) -> Pending[T]:
        """Settles once the chunks have been read; rejects if the stream was closed early."""
        return _Result(self)

    def __aiter__(self) -> AsyncIterator[Any]:
        # A loop that is left early only drops its iterator. Trio would warn of a generator.
        chunks = _Chunks(self)
        self._iterator = ref(chunks, self._leave)
        return chunks

    def _leave(self, _: object) -> None:
        if not self._done:  # Not at once: the host keeps the stream of a hook that is failing.
            self._channel.port.call_soon(self.close)

    async def __anext__(self) -> Any:
        if (chunk := await self._take()) is None:
            raise StopAsyncIteration
        return decode(chunk)

    async def aclose(self) -> None:
        self.close()

    def __await__(self) -> Generator[Any, Any, T]:
        while (yield from self._take()) is not None:
            pass
        return (yield from super().__await__())

    def _offer(self, chunk: str) -> None:
        self._chunk, self._asked = chunk, False
        self._wake()

    @coroutine
    def _take(self) -> Generator[Any, Any, str | None]:
        self._heeded = True
        while self._chunk is None and not self._done:
            if self._asked:
                yield from self._changed()
            else:
                self._asked = True
                self._channel.emit(f'["pull",{self._id}]')
        chunk, self._chunk = self._chunk, None
        if chunk is None and self._error is not None:
            raise self._error
        return chunk


class _Chunks(AsyncIterator[Any]):
    def __init__(self, stream: Stream[Any]) -> None:
        self._stream = stream

    def __anext__(self) -> Awaitable[Any]:
        return self._stream.__anext__()


class _Result(Pending[T]):
    def __init__(self, stream: Stream[T]) -> None:
        super().__init__(stream._channel)
        self._stream = stream

    def __await__(self) -> Generator[Any, Any, T]:
        while not self._stream._done:
            yield from self._stream._changed()
        return (yield from Pending.__await__(self._stream))

    def close(self) -> None:
        self._stream.close()
