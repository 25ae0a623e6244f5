"""One life of a worker process: its socket, its ledger, and who waits for its frames."""

import mmap
import os
import select
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic_ns
from typing import Any, Protocol

import anyio

from modhost._base.errors import StartError
from modhost._base.log import log
from modhost._process.child import reap, start_child
from modhost._process.ledger import open_ledger
from modhost_abi.chain.dispatch import Dispatch
from modhost_abi.limits import Limits
from modhost_abi.wire import frames

_READ_BYTES = 256 << 10
_TRACE_BYTES = 64 << 20  # Room in a frame for a trace, beside its value.
_OF_A_PASSAGE = (frames.Leave, frames.Descend, frames.Joint)


class Recipient(Protocol):
    def accept(self, frame: Any) -> None: ...

    def lose(self) -> None:
        """The worker is gone."""


class Suspect(Recipient, Protocol):
    """The copy that stands here for one environment in the worker."""

    def convict(self, what: str) -> None:
        """Take the blame for the worker's end."""


class PassageLink(Recipient, Protocol):
    """The link that waits here for one passage in the worker."""

    @property
    def dispatch(self) -> Dispatch: ...


class Process:
    def __init__(self, limits: Limits) -> None:
        size = frames.ledger_bytes(limits.worker_environments)
        shared = open_ledger(size)
        try:
            self._mapping = mmap.mmap(shared, size)
            self._child, self._socket = start_child("main", limits, shared)
        finally:
            os.close(shared)
        self.pid = self._child.pid
        self.ledger = memoryview(self._mapping).cast("q")
        self.lockdown: dict[str, str] = {}
        self.alive = True
        self.heard = False  # It has made progress since the watchdog last looked.
        self.environments: dict[int, Suspect] = {}
        self.passages: dict[int, PassageLink] = {}
        self.invocations = 0  # Scans, loads and invocations that it has not finished.
        self.queued_bytes = self.written_bytes = 0  # Of all the frames sent so far.
        self.on_work: Callable[[], None] | None = None  # Wakes the watchdog, while it sleeps.
        # The longest free first: a hook that left by a tail call still adds to its old slot.
        self.free_slots = deque(range(1, limits.worker_environments + 1))
        self._codec = frames.Codec(frames.FromWorker, limits.message_bytes + _TRACE_BYTES)
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._outbox: list[bytes] = []
        self._unsent: deque[memoryview] = deque()  # What the socket has had no room for.
        self._blocked = anyio.Event()
        self._reading = False
        self._spoke_last = False  # So it is the worker's turn, not that of a task here.
        self._pings: dict[int, anyio.Event] = {}
        self._greeting: frames.Ready | frames.CannotStart | None = None

    @property
    def awaited(self) -> bool:
        """Whether anything would notice if the worker stood still."""
        return bool(self.passages or self.invocations or self._pings or self._unsent)

    def is_alive(self) -> bool:
        """Unlike `alive`, this does not wait for the event loop to notice a death."""
        return self.alive and not any(events & select.POLLHUP for _, events in self._poller.poll(0))

    def wake_watchdog(self) -> None:
        if self.on_work is not None:
            self.on_work()

    async def start(self) -> None:
        """Wait for the worker's first frame, which takes a while if it has runtimes to build."""
        while self.alive and self._greeting is None:
            await anyio.wait_readable(self._socket)
            self._read()
        if isinstance(self._greeting, frames.Ready):
            self.lockdown = self._greeting.lockdown
        elif self._greeting is not None:
            raise StartError(f"The worker cannot start: {self._greeting.reason}")
        else:
            code = await self.reap()
            raise StartError(f"The worker ended with status {code} as it started; see its stderr")

    async def serve(self) -> None:
        """Carry frames until the worker dies or is killed."""
        async with anyio.create_task_group() as group:
            group.start_soon(self._write_backlog)
            while self.alive:
                await anyio.wait_readable(self._socket)
                self._read()
            group.cancel_scope.cancel()

    def send(self, frame: frames.Frame) -> None:
        if self.alive:
            self._spoke_last = True
            self._outbox.append(data := self._codec.encode(frame))
            self.queued_bytes += len(data)
            if not self._reading:
                self._flush()

    def linger(self, done: Callable[[], object], nanoseconds: int) -> bool:
        """Read frames in the caller's task for a moment, sparing it two trips round the loop."""
        end = monotonic_ns() + nanoseconds
        while self.alive and self._spoke_last and monotonic_ns() < end:
            if self._unsent:
                self._write_unsent()
            if not self._poller.poll(0):
                os.sched_yield()
                continue
            self._read()
            if done():
                return True
        return False

    async def drained(self, tenant: str, id: int) -> None:
        """Return once the worker has run all that this tenant has sent it so far."""
        if self.alive:
            self._pings[id] = answered = anyio.Event()
            self.send(frames.Ping(id, tenant))
            self.wake_watchdog()
            await answered.wait()

    def kill(self) -> None:
        self.alive = False
        self._child.kill()
        with suppress(OSError):  # Wakes the reader, even while the worker is slow to die.
            self._socket.shutdown(socket.SHUT_RDWR)

    async def reap(self) -> int:
        self.alive = False
        return await reap(self._child)

    def close(self) -> None:
        """Fail whatever still waits for the reaped worker, and free the rest."""
        for recipient in [*self.environments.values(), *self.passages.values()]:
            try:
                recipient.lose()
            except Exception:  # The others, and the respawn, must not depend on this one.
                log.exception("loss of the worker not handled", pid=self.pid)
        for answered in self._pings.values():
            answered.set()
        self._unsent.clear()
        self._socket.close()
        self.ledger.release()
        self._mapping.close()

    def _read(self) -> None:
        try:
            size = self._socket.recv_into(self._buffer)
        except BlockingIOError:
            return
        except ConnectionError:
            size = 0
        if not (size and self.alive):
            self.alive = False
            return
        if not self._unsent:  # A worker that talks and never listens would fill our memory.
            self.heard = True
        self._reading, self._spoke_last = True, False
        try:
            for frame in self._codec.feed(self._buffer[:size]):
                self._route(frame)
        except Exception:
            # A worker that sends nonsense may have been broken into.
            log.exception("worker sent a bad frame", pid=self.pid)
            self.kill()
        finally:
            self._reading = False
        if self._outbox:
            self._flush()

    def _route(self, frame: Any) -> None:
        recipient: Recipient | None = None
        if isinstance(frame, frames.Addressed):
            recipient = self.environments.get(frame.environment)
        elif isinstance(frame, _OF_A_PASSAGE):
            recipient = self.passages.get(frame.link)
        elif isinstance(frame, frames.Credit):
            self.send(frame)
        elif isinstance(frame, frames.Ping):
            if answered := self._pings.pop(frame.id, None):
                answered.set()
        else:
            self._greeting = self._greeting or frame
        if recipient is not None:  # Otherwise the frame crossed with an abort.
            recipient.accept(frame)

    def _flush(self) -> None:
        data = b"".join(self._outbox)
        self._outbox.clear()
        sent = 0 if self._unsent else self._write(data)
        if sent < len(data):
            self._unsent.append(memoryview(data)[sent:])
            self._blocked.set()
            self.wake_watchdog()

    def _write(self, data: bytes | memoryview) -> int:
        try:
            sent = self._socket.send(data)
        except BlockingIOError:
            return 0
        except ConnectionError:
            sent = len(data)  # The reader is about to find out.
        self.written_bytes += sent
        return sent

    def _write_unsent(self) -> None:
        data = self._unsent.popleft()
        sent = self._write(data)
        self.heard = self.heard or sent > 0
        if rest := data[sent:]:
            self._unsent.appendleft(rest)

    async def _write_backlog(self) -> None:
        while True:
            await self._blocked.wait()
            while self._unsent:
                await anyio.wait_writable(self._socket)
                if self._unsent:  # A caller that lingers writes too.
                    self._write_unsent()
            self._blocked = anyio.Event()
