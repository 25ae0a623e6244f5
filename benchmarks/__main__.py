"""`python -m benchmarks`: modhost and its peers, on the same work, in one run."""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import click

from benchmarks import harness, peers
from benchmarks.harness import Bench
from benchmarks.results import Result, as_text
from benchmarks.rows import ROWS, Entry, Row

METHOD = (
    "In each row the contestants take turns, in rotating order, after one round of warm-up. "
    "Samples of all rounds are pooled. Events are about 300 bytes and all different. Each hook "
    "reads a field before it calls next, and is first made to refuse, to show that it runs. Core "
    "is an async function on the embedder's asyncio loop. Every answer is checked. modhost has "
    "its default settings. Peers set no limits, and their store is a dict."
)


async def _measure(bench: Bench, row: Row, running: dict[str, peers.Peer]) -> Result:
    harness.progress(row.title)
    try:
        async with AsyncExitStack() as stack:
            samplers = {
                name: await row.prepare(Entry(bench, name, peer, stack))
                for name, peer in running.items()
                if name in ("modhost", *row.peers)
            }
            return Result(row, await bench.interleave(samplers))
    except Exception as error:
        return Result(row, error=harness.cause(error))


async def _compare(bench: Bench, rows: list[Row], names: list[str], out: Path | None) -> bool:
    absent = {name: "left out by --peers" for name in peers.PEERS if name not in names}
    async with AsyncExitStack() as stack:
        running = {"modhost": await stack.enter_async_context(peers.start("modhost"))}
        for name in names:
            harness.progress(f"Starting {name}")
            try:
                running[name] = await stack.enter_async_context(peers.start(name))
            except (ImportError, FileNotFoundError) as error:
                absent[name] = f"it is MISSING ({error})"
        results = [await _measure(bench, row, running) for row in rows]
        data = {
            "method": {"summary": METHOD, "rounds": bench.rounds, "turn_seconds": bench.seconds},
            "versions": {name: peer.version() for name, peer in running.items()},
            "absent": absent,
            "rows": {result.row.key: result.as_json() for result in results},
        }
    harness.publish("peers", as_text(results, list(running), absent), data, out, bench.quick)
    if out is not None:
        _draw(results, out / "peers.svg")
    return not any(result.error for result in results)


def _draw(results: list[Result], path: Path) -> None:
    try:
        from benchmarks import chart
    except ImportError as error:
        harness.progress(f"No chart was drawn: {error}. Install the peers group.")
    else:
        chart.draw(results, path)


@click.command()
@harness.some_of("--only", "keys", [row.key for row in ROWS], "The rows")
@harness.some_of("--peers", "names", peers.PEERS, "The peers ('' for none)")
@harness.quick_option
@harness.out_option
def main(keys: list[str], names: list[str], quick: bool, out: Path | None) -> None:
    """Compare modhost with its peers. A wrong answer is an error; a missed target is not."""
    rows = [row for row in ROWS if row.key in keys]
    with harness.scratch(quick) as bench:
        sys.exit(0 if asyncio.run(_compare(bench, rows, names, out)) else 1)


if __name__ == "__main__":
    main()
