"""`modhost chaos`: cause real faults, and check that each harms only its culprit."""

import sys
from functools import partial
from typing import Any

import anyio
import click

from modhost import chaos
from modhost._base.grants import Grants
from modhost._cli.common import as_json, grants_option, say

_HEADINGS = ("fault", "times", "blame", "recovery ms", "neighbours p50 ms", "p99 ms")
_ALIGNMENTS = "<><>>>"


@click.command("chaos")
@click.argument("mods", metavar="[MOD]...", nargs=-1)
@click.option(
    "--faults", type=click.IntRange(1), default=50, show_default=True, help="How many to cause."
)
@click.option("--seed", default=0, show_default=True, help="Fixes the faults and the traffic.")
@click.option(
    "--hook-ms",
    type=click.IntRange(1),
    default=500,
    show_default=True,
    help="The budget of every hook and load. Each loop uses all of it.",
)
@grants_option
@click.option("--json", "json_output", is_flag=True, help="Print the report as JSON.")
def command(
    mods: tuple[str, ...], faults: int, seed: int, hook_ms: int, grants: Grants, json_output: bool
) -> None:
    """Crash things on purpose, and check that only the culprit is harmed.

    Three tenants make steady tool calls through your mods, or through the samples. A fourth loads
    mods that loop, trap, flood and run out of memory, while the worker is killed, stopped and
    faulted. A fifth asks the host for all that the limits allow. The run has its own worker and
    store. It exits with 1 if an invariant broke.
    """
    run = partial(chaos.run, mods, faults=faults, seed=seed, grants=grants, hook_ms=hook_ms)
    hidden = not sys.stderr.isatty()
    with click.progressbar(range(faults), label="Faults", file=sys.stderr, hidden=hidden) as bar:
        report = anyio.run(partial(run, on_incident=lambda incident: bar.update(1)))
    if json_output:
        click.echo(as_json(report.summary()))
    else:
        _show(report.summary())
    sys.exit(0 if report.ok else 1)


def _show(summary: dict[str, Any]) -> None:
    rows = [_HEADINGS, *map(_cells, summary["rows"])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, _ALIGNMENTS, widths, strict=True)
        say(
            "  ".join(f"{text:{side}{width}}" for text, side, width in cells), bold=row is _HEADINGS
        )
    say()
    say(
        f"{summary['faults']:,} faults and {summary['dispatches']:,} dispatches with seed "
        f"{summary['seed']}, through {', '.join(summary['mods'])}."
    )
    for broken in summary["violations"]:
        say(f"BROKEN by {broken['fault']}: {broken['invariant']} ({broken['detail']})", fg="red")
    if summary["ok"]:
        say("No invariant broke.", fg="green")


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    times = (row[name] for name in ("recovery_ms", "neighbour_p50_ms", "neighbour_p99_ms"))
    return (
        row["fault"],
        str(row["count"]),
        " / ".join(row["blame"]),
        *(f"{ms:.1f}" for ms in times),
    )
