"""What is counted across all of a tenant's sessions, and for how long it is remembered."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from time import monotonic

from modhost._base.locks import Pacer
from modhost._base.records import Usage
from modhost._base.shares import Share
from modhost._calls.backlog import Backlog
from modhost._instances.accounts import Tally
from modhost._instances.program import ModSpec
from modhost_abi.limits import Limits

OVERRUNS_TO_CRASH = 3
_KILLS_TO_SUSPEND = 3
_MEMORY_SECONDS = 600  # How long an overrun, or a restart, counts against a mod.
_MOST_GONE = 10_000


def recent(times: Iterable[float]) -> list[float]:
    return [time for time in times if time > monotonic() - _MEMORY_SECONDS]


class TenantState:
    def __init__(self, share: Share, limits: Limits, worker: int) -> None:
        self.name = share.tenant
        self.share = share
        self.limits = limits  # With those of its plan, once a session has learnt them.
        self.worker = worker  # The index of the one that its sessions go to.
        self.tally = Tally()
        self.backlog = Backlog(self.name, limits.tenant_pending_bytes)
        self.loads, self.ends = Pacer(), Pacer()  # Of its mods, and of its sessions.
        self.sessions = 0
        self.dispatches = 0  # In flight.
        self.failures: Counter[str] = Counter()  # Of its hooks, by cause.
        self.worker_kills = 0
        self.trial_kills = 0  # Those of them by code that ran in no real session.
        # When each version of a mod ran past its CPU budget, in whichever session.
        self._overruns: dict[tuple[str, str, int], list[float]] = {}

    @property
    def usage(self) -> Usage:
        return self.tally.usage(self.share.cpu_ns)

    @property
    def suspended(self) -> bool:
        """An upload that fails its trial must not stop the versions that are active."""
        return self.worker_kills - self.trial_kills >= _KILLS_TO_SUSPEND

    @property
    def trials_suspended(self) -> bool:
        return self.worker_kills >= _KILLS_TO_SUSPEND

    def note_overrun(self, spec: ModSpec) -> None:
        self._overruns = {key: times for key, times in self._overruns.items() if recent(times)}
        times = self._overruns.setdefault(_version(spec), [])
        times[:] = [*times[-OVERRUNS_TO_CRASH:], monotonic()]

    def is_runaway(self, spec: ModSpec) -> bool:
        times = self._overruns.get(_version(spec)) if self._overruns else None
        return times is not None and len(recent(times)) >= OVERRUNS_TO_CRASH

    def forgive_overruns(self, spec: ModSpec) -> None:
        self._overruns.pop(_version(spec), None)

    def forgive(self) -> None:
        self.worker_kills, self.trial_kills, self._overruns = 0, 0, {}


def _version(spec: ModSpec) -> tuple[str, str, int]:
    """Options that failed a trial must not count against the same code with the active ones."""
    options = 0 if spec.version is None else hash(repr(spec.program.options))
    return spec.id, spec.program.package.digest, options


class Tenants:
    """Those with an open session, and those that went last. `on_forgotten` gets each of the
    others as it is dropped, to take over its usage."""

    def __init__(self, on_forgotten: Callable[[TenantState], None]) -> None:
        self.present: dict[str, TenantState] = {}
        self._gone: dict[str, TenantState] = {}  # The longest gone first.
        self._on_forgotten = on_forgotten

    def __iter__(self) -> Iterator[TenantState]:
        return iter([*self.present.values(), *self._gone.values()])

    def find(self, name: str) -> TenantState | None:
        return self.present.get(name) or self._gone.get(name)

    def arrive(self, tenant: TenantState) -> None:
        self._gone.pop(tenant.name, None)
        self.present[tenant.name] = tenant
        tenant.sessions += 1

    def leave(self, tenant: TenantState) -> None:
        tenant.sessions -= 1
        if tenant.sessions or tenant.trials_suspended:  # Leaving must not lift a suspension.
            return
        self._gone[tenant.name] = self.present.pop(tenant.name)
        if len(self._gone) > _MOST_GONE:
            self._on_forgotten(self._gone.pop(next(iter(self._gone))))
