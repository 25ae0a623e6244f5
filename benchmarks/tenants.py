"""`python -m benchmarks.tenants`: a thousand tenants on one host, beside a host with one."""

import asyncio
import itertools
import random
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from time import perf_counter

import click

from benchmarks import harness, work
from benchmarks.fresh import private_bytes
from benchmarks.harness import Bench, megabytes, table, verdict
from benchmarks.peers import modhost
from benchmarks.work import Call, Json, Language
from modhost._cli.timing import Summary, duration, latencies

TARGET = 1.5
_WARMING_CALLS = 20  # For each tenant. A guest's first calls copy the pages that they touch.


async def _populate(
    bench: Bench, stack: AsyncExitStack, tenants: int, workers: int, languages: list[Language]
) -> tuple[Call, Call]:
    """Start a host. Return a call to one of its tenants, and one that goes to each in turn."""
    peer = await stack.enter_async_context(modhost.start(workers=workers))
    chains = []
    for _ in range(tenants):
        hooks = [bench.hooks(1, language=language)[0] for language in languages]
        chains.append(await stack.enter_async_context(bench.chain(peer, hooks)))
    random.Random(0).shuffle(chains)
    turns = itertools.cycle(chains)
    return chains[0].call, lambda e: next(turns).call(e)


async def _measure(bench: Bench, tenants: int, workers: int, languages: list[Language]) -> Json:
    harness.progress(f"Loading {tenants:,} tenants on {workers} worker(s)")
    async with AsyncExitStack() as stack:
        alone, _ = await _populate(bench, stack, 1, workers, languages)
        before, start = private_bytes(), perf_counter()
        one, many = await _populate(bench, stack, tenants, workers, languages)
        loading = perf_counter() - start
        warming = itertools.islice(work.events(), tenants * _WARMING_CALLS)
        await latencies(many, warming, work.check, float("inf"))
        found = await bench.interleave(
            {
                "alone": bench.latency(alone),
                "one": bench.latency(one),
                "many": bench.latency(many),
                "per_second": bench.throughput(many),
            }
        )
        return {
            "workers": workers,
            **{name: asdict(summary) for name, summary in found.items()},
            "ratio": found["many"].median / found["alone"].median,
            "private_bytes": private_bytes() - before,
            "load_seconds": loading,
        }


def _column(run: Json, tenants: int) -> dict[str, str]:
    def latency(name: str) -> str:
        summary = Summary(**run[name])
        return f"{duration(summary.median)} ({duration(summary.p99)})"

    return {
        "One tenant, median (p99)": latency("alone"),
        f"One busy tenant among {tenants:,}": latency("one"),
        f"Spread over {tenants:,} tenants": latency("many"),
        f"Ratio, at most {TARGET}": f"{run['ratio']:.2f}, {verdict(run['ratio'] <= TARGET)}",
        "Throughput, 100 at once": f"{run['per_second']['median']:,.0f}/s",
        "Private memory": megabytes(run["private_bytes"]),
        "Memory for each tenant": megabytes(run["private_bytes"] / tenants),
        "Loading them all": duration(run["load_seconds"]),
    }


@click.command()
@click.option("--tenants", type=click.IntRange(1), help="[default: 1,000, or 20 if quick]")
@harness.some_of("--languages", "chosen", work.LANGUAGES, "The languages of a tenant's three mods")
@harness.quick_option
@harness.out_option
def main(tenants: int | None, chosen: list[Language], quick: bool, out: Path | None) -> None:
    """Hold many tenants with three mods each. No two mods have the same source."""
    tenants = tenants or (20 if quick else 1_000)
    languages = list(itertools.islice(itertools.cycle(chosen or work.LANGUAGES), 3))
    with harness.scratch(quick) as bench:
        runs = [asyncio.run(_measure(bench, tenants, workers, languages)) for workers in (1, 2)]
    one, two = (_column(run, tenants) for run in runs)
    header = [f"Mods: {', '.join(languages)}", "1 worker", "2 workers"]
    text = table(header, ([name, one[name], two[name]] for name in one))
    data = {"tenants": tenants, "languages": languages, "runs": runs}
    harness.publish("tenants", text, data, out, quick)


if __name__ == "__main__":
    main()
