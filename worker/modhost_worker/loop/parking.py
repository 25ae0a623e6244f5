"""Gives an environment a sandbox when it needs one, and takes it away while it is idle."""

from contextlib import closing
from time import monotonic_ns
from typing import Protocol

from modhost_abi.chain.meter import CPU, Account
from modhost_abi.wire import frames
from modhost_abi.wire.kinds import LOAD, SCAN
from modhost_abi.wire.large import Sliced
from modhost_abi.wire.records import FailureCause
from modhost_worker.loop.alarms import Alarm
from modhost_worker.loop.chores import Chores
from modhost_worker.loop.loading import LoadWatcher, StartWatcher, load_again, run_ahead
from modhost_worker.loop.memory import LARGE_BYTES
from modhost_worker.loop.templates import Template
from modhost_worker.wasm.patches import size_of
from modhost_worker.wasm.sandbox import Patch, Sandbox, Steps, Trapped, as_trap
from modhost_worker.wasm.snapshots import Snapshot

_OWN_BYTES = 4096  # The worker's objects for one environment.
_SMALL_BYTES = 48 << 10  # Evicting a parked guest of this size would not help.
_MOST_WAITING = 16  # Closed environments that let their tenant's steps go first.
_FIRST_PATIENCE = 192  # The longest patience is this many times the first.


class GuestOwner(Protocol):
    """The environment that a `GuestState` serves."""

    number: int
    account: Account
    last_run_id: int
    sandbox: Steps | None  # None unless it can take a step now.
    busy: bool  # It has a step in hand or in its queue. Hooks that wait do not count.

    @property
    def held_bytes(self) -> int: ...

    def die(self, cause: FailureCause, message: str) -> None: ...

    def go_on(self) -> None:
        """Its guest no longer `awaits_room`."""


class GuestState(Chores):
    """Where one environment's guest is: only in its template, in a sandbox, or parked in a patch.

    A guest is parked once it has been idle for its *patience*. That starts short, since most
    sessions go quiet after one call, and grows for a guest that is used again.
    """

    __slots__ = (
        *("_alarm", "_changes", "_loading", "_measured_cpu", "_opened_ns", "_origin", "_owner"),
        *("_parked_ns", "_patience_ns", "_pinned", "reusable", "_sandbox", "_saved", "_seen_cpu"),
        *("_size", "_mappings", "_start", "_template", "bytes"),
    )

    def __init__(self, owner: GuestOwner, template: Template, opened_ns: int) -> None:
        super().__init__(template.account.queue, owner.number)
        template.hold()
        template.context.accounts.environments += 1
        self.bytes = 0
        self._owner: GuestOwner | None = owner  # None once it has died.
        self._template = template
        self._loading = False  # LOAD is yet to come.
        self._start: object = None  # The frame that said how to treat its `session.start`.
        self._opened_ns = opened_ns
        self._origin: Snapshot | None = None
        self._sandbox: Sandbox | None = None
        self.reusable = True  # Its sandbox may be reset for another environment.
        self._mappings = self._pinned = 0
        self._changes: Patch = ()  # These two are the guest while it is parked.
        self._saved: object = None
        self._size = 0  # Of its memory, when it was last parked, woken or reviewed.
        self._parked_ns = self._patience_ns = 0
        self._seen_cpu = self._measured_cpu = 0  # Its CPU account moves with every step.
        self._alarm: Alarm | None = None
        self._account_for(0)

    def wake(self, kind: int) -> None:
        """Do a slice of what it takes for the owner to have its sandbox, for a step of this kind.
        If its first step is neither SCAN nor LOAD, the environment is a clone."""
        if self.job is None:
            self.job = self._guarded(self._unless_closed(self._wake(kind)))
        self.advance()
        if self.job is not None:
            self.line_up()  # Others may be waiting for it, whatever becomes of the owner.

    @property
    def awaits_room(self) -> bool:
        return self in self._template.account.waiting

    def line_up(self) -> None:
        """Only the first to wait for room looks for it, or a burst would crowd out the steps that
        are to make some."""
        if self._owner is None or not self.awaits_room or self._is_first():
            super().line_up()

    def close(self) -> None:
        if (owner := self._owner) is not None:
            self._account_for(0, own_bytes=0)
            owner.sandbox = self._owner = None
            can_wait = self.job is None and len(self._queue.slow) < _MOST_WAITING
            self.add(self._close(), can_wait=can_wait)

    def add(self, job: Sliced[None], *, can_wait: bool = False) -> None:
        super().add(self._guarded(job), can_wait=can_wait)

    def work(self) -> None:
        began = monotonic_ns()
        super().work()
        if self._owner is not None:
            self._owner.account[CPU] += self._queue.stopwatch.cpu_since(began)

    def _guarded(self, job: Sliced[None]) -> Sliced[None]:
        try:
            yield from job
        except Exception as error:  # Whatever it was, it happened to this guest alone.
            self.reusable = False
            if self._owner is not None:
                self._owner.die("crash", str(as_trap(error)))
                self.close()

    # Waking

    def _unless_closed(self, job: Sliced[None]) -> Sliced[None]:
        with closing(job):
            for _ in job:
                yield
                if self._owner is None:
                    self.reusable = False
                    return

    def _wake(self, kind: int) -> Sliced[None]:
        template = self._template
        if is_new := self._origin is None:
            self._loading = kind in (SCAN, LOAD)
            self._origin = yield from self._choose_origin(kind)
        # Nothing may pause between this check and the taking, or many would get the same room.
        yield from self._room()
        while template.busy:
            yield
            yield from self._room()
        origin = self._origin
        assert origin is not None
        sandbox = self._take(origin)
        yield from template.fill(origin, sandbox)
        yield from template.context.patcher.apply(self._changes, sandbox.regions.memory.bytes)
        sandbox.restore(self._saved, self._opened_ns)
        if is_new and not self._loading and origin is template.blank:
            yield from load_again(sandbox, template, self._opened_ns)
        self._changes, self._saved, self._size = (), None, sandbox.regions.memory.size
        self._offer()
        if origin.code.parkable:
            longest = self._longest_patience_ns
            parked = monotonic_ns() - self._parked_ns
            again = self._parked_ns and parked < 2 * longest  # That is `idle_ms`.
            self._patience_ns = max(longest // _FIRST_PATIENCE, 2 * parked if again else 0)
            self._review_later()

    def _room(self) -> Sliced[None]:
        account, make_room = self._template.account, self._template.context.accounts.make_room
        if not account.waiting and (yield from make_room(account)):
            return
        account.waiting[self], self._slow = None, True
        try:
            while not (self._is_first() and (yield from make_room(account))):
                yield
        finally:
            del account.waiting[self]
            self._slow = False
            if account.waiting:
                next(iter(account.waiting)).line_up()
            if self._owner is not None:
                self._owner.go_on()

    def _is_first(self) -> bool:
        return next(iter(self._template.account.waiting)) is self

    def _choose_origin(self, kind: int) -> Sliced[Snapshot]:
        template = self._template
        blank = yield from template.make_blank()
        if kind == SCAN:
            return blank
        if kind != LOAD:
            if not template.load_reply:
                raise Trapped("it was never loaded")
            if isinstance(self._start, frames.SkipStart):
                if template.started is None:
                    raise Trapped("it was never started")
                return template.started
            return template.loaded or blank
        if template.plans:
            with template.alone():
                while template.plans:
                    yield from self._run_ahead(blank, template.plans.pop())
        return template.ahead or blank

    def _run_ahead(self, blank: Snapshot, plan: bytes) -> Sliced[None]:
        template, self._origin = self._template, blank
        yield from self._room()
        sandbox = self._take(blank)
        if rest := (yield from run_ahead(sandbox, template, plan)):
            snapshot = Snapshot(template.context.patcher, blank.code)
            yield from template.capture(snapshot, sandbox)
            template.ahead, template.rest_of_program, template.plans = snapshot, rest, []
        yield from self._release()

    def _take(self, origin: Snapshot) -> Sandbox:
        template, context = self._template, self._template.context
        self._sandbox = sandbox = template.take(origin, self._size)
        template.account.awake[self] = context.accounts.total.awake[self] = None
        context.ledger[frames.AWAKE] += 1
        context.ledger[frames.WAKINGS] += bool(self._parked_ns)
        self._count_mappings(sandbox.regions.mappings)
        return sandbox

    def _offer(self) -> None:
        owner, sandbox, template = self._owner, self._sandbox, self._template
        if owner is None or sandbox is None:
            return
        owner.sandbox = sandbox
        if self._loading:
            is_ahead = self._origin is template.ahead
            owner.sandbox = LoadWatcher(sandbox, template, is_ahead, self._after_load)
        elif isinstance(self._start, frames.WatchStart) and self._origin is template.loaded:
            owner.sandbox = StartWatcher(sandbox)
        self._start = None
        self._count_mappings(sandbox.regions.mappings)
        self._account_for(self._awake_bytes())

    def _after_load(self, reply: bytes) -> None:
        template, owner, sandbox = self._template, self._owner, self._sandbox
        assert owner is not None and sandbox is not None and self._origin is not None
        code, self._loading, owner.sandbox = self._origin.code, False, sandbox
        if not code.parkable:
            template.context.accounts.pin(template.account, self._mappings)
            self._pinned = self._mappings
        elif (
            reply and self._origin is template.blank and not (template.load_reply or template.busy)
        ):
            template.load_reply = reply
            if code.state_is_memory:
                template.loaded = self._origin = Snapshot(template.context.patcher, code)
                template.busy, owner.sandbox = True, None
                self.add(self._be_captured(self._origin, sandbox))
        size = sandbox.regions.memory.size - code.image.size if code.state_is_memory else 0
        cloneable = bool(reply and template.load_reply)
        self._queue.send(frames.Loaded(owner.number, cloneable, size))

    def _be_captured(self, snapshot: Snapshot, sandbox: Sandbox) -> Sliced[None]:
        template = self._template
        with template.alone():
            try:
                yield from template.capture(snapshot, sandbox)
            except Exception:
                template.loaded, template.load_reply = None, b""
                raise
        self._offer()

    # Starting

    def accept(self, frame: frames.WatchStart | frames.KeepStart | frames.SkipStart) -> None:
        if (owner := self._owner) is None:
            return
        if isinstance(frame, frames.KeepStart):
            self._start = None
            if isinstance(watcher := owner.sandbox, StartWatcher):
                owner.sandbox = self._sandbox
                if frame.wanted and not owner.busy and watcher.is_repeatable and self._keep(owner):
                    self._queue.send(frame)
        elif self._origin is None:
            self._start = frame
            if isinstance(frame, frames.SkipStart):
                owner.last_run_id = self._template.started_run

    def _keep(self, owner: GuestOwner) -> bool:
        """Says whether the template has the state after the start, or is about to."""
        template, origin, sandbox = self._template, self._origin, self._sandbox
        assert origin is not None and sandbox is not None
        if template.started is None:
            # A large one would be held twice, and a start is the least of its costs.
            size = origin.pages_bytes + sandbox.regions.memory.size - origin.size
            if template.busy or self.job is not None or size > LARGE_BYTES:
                return False
            template.busy, template.started_run, owner.sandbox = True, owner.last_run_id, None
            self.add(self._be_kept(origin))
        return True

    def _be_kept(self, origin: Snapshot) -> Sliced[None]:
        template = self._template
        with template.alone():
            yield from self._park()
            template.started = origin.changed_by(self._changes, self._size)

    # Parking

    @property
    def _longest_patience_ns(self) -> int:
        """A guest is seen to be idle only at the end of a whole period without a step."""
        return int(self._template.context.limits.idle_ms * 1e6) // 2

    def _review_later(self) -> None:
        if self._owner is not None:
            self._seen_cpu = self._owner.account[CPU]
            self._patience_ns = min(self._patience_ns, self._longest_patience_ns)
            due = monotonic_ns() + self._patience_ns
            self._alarm = self._template.context.alarms.at(due, self._review)

    def _review(self) -> None:
        self._alarm = None
        if (owner := self._owner) is None or (sandbox := self._sandbox) is None:
            return
        if sandbox.regions.memory.size > self._size + LARGE_BYTES:
            # Some systems count no page faults, and so would never ask for this.
            self._size = sandbox.regions.memory.size
            self._template.context.accounts.audit(self._template.account)
        if self.job is None and not owner.busy and owner.account[CPU] == self._seen_cpu:
            self.add(self._park_if_due())
        else:
            self._patience_ns *= 2
            self._review_later()

    def _park_if_due(self) -> Sliced[None]:
        if self._owner is None:
            return
        if self.bytes > LARGE_BYTES and self._patience_ns < self._longest_patience_ns:
            self._patience_ns = self._longest_patience_ns
            self._review_later()
        elif not self._owner.busy and self._owner.account[CPU] == self._seen_cpu:
            yield from self._park()
        else:
            self._review_later()

    @property
    def is_busy(self) -> bool:
        return self._owner is None or self.job is not None or self._owner.busy

    @property
    def can_park(self) -> bool:
        """Asking clears the mark of use, so that an idle guest says yes the second time."""
        owner, origin = self._owner, self._origin
        if owner is None or self.is_busy:
            return False
        used, self._seen_cpu = owner.account[CPU] != self._seen_cpu, owner.account[CPU]
        return not used and self.bytes <= LARGE_BYTES and bool(origin and origin.code.parkable)

    def park(self) -> Sliced[None]:
        """For another environment that needs the room, and whose tenant pays."""
        self.job = job = self._guarded(self._park())
        while self.job is job:
            self.advance()
            if self.job is job:
                yield

    def _park(self) -> Sliced[None]:
        owner, sandbox, origin = self._owner, self._sandbox, self._origin
        assert sandbox is not None and origin is not None
        if owner is not None:
            owner.sandbox = None
        self._saved, self._size = sandbox.save(), sandbox.regions.memory.size
        self._changes = yield from origin.park(sandbox)
        self._parked_ns = monotonic_ns()
        self._account_for(size_of(self._changes) + (owner.held_bytes if owner else 0))
        yield from self._release()

    def _release(self) -> Sliced[None]:
        sandbox, template, self._sandbox = self._sandbox, self._template, None
        if sandbox is None or self._origin is None:
            return
        context = template.context
        if self._alarm is not None:
            context.alarms.cancel(self._alarm)
            self._alarm = None
        del template.account.awake[self], context.accounts.total.awake[self]
        context.ledger[frames.AWAKE] -= 1
        yield from template.release(self._origin, sandbox, reusable=self.reusable)
        self._count_mappings(0)

    def _close(self) -> Sliced[None]:
        template = self._template
        template.context.accounts.pin(template.account, -self._pinned)
        yield from self._release()
        self._changes, self._origin = (), None
        template.context.accounts.environments -= 1
        template.let_go()

    # Its account

    def measure(self) -> bool:
        owner, sandbox = self._owner, self._sandbox
        if owner is None or sandbox is None:
            return False
        if not owner.busy and owner.account[CPU] == self._measured_cpu:
            return False
        self._measured_cpu = owner.account[CPU]
        sandbox.regions.measure()
        self._account_for(self._awake_bytes() + owner.held_bytes)
        return True

    def evict(self, why: str) -> None:
        if (owner := self._owner) is not None:
            owner.die("limit", why)
            self.close()

    def _count_mappings(self, mappings: int) -> None:
        if change := mappings - self._mappings:
            self._mappings = mappings
            self._template.context.accounts.adjust(self._template.account, 0, change)

    def _awake_bytes(self) -> int:
        assert self._sandbox is not None and self._origin is not None
        return self._sandbox.regions.private_bytes + self._origin.code.sandbox_bytes

    def _account_for(self, size: int, own_bytes: int = _OWN_BYTES) -> None:
        if self._owner is None:
            return
        account, before, self.bytes = self._template.account, self.bytes, size + own_bytes
        if self.bytes > _SMALL_BYTES:
            account.candidates.add(self)
        else:
            account.candidates.discard(self)
        self._template.context.accounts.adjust(account, self.bytes - before)
