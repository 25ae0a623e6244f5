"""Keeps tenants' usage and recent records in the store, and holds them to their CPU quotas."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from weakref import WeakKeyDictionary, WeakValueDictionary

import anyio
import msgspec

from modhost._base.errors import CallError
from modhost._base.records import Record
from modhost._lifecycle.tenants import TenantState
from modhost._store import Store, now_ms
from modhost._store import tenants as tables
from modhost._store.tenants import TimeUsed
from modhost_abi.limits import Limits

_READ_SECONDS = 0.25
_SAVE_SECONDS = 1
_LOOP_SHARE = 0.02  # With very many environments, reading them all is done less often.
_STEP_SECONDS = 0.002
_TENANTS_PER_SAVE = 128


class TenantMeter:
    """One tenant's, on this host."""

    def __init__(self, tenant: str, limits: Limits) -> None:
        self.tenant = tenant
        self.limits = limits
        self.sources: dict[TenantState, bool] = {}  # Whether each counts against the quota.
        self.saved = TimeUsed()  # Over all hosts, as last heard from the store.
        self.unsaved = TimeUsed()
        self.records: deque[Record] = deque(maxlen=limits.kept_records)
        self.out_of_quota = False
        self.on_quota: Callable[[], None] | None = None  # Called when that changes.
        self._left_ns = limits.cpu_quota_ms * 1e6

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        if self.records.maxlen != limits.kept_records:
            self.records = deque(self.records, limits.kept_records)

    @property
    def has_news(self) -> bool:
        return any(self.unsaved) or bool(self.records)

    @property
    def period(self) -> int:
        """When the current one began. Hosts agree on that as closely as their clocks do."""
        now = now_ms()
        return int(now - now % self.limits.cpu_quota_period_ms)

    @property
    def period_cpu_ms(self) -> float:
        period, meters = self.period, (self.saved, self.unsaved)
        return sum(each.period_cpu_us for each in meters if each.period >= period) / 1000

    def add(self, cpu_us: int, await_us: int, idle_us: int, period_cpu_us: int) -> None:
        old, period = self.unsaved, self.period
        carried = old.period_cpu_us if old.period >= period else 0
        totals = (old.cpu_us + cpu_us, old.await_us + await_us, old.idle_us + idle_us)
        self.unsaved = TimeUsed(*totals, period, carried + period_cpu_us)

    def spend(self, cpu_ns: int) -> None:
        """A hook's time, which the next reading will count. The quota need not wait for that."""
        self._left_ns -= cpu_ns
        if self._left_ns <= 0:
            self._set_out(True)

    def check_quota(self) -> None:
        self._left_ns = (self.limits.cpu_quota_ms - self.period_cpu_ms) * 1e6
        self._set_out(self._left_ns <= 0)

    def _set_out(self, out: bool) -> None:
        if out != self.out_of_quota:
            self.out_of_quota = out
            if self.on_quota is not None:
                self.on_quota()


class Metering:
    """One host's."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits
        self._accounts: WeakValueDictionary[str, TenantMeter] = WeakValueDictionary()
        self._watched: set[TenantMeter] = set()  # Those that may have something new.
        self._counted: WeakKeyDictionary[TenantState, list[int]] = WeakKeyDictionary()
        self._saving = anyio.Lock(fast_acquire=True)

    def account(self, tenant: str) -> TenantMeter:
        if (account := self._accounts.get(tenant)) is None:
            account = self._accounts[tenant] = TenantMeter(tenant, self._limits)
        return account

    def watch(self, account: TenantMeter, source: TenantState, *, quota: bool = True) -> None:
        account.sources[source] = quota
        self._watched.add(account)

    async def keep_reading(self) -> None:
        while True:
            spent, began = 0.0, time.thread_time()
            for account in list(self._watched):
                for _ in self._read(account):
                    if (step := time.thread_time() - began) > _STEP_SECONDS:
                        await anyio.sleep(_STEP_SECONDS)
                        spent, began = spent + step, time.thread_time()
            await anyio.sleep(max(_READ_SECONDS, spent / _LOOP_SHARE))

    async def keep_saving(self) -> None:
        while True:
            await anyio.sleep(_SAVE_SECONDS)
            await self._try_to_save()

    async def settle(self, account: TenantMeter) -> None:
        """Bring the store up to date with this host, and this host with the store."""
        for _ in self._read(account):
            await anyio.sleep(0)
        await self._save([account])
        await self.refresh(account)

    async def refresh(self, account: TenantMeter) -> None:
        tenant, before = account.tenant, account.saved
        # Outside the lock, which all tenants share, since this waits behind the tenant's writes.
        found = await self._store.run(tenant, lambda sql: tables.meters(sql, [tenant]))
        async with self._saving:
            if account.saved is before:  # Or a save has brought a later figure.
                account.saved = found.get(tenant, TimeUsed())
        account.check_quota()

    async def forget(self, account: TenantMeter) -> None:
        """Drop what has not been saved. A save under way ends first."""
        async with self._saving:
            deque(self._read(account), maxlen=0)
            account.saved = account.unsaved = TimeUsed()
            account.records.clear()

    async def aclose(self) -> None:
        for account in self._watched:
            deque(self._read(account), maxlen=0)
        await self._try_to_save()

    def _read(self, account: TenantMeter) -> Iterator[None]:
        """Yields wherever the loop may be given a turn."""
        for source, counts in list(account.sources.items()):
            idle = not source.sessions and source.tally.is_settled
            now = yield from source.tally.total_in_steps(source.share.cpu_ns)
            before = self._counted.get(source, [0, 0, 0])
            # A reading in steps misses an instance that closes meanwhile. The next one has it.
            after = self._counted[source] = [
                max(old, new // 1000) for old, new in zip(before, now, strict=True)
            ]
            if after != before:
                cpu, awaited, slept = (new - old for old, new in zip(before, after, strict=True))
                account.add(cpu, awaited, slept, cpu if counts else 0)
            if idle and not source.sessions:
                account.sources.pop(source, None)
        account.check_quota()
        yield

    async def _try_to_save(self) -> None:
        due = [each for each in self._watched if each.has_news]
        try:
            for at in range(0, len(due), _TENANTS_PER_SAVE):
                await self._save(due[at : at + _TENANTS_PER_SAVE])
        except CallError:
            return  # It is all still here, for the next try.
        self._watched = {each for each in self._watched if each.sources or each.has_news}

    async def _save(self, accounts: Iterable[TenantMeter]) -> None:
        async with self._saving:
            taken = {each: (each.unsaved, list(each.records)) for each in accounts}
            used, batches = {}, {}
            for account, (meter, records) in taken.items():
                if meter != TimeUsed() or records:
                    period = meter.period or account.period
                    used[account.tenant] = meter._replace(period=period, records=len(records))
                if records:
                    account.records.clear()
                    keep = account.limits.kept_records
                    batches[account.tenant] = (msgspec.json.encode(records), keep)
            if not used:
                return
            # The job goes ahead if this is cancelled, and must then not be saved a second time.
            with anyio.CancelScope(shield=True):
                try:
                    totals = await self._store.run("", lambda s: tables.report(s, used, batches))
                except CallError:
                    for account, (_, records) in taken.items():
                        account.records = deque(
                            [*records, *account.records], account.records.maxlen
                        )
                    raise
            for account, (meter, _) in taken.items():
                account.saved = totals.get(account.tenant, account.saved)
                account.unsaved = _less(account.unsaved, meter)


def _less(meter: TimeUsed, saved: TimeUsed) -> TimeUsed:
    if meter == saved:
        return TimeUsed()
    in_period = meter.period_cpu_us - (saved.period_cpu_us if saved.period == meter.period else 0)
    totals = (new - old for new, old in zip(meter[:3], saved[:3], strict=True))
    return TimeUsed._make((*totals, meter.period, in_period, 0))
