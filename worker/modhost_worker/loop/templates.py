"""What the environments of one tenant's program start from."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic_ns
from typing import NamedTuple

from modhost_abi.limits import Limits
from modhost_abi.values import NOTHING
from modhost_abi.wire import frames
from modhost_abi.wire.large import Sliced
from modhost_worker.loop.alarms import Alarm, Alarms
from modhost_worker.loop.chores import Chores
from modhost_worker.loop.memory import LARGE_BYTES, Accounts
from modhost_worker.loop.scheduler import TenantQueue
from modhost_worker.wasm.patches import Patcher
from modhost_worker.wasm.sandbox import Runtime, Sandbox
from modhost_worker.wasm.snapshots import Snapshot

_MOST_SHARED, _MOST_SHARED_OF_TENANT = 512, 64  # Each takes a descriptor.
# The file of a small snapshot is mostly the gaps between its pages, which saves mappings. Such
# files are made only while all files together are within this fraction of the worker's memory.
_SMALL_FILES_SHARE = 32
_DEMAND = 4  # Sandboxes, each needed within `idle_ms` of the one before.
_LEAST_SHARED_BYTES = 64 << 10
_LARGE_STAYS_SHARED = 6  # Times as long as a small one.


class WorkerParts(NamedTuple):
    """What all templates and environments of a worker use. Only the limits differ by tenant."""

    limits: Limits
    alarms: Alarms
    ledger: memoryview
    accounts: Accounts
    patcher: Patcher


class Template(Chores):
    def __init__(self, context: WorkerParts, runtime: Runtime, queue: TenantQueue) -> None:
        super().__init__(queue)
        self.context = context
        self.runtime = runtime
        self.account = context.accounts.join(queue)
        self.binary = bytearray()  # Until it has become code.
        self.program = bytearray()  # The field of LOAD.
        self.blank: Snapshot | None = None  # Before anything has run.
        # After LOAD, if that gave `load_reply` and had no other effect, and so always will.
        self.loaded: Snapshot | None = None
        self.load_reply = b""
        # Otherwise, after as much of LOAD as can be done ahead. The rest takes `rest_of_program`.
        self.ahead: Snapshot | None = None
        self.rest_of_program = NOTHING
        self.plans: list[bytes] | None = None  # The ways of running ahead that are left to try.
        # After a `session.start` that only registered, and its environment's last run by then.
        self.started: Snapshot | None = None
        self.started_run = 0
        self.busy = False  # One environment is making a snapshot, and the others wait for it.
        self._users = 1  # Its environments, and the supervisor until it drops the template.
        self._sandboxes = 0  # Apart from spares.
        self._takes = self._taken_ns = self._released_ns = 0
        self._alarm: Alarm | None = None
        self._bytes = self._mappings = self._shared = self._shared_bytes = 0

    def hold(self) -> None:
        self._users += 1

    def let_go(self) -> None:
        self._users -= 1
        if not self._users:
            self.add(self._close())

    def make_blank(self) -> Sliced[Snapshot]:
        yield from self.wait()
        if self.blank is None:
            with self.alone():
                code = yield from self.runtime.load(self.binary)
                try:
                    self.context.accounts.pin(self.account, code.mappings)
                except BaseException:
                    code.close()
                    raise
                self.blank, self.binary = Snapshot(self.context.patcher, code), bytearray()
        return self.blank

    def capture(self, snapshot: Snapshot, sandbox: Sandbox) -> Sliced[None]:
        yield from snapshot.capture(sandbox)
        if snapshot.pages_bytes > LARGE_BYTES and self._may_share(snapshot):
            yield from snapshot.share(sandbox)

    def take(self, snapshot: Snapshot, size: int) -> Sandbox:
        """See `Snapshot.sandbox`. It must come back through `release`."""
        spares = len(snapshot.spares)
        sandbox = snapshot.sandbox(size, self.context.limits)
        self._sandboxes += 1
        if spares:
            self.recount()
        return sandbox

    def fill(self, snapshot: Snapshot, sandbox: Sandbox) -> Sliced[None]:
        """Also share the snapshot, if it is large or in demand."""
        now = monotonic_ns()
        self._takes = self._takes + 1 if now - self._taken_ns < self._idle_ns else 1
        self._taken_ns = now
        wanted = self._takes >= _DEMAND or snapshot.pages_bytes > LARGE_BYTES
        if snapshot.shared is None and wanted and not self.busy and self._may_share(snapshot):
            with self.alone():
                yield from snapshot.fill(sandbox)
                yield from snapshot.share(sandbox)
        else:
            yield from snapshot.fill(sandbox)

    def release(self, snapshot: Snapshot, sandbox: Sandbox, *, reusable: bool) -> Sliced[None]:
        yield from snapshot.release(sandbox, reusable=reusable)
        self._sandboxes -= 1
        self._released_ns = monotonic_ns()
        if snapshot.shared is not None:
            self.recount()
            if self._alarm is None:
                self._review_later()

    def recount(self) -> None:
        size, mappings = len(self.binary) + len(self.program) + len(self.load_reply), 0
        shared = shared_bytes = 0
        if self.blank is not None:
            size, mappings = size + self.blank.code.bytes, self.blank.code.mappings
        for snapshot in self._snapshots():
            size += snapshot.bytes
            mappings += snapshot.mappings
            shared += snapshot.shared is not None
            shared_bytes += snapshot.file_bytes
        accounts = self.context.accounts
        accounts.adjust(self.account, size - self._bytes, mappings - self._mappings)
        self.account.shared += shared - self._shared
        accounts.total.shared += shared - self._shared
        self.context.ledger[frames.TEMPLATE_BYTES] += shared_bytes - self._shared_bytes
        self._bytes, self._mappings = size, mappings
        self._shared, self._shared_bytes = shared, shared_bytes

    @property
    def _idle_ns(self) -> int:
        return int(self.context.limits.idle_ms * 1e6)

    def _snapshots(self) -> list[Snapshot]:
        every = self.blank, self.loaded, self.ahead, self.started
        return [each for each in every if each is not None]

    def _may_share(self, snapshot: Snapshot) -> bool:
        size, context = snapshot.pages_bytes, self.context
        most_bytes = context.limits.worker_memory_bytes // _SMALL_FILES_SHARE
        return (
            size >= (1 if snapshot.code.state_is_memory else _LEAST_SHARED_BYTES)
            and self.account.shared < _MOST_SHARED_OF_TENANT
            and context.accounts.total.shared < _MOST_SHARED
            and (size > LARGE_BYTES or context.ledger[frames.TEMPLATE_BYTES] < most_bytes)
        )

    def wait(self) -> Sliced[None]:
        """Whoever is busy is in the same tenant's queue, and so gets its turns."""
        while self.busy:
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        self.busy = True
        try:
            yield
        finally:
            self.busy = False
            self.recount()

    def _review_later(self) -> None:
        self._alarm = self.context.alarms.at(monotonic_ns() + self._idle_ns // 4, self._review)

    def _review(self) -> None:
        self._alarm = None
        large = any(each.pages_bytes > LARGE_BYTES for each in self._snapshots())
        patience = self._idle_ns * (_LARGE_STAYS_SHARED if large else 1)
        if monotonic_ns() - self._released_ns < patience:
            self._review_later()
        else:
            self.add(self._unshare())

    def _unshare(self) -> Sliced[None]:
        """While a sandbox maps the shared pages they stay, and its release starts over."""
        yield from self.wait()
        with self.alone():
            for snapshot in self._snapshots():
                yield from snapshot.drop_spares() if self._sandboxes else snapshot.unshare()

    def _close(self) -> Sliced[None]:
        if self._alarm is not None:
            self.context.alarms.cancel(self._alarm)
        yield from self._unshare()
        if self.blank is not None:
            self.context.accounts.pin(self.account, -self.blank.code.mappings)
            self.blank.code.close()
        self.blank = self.loaded = self.ahead = self.started = None
        self.binary, self.program, self.load_reply = bytearray(), bytearray(), b""
        self.recount()
        self.context.accounts.leave(self.account)
