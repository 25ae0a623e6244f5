"""A command whose rows each give one figure, beside a rival and a target."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from benchmarks import harness
from benchmarks.harness import Bench, table, verdict
from benchmarks.work import Json


@dataclass(frozen=True)
class Finding:
    ours: str
    beside: str
    target: str
    met: bool | None
    data: Json


Rows = Mapping[str, tuple[str, Callable[[Bench], Coroutine[Any, Any, Finding]]]]  # With titles.


def rows_command(name: str, rows: Rows, summary: str) -> click.Command:
    @click.command(help=f"{summary} A wrong answer is an error.")
    @harness.some_of("--only", "keys", list(rows), "The rows")
    @harness.quick_option
    @harness.out_option
    def main(keys: list[str], quick: bool, out: Path | None) -> None:
        lines, data = [], {}
        with harness.scratch(quick) as bench:
            for key in keys:
                title, measure = rows[key]
                harness.progress(title)
                found = asyncio.run(measure(bench))
                result = "not judged" if found.met is None else verdict(found.met)
                lines.append([title, found.ours, found.beside, found.target, result])
                data[key] = found.data | {"met": found.met}
        text = table(["Work", "modhost", "Beside", "Target", "Result"], lines)
        harness.publish(name, text, data, out, quick)

    return main
