"""`python -m benchmarks.wide`: one table of cost for each unit of input."""

import asyncio
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from benchmarks import harness
from benchmarks.harness import Bench
from benchmarks.wide import (
    Series,
    compiled,
    dispatching,
    interfaces,
    libraries,
    loading,
    storing,
    turns,
)
from benchmarks.work import Json
from modhost._cli.timing import Summary, duration

_SUSPECT = 2  # Caches alone can make a unit somewhat dearer in a large input.
GROUPS = {
    "events": dispatching.events,
    "hooks": dispatching.hooks,
    "streams": dispatching.streams,
    "mods": loading.mods,
    "compiled": compiled.guards,
    "libraries": libraries.mods,
    "stores": storing.stores,
    "turns": turns.turns,
    "interfaces": interfaces.interfaces,
}


def _points(bench: Bench, series: Series) -> Iterator[Json]:
    """`growth` is a unit's cost over its cost at the size before."""
    before = None
    for size in series.sizes[: 2 if bench.quick else None]:
        point = {"work": series.title, "size": size, "unit": series.unit}
        try:
            summary = Summary.of(asyncio.run(series.measure(bench, size)))
        except Exception as error:
            yield {**point, "error": harness.cause(error)}
            continue
        each = summary.median / (1 if series.flat else size)
        yield {**point, **asdict(summary), "per_unit": each, "growth": before and each / before}
        before = each


def _line(point: Json) -> list[str]:
    start = [point["work"], f"{point['size']:,g} {point['unit']}"]
    if "error" in point:
        return [*start, "FAILED", "", "", ""]
    growth = "" if point["growth"] is None else f"{point['growth']:.2f}"
    if (point["growth"] or 0) > _SUSPECT:
        growth += " TOO STEEP"
    return [*start, *(duration(point[name]) for name in ("median", "p99", "per_unit")), growth]


@click.command()
@harness.some_of("--only", "groups", list(GROUPS), "The groups")
@click.option("--match", default="", metavar="TEXT", help="Only work with this in its title.")
@harness.quick_option
@harness.out_option
def main(groups: list[str], match: str, quick: bool, out: Path | None) -> None:
    """Time each feature and interface at several sizes. A quick run takes the two smallest."""
    points: list[Json] = []
    with harness.scratch(quick) as bench:
        for series in (each for group in groups for each in GROUPS[group]() if match in each.title):
            harness.progress(series.title)
            points += _points(bench, series)
    header = ["Work", "Size", "Median", "p99", "For each unit", "Growth"]
    failures = [
        "{work}, {size:,g} {unit}, FAILED: {error}".format(**each)
        for each in points
        if "error" in each
    ]
    text = "\n\n".join([harness.table(header, map(_line, points)), *failures])
    harness.publish("wide", text, {"points": points}, out, quick)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
