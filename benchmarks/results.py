"""A row's figures, judged against its target."""

from dataclasses import asdict, dataclass, field

from benchmarks.harness import megabytes, table, verdict
from benchmarks.peers import SANDBOXES
from benchmarks.rows import Row
from benchmarks.work import Json
from modhost._cli.timing import Summary, duration


@dataclass(frozen=True)
class Result:
    row: Row
    figures: dict[str, Summary] = field(default_factory=dict)
    error: str | None = None

    def advantage(self, peer: str) -> float | None:
        """How many times as good as `peer` modhost is. A difference of times can be negative."""
        ours, theirs = self.figures["modhost"].median, self.figures[peer].median
        if min(ours, theirs) <= 0:
            return None
        return ours / theirs if self.row.unit == "per second" else theirs / ours

    @property
    def ratio(self) -> float | None:
        """Against the best rival. Without all of them, nobody knows which that is."""
        ratios = [self.advantage(peer) for peer in self.row.against if peer in self.figures]
        known = [ratio for ratio in ratios if ratio is not None]
        return min(known) if len(known) == len(self.row.against) else None

    @property
    def met(self) -> bool | None:
        if self.row.most is not None and self.figures:
            return self.figures["modhost"].median <= self.row.most
        return None if self.ratio is None else self.ratio >= self.row.factor

    @property
    def target(self) -> str:
        row = self.row
        if row.most is not None:
            return f"at most {self.show(row.most)}"
        return f"{row.factor:g}x {'best sandbox' if row.against == SANDBOXES else row.against[0]}"

    def show(self, amount: float) -> str:
        if self.row.unit == "per second":
            return f"{amount:,.0f}/s"
        return megabytes(amount) if self.row.unit == "bytes" else duration(amount)

    def cell(self, name: str) -> str:
        if (figure := self.figures.get(name)) is None:
            return "-"
        if self.row.unit != "seconds" or figure.samples == 1:
            return self.show(figure.median)
        return f"{self.show(figure.median)} ({self.show(figure.p99)})"

    def as_json(self) -> Json:
        return {
            "title": self.row.title,
            "unit": self.row.unit,
            "figures": {name: asdict(figure) for name, figure in self.figures.items()},
            "ratio": self.ratio,
            "target": self.target,
            "met": self.met,
            "error": self.error,
        }


def as_text(results: list[Result], names: list[str], absent: dict[str, str]) -> str:
    lines = [
        [
            result.row.title,
            *map(result.cell, names),
            "-" if result.ratio is None else f"{result.ratio:.2f}x",
            result.target,
            "not judged" if result.met is None else verdict(result.met),
        ]
        for result in results
    ]
    notes = [
        "Cells are the median (p99). A ratio above 1 means that modhost is ahead.",
        *(f"{name} was not measured: {why}" for name, why in absent.items()),
        *(f"{result.row.key} FAILED: {result.error}" for result in results if result.error),
    ]
    return "\n\n".join([table(["Work", *names, "Ratio", "Target", "Result"], lines), *notes])
