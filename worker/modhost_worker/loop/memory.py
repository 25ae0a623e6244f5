"""Keeps each tenant, and the worker, within its memory and the system's number of mappings.

An account is the sum of what its holders own: an environment's private pages or its patch, and a
template's code, patch, shared pages and spares. Asking the system for a guest's pages costs more
than a hook does, so page faults say when it is time: a guest gains at most one page by each.
"""

import gc
from collections import OrderedDict
from time import monotonic_ns
from typing import Protocol

from modhost_abi.limits import Limits
from modhost_abi.wire import frames
from modhost_abi.wire.large import Sliced
from modhost_worker import system
from modhost_worker.loop.alarms import Alarms
from modhost_worker.loop.chores import Chores
from modhost_worker.loop.scheduler import TenantQueue
from modhost_worker.wasm.regions import PAGE_BYTES, page_faults
from modhost_worker.wasm.sandbox import Trapped

LARGE_BYTES = 4 << 20  # Parking more than this takes too long to relieve anyone.

_CROWDED = 0.75  # From this share of a limit on, idle environments are parked to make room.
_MEASURE_EVERY_BYTES = 256 << 10, 16 << 20  # At a limit, and far from any.
_MEASURE_EVERY_BYTES_PER_GUEST = 1 << 20  # So measuring costs less than the faults did.
_STEP_BYTES = 1 << 20  # More than an ordinary guest gains between its waking and its parking.
_FEWEST_BUSY = 4  # So that one busy guest does not keep the rest of a full tenant asleep.
_OWN_MAPPINGS = 4096  # Left to the worker itself, and to what it has yet to free.
_TENANT_PINNED_MAPPINGS = 6144
_SMALL_TENANT_MAPPINGS = 512
_LOOKS_PER_SLICE = 128
_COLLECT_EVERY_BYTES = 32 << 20  # The collector counts objects, and a few can be very large.
_TRIM_BELOW, _TRIM_AFTER_BYTES = 0.9, 2 << 20  # Freed memory goes back once it is worth the search.
_FEW_ENVIRONMENTS = 1000
_TRIM_DELAY_NS = 200_000_000


class Holder(Protocol):
    """An environment, as its tenant's account knows it."""

    bytes: int

    @property
    def can_park(self) -> bool: ...

    @property
    def is_busy(self) -> bool: ...

    def park(self) -> Sliced[None]: ...

    def measure(self) -> bool:
        """Bring `bytes` up to date. Says whether that took any work."""

    def evict(self, why: str) -> None: ...


class MemoryUse:
    __slots__ = ("awake", "bytes", "mappings", "pinned", "shared", "unmeasured")

    def __init__(self) -> None:
        self.awake: OrderedDict[Holder, None] = OrderedDict()  # The next to be parked first.
        self.bytes = self.mappings = 0
        self.unmeasured = 0  # The most by which `bytes` can be too low.
        self.pinned = 0  # The mappings that parking cannot free.
        self.shared = 0  # Snapshots.


class TenantAccount(MemoryUse):
    __slots__ = ("audit", "candidates", "queue", "templates", "waiting")

    def __init__(self, queue: TenantQueue) -> None:
        super().__init__()
        self.queue = queue
        self.audit = Chores(queue)
        self.candidates: set[Holder] = set()  # For eviction: all but the smallest.
        self.templates = 0
        self.waiting: OrderedDict[Chores, None] = OrderedDict()  # For room to wake, in order.


class Accounts:
    def __init__(self, limits: Limits, alarms: Alarms, ledger: memoryview) -> None:
        self.total = MemoryUse()
        self.environments = 0
        self._limits = limits
        self._alarms = alarms
        self._ledger = ledger
        self._most_mappings = system.most_mappings() - _OWN_MAPPINGS
        self._tenants: dict[str, TenantAccount] = {}
        self._faults = page_faults()
        self._uncollected = 0
        self._peak = 0  # Since the heap was last trimmed.
        self._trim_due = False

    def join(self, queue: TenantQueue) -> TenantAccount:
        """A tenant has an account for as long as it has templates."""
        account = self._tenants.get(queue.name)
        if account is None or account.queue is not queue:
            account = self._tenants[queue.name] = TenantAccount(queue)
        account.templates += 1
        return account

    def leave(self, account: TenantAccount) -> None:
        account.templates -= 1
        if not account.templates and self._tenants.get(account.queue.name) is account:
            del self._tenants[account.queue.name]
        self.total.unmeasured -= account.unmeasured
        account.unmeasured = 0

    def adjust(self, account: TenantAccount, bytes: int, mappings: int = 0) -> None:
        total = self.total
        account.bytes += bytes
        total.bytes += bytes
        account.mappings += mappings
        total.mappings += mappings
        self._ledger[frames.ACCOUNTED_BYTES] = total.bytes
        if bytes > 0:
            self._peak = max(self._peak, total.bytes)
            if self._room(account) < 0:
                self.audit(account)
        elif not self._trim_due and total.bytes < self._peak * _TRIM_BELOW - _TRIM_AFTER_BYTES:
            self._trim_due = True
            self._alarms.at(monotonic_ns() + _TRIM_DELAY_NS, self._trim)

    def pin(self, account: TenantAccount, mappings: int) -> None:
        """Count mappings that stay until their owner ends. A negative number gives them back."""
        if mappings > 0 and (
            account.pinned + mappings > _TENANT_PINNED_MAPPINGS
            or self.total.pinned + mappings > self._most_mappings * _CROWDED * _CROWDED
        ):
            raise Trapped(
                "its tenant or its worker holds too many different compiled mods, or too many "
                "sessions of ones that change their tables and so cannot be parked"
            )
        account.pinned += mappings
        self.total.pinned += mappings

    def note(self, queue: TenantQueue, received: int = 0) -> None:
        """Call this after each turn, and for bytes that have arrived for the tenant's guests."""
        faults = page_faults()
        grown, self._faults = max(received, (faults - self._faults) * PAGE_BYTES), faults
        if not grown or (account := self._tenants.get(queue.name)) is None:
            return
        account.unmeasured += grown
        self.total.unmeasured += grown
        least, most = _MEASURE_EVERY_BYTES
        most = max(most, _MEASURE_EVERY_BYTES_PER_GUEST * len(account.awake))
        if account.unmeasured > max(least, min(most, self._room(account))) or (
            account.unmeasured > least and self.total.unmeasured > self._worker_room()
        ):
            self.audit(account)
        self._uncollected += grown
        if self._uncollected > _COLLECT_EVERY_BYTES:
            self._uncollected = 0
            gc.collect(1)

    def audit(self, account: TenantAccount) -> None:
        """Soon measure the tenant's environments, and enforce the limits."""
        if account.audit.job is None:
            account.audit.add(self._audit(account))

    def make_room(self, account: TenantAccount) -> Sliced[bool]:
        """Park idle environments while space is short. Says whether one more may wake now."""
        total, limits = self.total, self._limits
        while account.bytes > account.queue.limits.tenant_memory_bytes * _CROWDED:
            if not (yield from _park_one(account)):
                break
        while (
            total.mappings > self._most_mappings * _CROWDED
            or total.bytes > limits.worker_memory_bytes * _CROWDED
        ):
            if not (yield from _park_one(total)):
                break
        # A busy guest cannot be parked and may yet grow, so a burst wakes only as many as fit.
        most = max(_FEWEST_BUSY, self._room(account) // _STEP_BYTES)
        if len(account.awake) >= most and sum(each.is_busy for each in account.awake) >= most:
            return False
        # The rest is kept for tenants that have little, so that one's busy guests stop no other.
        small = account.mappings - account.pinned < _SMALL_TENANT_MAPPINGS
        return total.mappings <= self._most_mappings * (1 if small else _CROWDED)

    def _room(self, account: TenantAccount) -> int:
        return min(account.queue.limits.tenant_memory_bytes - account.bytes, self._worker_room())

    def _worker_room(self) -> int:
        return self._limits.worker_memory_bytes - self.total.bytes

    def _audit(self, account: TenantAccount) -> Sliced[None]:
        self.total.unmeasured -= account.unmeasured
        account.unmeasured = 0
        for number, holder in enumerate(list(account.awake), 1):
            if holder.measure() or not number % _LOOKS_PER_SLICE:
                yield
        if self._room(account) < 0:
            yield from self.make_room(account)
        while self._room(account) < 0:
            limit, over = "tenant_memory_bytes", account
            if account.bytes <= account.queue.limits.tenant_memory_bytes:
                limit = "worker_memory_bytes"
                over = max(self._tenants.values(), key=lambda each: each.bytes, default=account)
            victim = max(over.candidates, key=lambda each: each.bytes, default=None)
            if victim is None:
                return
            passed = f"Limits.{limit} ({getattr(account.queue.limits, limit):,})"
            victim.evict(f"it was its tenant's largest mod when memory passed {passed}")
            yield

    def _trim(self) -> None:
        self._trim_due, self._peak = False, self.total.bytes
        if self.environments < _FEW_ENVIRONMENTS:  # Otherwise it would hold the loop too long.
            gc.collect()
        system.trim_heap()


def _park_one(account: MemoryUse) -> Sliced[bool]:
    """Those that were used since they were last looked at go to the back of the line."""
    awake = account.awake
    for number in range(1, 2 * len(awake) + 1):
        if not awake:
            break
        awake.move_to_end(holder := next(iter(awake)))
        if holder.can_park:
            yield from holder.park()
            yield
            return True
        if not number % _LOOKS_PER_SLICE:
            yield
    return False
