"""What a chaos run found."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any, Literal

Invariant = Literal[
    "a guarded call reached core",
    "core ran twice",
    "a dispatch never settled",
    "an innocent mod was blamed",
    "a culprit was not blamed",
    "an innocent tenant was refused",
    "a stored write was lost",
    "a mod lost its variables",
    "service did not come back",
]


@dataclass(frozen=True, slots=True)
class Violation:
    invariant: Invariant
    fault: str
    detail: str


@dataclass(frozen=True, slots=True)
class Incident:
    """One fault. Recovery lasts from its start until every neighbour is served after its end."""

    fault: str
    blame: str
    recovery_ms: float
    neighbour_ms: Sequence[float]  # Of each dispatch of the other tenants meanwhile.


@dataclass(slots=True)
class Report:
    seed: int
    mods: list[str] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    dispatches: int = 0
    wakings: int = 0  # Of parked mods.

    @property
    def ok(self) -> bool:
        return not self.violations

    def summary(self) -> dict[str, Any]:
        """JSON-shaped, with one row for each kind of fault."""
        kinds: dict[str, list[Incident]] = {}
        for incident in self.incidents:
            kinds.setdefault(incident.fault, []).append(incident)
        return {
            "ok": self.ok,
            "seed": self.seed,
            "mods": self.mods,
            "faults": len(self.incidents),
            "dispatches": self.dispatches,
            "wakings": self.wakings,
            "rows": [_row(fault, kinds[fault]) for fault in sorted(kinds)],
            "violations": [asdict(violation) for violation in self.violations],
        }


def _row(fault: str, incidents: list[Incident]) -> dict[str, Any]:
    latencies = sorted(ms for incident in incidents for ms in incident.neighbour_ms) or [0]
    return {
        "fault": fault,
        "count": len(incidents),
        "blame": sorted({incident.blame for incident in incidents}),
        "recovery_ms": round(median(incident.recovery_ms for incident in incidents), 1),
        "neighbour_p50_ms": round(median(latencies), 1),
        "neighbour_p99_ms": round(latencies[len(latencies) * 99 // 100], 1),
    }
