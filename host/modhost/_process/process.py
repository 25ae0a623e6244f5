"""One life of a worker process: its socket, its ledger, and who waits for its frames."""

import os
import select
import signal
import socket
from array import array
from collections import Counter
from collections.abc import Callable, Sized
from contextlib import suppress
from itertools import count
from time import monotonic_ns
from typing import Any, Protocol

import anyio

from modhost._base.errors import StartError
from modhost._base.log import log
from modhost._base.slices import in_slices
from modhost._process.child import reap
from modhost._process.hook_tables import HookTables
from modhost._process.intake import LIGHT_BYTES, Intake, Recipient
from modhost._process.launcher import WorkerChild
from modhost._process.templates import Templates
from modhost_abi.chain.dispatch import Dispatch
from modhost_abi.limits import Limits
from modhost_abi.wire import frames, stream
from modhost_abi.wire.ledger import SLOT_WORDS, ledger_bytes

_READ_BYTES = 256 << 10
_TRACE_BYTES = 64 << 20  # Room in a frame for a trace, beside its value.
_RESTING_SLOTS = 8192
_HELD_FRAMES = 8  # Of the largest size, for one tenant. A sound worker stops at about four.
_WRITES_AT_ONCE = 8
_EMPTY_SLOT = array("q", [0] * SLOT_WORDS)
_OF_A_LINK = {frames.Passed, frames.Leave, frames.Descend, *frames.Joint.__subclasses__()}


class Suspect(Recipient, Protocol):
    """Stands here for one environment in the worker."""

    def blame(self, what: str) -> None:
        """Take the blame for the worker's end."""


class WaitingLink(Recipient, Protocol):
    """The link that waits here while a dispatch passes through a segment in the worker."""

    @property
    def dispatch(self) -> Dispatch: ...


class Process:
    def __init__(self, started: WorkerChild, limits: Limits) -> None:
        self._child, self._socket, self._mapping = started
        self.pid = self._child.pid
        self.ledger = memoryview(self._mapping).cast("q")
        self.lockdown: dict[str, str] = {}
        self.alive = True
        self.closed = False  # It has been reaped, and blame has been decided.
        self.hung = False
        self.heard = False  # It has made progress since the watchdog last looked.
        self.environments: dict[int, Suspect] = {}
        self.templates = Templates(limits, self.send, self._catch_up)
        self.hook_tables = HookTables(
            self.send, limits.tenant_state_bytes, self.templates.drop_unused
        )
        self.links: dict[int, WaitingLink] = {}
        self.yielded_at = 0  # When a caller that polls last let the loop run.
        self.on_work: Callable[[], None] | None = None  # Wakes the watchdog, while it sleeps.
        self._invoked: Counter[Suspect] = Counter()  # Unfinished scans, loads and invocations.
        self._most_environments = limits.worker_environments
        self._last_slot = 0
        self._freed_slots = array("I")  # Kept as objects, they would pin their sessions' memory.
        largest = limits.message_bytes + _TRACE_BYTES
        self._inbox = stream.Inbox(frames.FromWorker, largest)
        self._intake = Intake(self._find, self._deliver, _HELD_FRAMES * largest)
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._outbox = stream.Outbox()
        self._taken_bytes = 0  # From the outbox.
        self._unsent: bytes | memoryview = b""  # What the socket has had no room for.
        self._blocked = anyio.Event()
        self._batching = False
        self._spoke_last = False  # The last frame was ours, so an answer may be on its way.
        self._own_pings = count(-1, -1)
        self._pings: dict[int, anyio.Event] = {}
        self._greeting: frames.Ready | frames.CannotStart | None = None

    @property
    def awaited(self) -> bool:
        """Whether anything would notice if the worker stood still."""
        return bool(self.links or self._invoked or self._pings or self._unsent)

    def is_alive(self) -> bool:
        """Unlike `alive`, this does not wait for the event loop to notice a death."""
        return self.alive and not any(events & select.POLLHUP for _, events in self._poller.poll(0))

    @property
    def is_full(self) -> bool:
        return len(self.environments) >= self._most_environments

    def has_read(self, offset: int) -> bool:
        """Whether the worker got as far as `offset` in the frames sent to it."""
        return self.ledger[frames.RECEIVED] >= offset

    def attach(self, number: int, environment: Suspect) -> int:
        """Route an environment's frames to it, and return its slot in the ledger."""
        # Slots are reused late, since a hook that left by a tail call still adds to its old one.
        if len(self._freed_slots) < _RESTING_SLOTS and self._last_slot < self._most_environments:
            slot = self._last_slot = self._last_slot + 1
        else:
            slot = self._freed_slots.pop(0)
        frames.account(self.ledger, slot)[:] = _EMPTY_SLOT
        self.environments[number] = environment
        return slot

    def detach(self, number: int, slot: int) -> None:
        del self.environments[number]
        self._freed_slots.append(slot)

    def begin_invocation(self, environment: Suspect) -> None:
        self._invoked[environment] += 1
        self.wake_watchdog()

    def end_invocation(self, environment: Suspect) -> None:
        if left := self._invoked.pop(environment) - 1:
            self._invoked[environment] = left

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
            raise StartError(_describe_early_end(await self.reap()))

    async def serve(self) -> None:
        """Carry frames until the worker dies or is killed."""
        async with anyio.create_task_group() as group:
            group.start_soon(self._write_backlog)
            group.start_soon(self._serve_intake)
            while self.alive:
                await anyio.wait_readable(self._socket)
                self._read()
            group.cancel_scope.cancel()

    def send(self, frame: frames.Frame, tenant: str | None = None) -> None:
        """Each tenant's frames keep their order, but may pass another's."""
        if self.alive:
            self._spoke_last = True
            self._outbox.put(stream.encode(frame), tenant)
            if not self._batching:
                self._flush()

    def send_later(self, frame: frames.Frame, tenant: str) -> None:
        """For a frame that nothing waits for: it may go with the next, which saves a wake-up."""
        if not self._outbox.is_small:
            self.send(frame, tenant)
        elif self.alive:
            self._outbox.put(stream.encode(frame), tenant)

    @property
    def queued_bytes(self) -> int:
        """The frames sent so far end here, or later if some have no place in the stream yet."""
        return self._taken_bytes + (not self._outbox.is_empty)

    def unsent_for(self, tenant: str) -> int:
        return self._outbox.bytes_for(tenant) if self.alive else 0

    def poll_briefly(self, news: Sized, nanoseconds: int) -> bool:
        """Read frames in the caller's task for a moment, sparing it two trips round the loop.
        Says whether `news` has been filled."""
        end = monotonic_ns() + nanoseconds
        while self.alive and self._spoke_last and monotonic_ns() < end:
            if self._unsent:
                self._write_unsent()
            if not self._poller.poll(0):
                os.sched_yield()
                continue
            self._read()
            if news:
                return True
        return False

    def drained(self, tenant: str | None, id: int) -> anyio.Event:
        """Set once the worker has run all that this tenant has sent it so far."""
        answered = anyio.Event()
        if self.alive:
            self._pings[id] = answered
            self.send(frames.Ping(id, tenant), tenant)
            self.wake_watchdog()
        else:
            answered.set()
        return answered

    async def _catch_up(self) -> None:
        await self.drained(None, next(self._own_pings)).wait()

    def kill(self) -> None:
        self.alive = False
        self._child.kill()
        with suppress(OSError):  # Wakes the reader, even while the worker is slow to die.
            self._socket.shutdown(socket.SHUT_RDWR)

    async def reap(self) -> int:
        self.alive = False
        return await reap(self._child)

    def close(self) -> None:
        """Fail whatever still waits for the reaped worker, and free its descriptors."""
        if self.closed:
            return
        self.closed = True
        used = bytearray(self._mapping[: ledger_bytes(self._last_slot)])
        shared, self.ledger = self.ledger, memoryview(used).cast("q")
        for recipient in [*self._invoked, *self.links.values()]:
            self._lose(recipient)
        for answered in self._pings.values():
            answered.set()
        self._unsent, self._outbox = b"", stream.Outbox()
        self._intake.held.clear()
        self._socket.close()
        shared.release()
        self._mapping.close()

    async def lose_environments(self) -> None:
        """Tell the rest of the closed worker's environments. There may be very many."""
        await in_slices(list(self.environments.values()), self._lose)

    def _lose(self, recipient: Recipient) -> None:
        try:
            recipient.lose()
        except Exception:  # The others, and the respawn, must not depend on this one.
            log.exception("loss of the worker not handled", pid=self.pid)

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
        self._spoke_last = False
        try:
            received, intake = self._inbox.feed(self._buffer[:size]), self._intake
            self._batching = len(received) > 1  # Their answers then share a write.
            heavy = intake.held or self._inbox.largest > LIGHT_BYTES
            for frame in received:
                (intake.take if heavy else self._deliver)(frame)
        except Exception:
            self._distrust()
        finally:
            self._batching = False
        if not self._outbox.is_empty:
            self._flush()

    async def _serve_intake(self) -> None:
        try:
            await self._intake.serve()
        except Exception:
            self._distrust()

    def _distrust(self) -> None:
        """A worker that sends nonsense may have been broken into."""
        log.exception("worker sent a bad frame", pid=self.pid)
        self.kill()

    def _find(self, frame: Any) -> Recipient | None:
        if type(frame) in _OF_A_LINK:
            return self.links.get(frame.link)
        is_addressed = isinstance(frame, frames.Addressed)
        return self.environments.get(frame.environment) if is_addressed else None

    def _deliver(self, frame: Any) -> None:
        if (recipient := self._find(frame)) is not None:
            if self.alive:
                recipient.accept(frame)
        elif isinstance(frame, frames.Credit):
            self.send(frame)
        elif isinstance(frame, frames.Ping):
            if answered := self._pings.pop(frame.id, None):
                answered.set()
        elif isinstance(frame, frames.Ready | frames.CannotStart):
            self._greeting = self._greeting or frame
        # Any other frame has crossed with an abort.

    def _flush(self) -> None:
        """Write until the socket is full, or for as long as the loop may be held."""
        if not self._unsent:
            self._write_unsent()
        if self._unsent and not self._blocked.is_set():
            self._blocked.set()
            self.wake_watchdog()

    def _write_unsent(self) -> None:
        """Afterwards `_unsent` is empty only if the outbox is too."""
        data, outbox = self._unsent, self._outbox
        for _ in range(_WRITES_AT_ONCE):
            if not data:
                self._taken_bytes += len(data := outbox.take())
            try:
                sent = self._socket.send(data)
            except BlockingIOError:
                break
            except ConnectionError:
                sent = len(data)  # The reader is about to find out.
            self.heard = self.heard or bool(self._unsent)
            data = memoryview(data)[sent:] if sent < len(data) else b""
            if data or outbox.is_empty:
                break
        if not (data or outbox.is_empty):
            self._taken_bytes += len(data := outbox.take())
        self._unsent = data

    async def _write_backlog(self) -> None:
        while True:
            await self._blocked.wait()
            while self._unsent:
                await anyio.wait_writable(self._socket)
                if self._unsent:  # A caller that polls writes too.
                    self._write_unsent()
            self._blocked = anyio.Event()


def _describe_early_end(status: int) -> str:
    if status >= 0:
        return f"The worker ended with status {status} as it started; see its stderr"
    if status == -signal.SIGKILL:
        hint = "if memory ran out, run `modhost prepare` beforehand where there is more"
    else:
        hint = "if the installed wasmtime is incompatible, upgrade modhost, or install wasmtime 51"
    return (
        f"The worker ended with status {status} ({signal.strsignal(-status)}) as it started; {hint}"
    )
