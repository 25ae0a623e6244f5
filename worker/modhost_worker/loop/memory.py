"""Keeps tenants, and the worker as a whole, within their share of private pages."""

import gc
from collections import Counter
from collections.abc import Collection

from modhost_abi.limits import Limits
from modhost_worker import system
from modhost_worker.loop.sandboxed import Sandboxed
from modhost_worker.loop.scheduler import TenantQueue

_TRIM_EVERY = 64  # Closed environments; glibc keeps part of each until it is asked.
_COLLECT_EVERY_BYTES = 32 << 20  # The collector counts objects, and a few can be very large.


class MemoryWatch:
    """Each rise in the worker's peak is put down to the environment that was running. RSS would
    count the shared interpreter snapshot once for each of them."""

    def __init__(self, limits: Limits, environments: Collection[Sandboxed]) -> None:
        self._limits = limits
        self._environments = environments
        self._private_bytes = system.private_bytes_reader()
        self._tenants: Counter[TenantQueue] = Counter()
        self._peak = self._private_bytes()
        self._closed = 0
        self._grown = 0

    def charge(self, environment: Sandboxed) -> None:
        now = self._private_bytes()
        if environment.death is not None:
            self._release(environment)
            self._peak = min(self._peak, now)
            return
        if now <= self._peak:
            return
        growth, self._peak = now - self._peak, now
        self._grown += growth
        if self._grown > _COLLECT_EVERY_BYTES:
            self._tidy()
        environment.private_bytes += growth
        tenant, limits = environment.tenant, self._limits
        self._tenants[tenant] += growth
        if self._tenants[tenant] > limits.tenant_memory_bytes:
            self._evict(tenant, f"Limits.tenant_memory_bytes ({limits.tenant_memory_bytes:,})")
        elif now > limits.worker_memory_bytes:
            [(largest, _)] = self._tenants.most_common(1)
            self._evict(largest, f"Limits.worker_memory_bytes ({limits.worker_memory_bytes:,})")

    def closed(self, environment: Sandboxed) -> None:
        self._release(environment)
        self._closed += 1
        if self._closed % _TRIM_EVERY == 0:
            self._tidy()
            system.trim_heap()

    def _tidy(self) -> None:
        self._grown = 0
        gc.collect(1)  # The oldest generation takes too long, with thousands of environments.

    def _evict(self, tenant: TenantQueue, limit: str) -> None:
        own = (each for each in self._environments if each.tenant is tenant and not each.death)
        if victim := max(own, key=lambda each: each.private_bytes, default=None):
            self._release(victim)
            victim.die("limit", f"it was its tenant's largest mod when memory passed {limit}")

    def _release(self, environment: Sandboxed) -> None:
        self._tenants[environment.tenant] -= environment.private_bytes
        environment.private_bytes = 0
        if self._tenants[environment.tenant] <= 0:
            del self._tenants[environment.tenant]
