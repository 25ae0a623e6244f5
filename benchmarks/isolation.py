"""`python -m benchmarks.isolation`: what a hostile tenant, or a death, costs everyone else."""

import asyncio
import gc
import itertools
import os
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import anyio
import click
import psutil

from benchmarks import guests, harness, work
from benchmarks.excesses import beside_each_excess, beside_each_framework
from benchmarks.harness import Bench, megabytes, table, verdict
from benchmarks.peers import modhost, save
from benchmarks.work import Json
from modhost import Host, ModhostError
from modhost._cli.timing import Summary, duration

NEIGHBOUR_P99 = 0.005
RECOVERY = 0.5
_PAUSE = 0.002
_TRAP = '#include "modhost.h"\nMH_HOOK(hook, "tool.call") { (void)run; __builtin_trap(); }\n'


class Noise(NamedTuple):
    """`mods` sessions of one tenant each run the hook `body` again and again."""

    mods: int
    body: tuple[str, ...] = ()
    padding: int = 0
    reloads: bool = False


NOISES = {
    "nothing": Noise(0),
    "ten spinning mods": Noise(10, ("while True: pass",)),
    "a flood of calls": Noise(
        10, ("await asyncio.gather(*[api.store.get(str(n)) for n in range(1000)])",)
    ),
    "a flood of timers": Noise(
        10,
        ("for n in range(1000): api.clock.every(1, lambda: None)", "await api.clock.sleep(5000)"),
    ),
    "a flood of loads": Noise(10, reloads=True),
    "4 MB messages": Noise(2, ('e = {**e, "timeout": 1}',), padding=4_000_000),
}


async def _make_noise(bench: Bench, host: Host, noise: Noise, tally: Counter[str]) -> None:
    source = "import asyncio\ndef register(on):\n    @on('tool.call')\n"
    source += "    async def hook(api, e, next):\n"
    source += guests.indented([*noise.body, "return await next(e)"], 2)
    path = save(bench.folder / f"noise-{bench.hooks(1)[0].serial}", ".py", source)
    async with host.session("hostile") as session:
        mod = await session.load(path)
        tally["started"] += 1
        while tally["started"] < noise.mods:
            await anyio.sleep(0.01)
        for e in work.events(padding="x" * noise.padding):
            try:
                if noise.reloads or mod.status != "loaded":
                    path.write_text(f"{source}VERSION = {e['timeout']}\n")
                    await mod.reload()
                answer = await session.dispatch("tool.call", e, work.core)
            except ModhostError:
                answer = {"deny": "a limit"}
            tally["refused" if "deny" in answer else "served"] += 1
            await anyio.sleep(0)


async def _beside(bench: Bench, noise: Noise) -> Json:
    """The neighbour pauses between calls. `stall` is the most that a pause overran, which is how
    long the embedder's own event loop was held up."""
    tally, samples, stall = Counter[str](), [], 0.0
    async with (
        modhost.start() as peer,
        bench.chain(peer, bench.hooks(1)) as chain,
        anyio.create_task_group() as group,
    ):
        for _ in range(noise.mods):
            group.start_soon(_make_noise, bench, peer.host, noise, tally)
        while tally["started"] < noise.mods:
            await anyio.sleep(0.01)
        await anyio.sleep(bench.seconds * 2)
        events, end = work.events(), perf_counter() + (0.5 if bench.quick else 8)
        while (start := perf_counter()) < end:
            answer = await chain.call(e := next(events))
            samples.append((answered := perf_counter()) - start)
            work.check(e, answer)
            await anyio.sleep(_PAUSE)
            stall = max(stall, perf_counter() - answered - _PAUSE)
        cpu = peer.host.usage("hostile").cpu_ms / 1e3
        group.cancel_scope.cancel()
    hostile = {"cpu_seconds": cpu, "served": tally["served"], "refused": tally["refused"]}
    return {**asdict(Summary.of(samples)), "stall": stall, "hostile": hostile}


async def _neighbours(bench: Bench) -> tuple[str, Json]:
    found = {}
    for name, noise in NOISES.items():
        harness.progress(f"Beside {name}")
        found[name] = await _beside(bench, noise)
    header = ["A neighbour beside", "Median", "p99", "p99 within 5 ms", "Loop stall", "The noise"]
    noise_text = "{cpu_seconds:.1f} s of CPU, {served} served, {refused} refused"
    lines = [
        [
            name,
            duration(each["median"]),
            duration(each["p99"]),
            verdict(each["p99"] <= NEIGHBOUR_P99),
            duration(each["stall"]),
            noise_text.format(**each["hostile"]),
        ]
        for name, each in found.items()
    ]
    return table(header, lines), found


async def _recovery(bench: Bench) -> tuple[str, Json]:
    harness.progress("Killing the worker")
    hooks, samples = bench.hooks(25), []
    async with modhost.start() as peer, bench.chain(peer, hooks) as chain:
        for e in itertools.islice(work.events(), bench.rounds):
            samples.append(await peer.time_recovery(chain, hooks, e))
            await anyio.sleep(bench.seconds * 8)
    found = Summary.of(samples)
    line = [duration(found.median), duration(found.p99), verdict(found.p99 <= RECOVERY)]
    header = ["After a worker's death", "Median", "Worst", "Within 500 ms"]
    return table(header, [["service is back, 25 mods", *line]]), asdict(found)


def _held(host: Host) -> dict[str, int]:
    gc.collect()
    held = {}
    for name, pid in (("host", os.getpid()), ("worker", host.worker_pids[0])):
        process = psutil.Process(pid)
        memory = process.memory_info()
        held[f"{name} memory"] = memory.rss - memory.shared
        held[f"{name} threads"] = process.num_threads()
        held[f"{name} descriptors"] = process.num_fds()
    return held


async def _cycle(bench: Bench, chain: modhost.Chain, language: work.Language, trap: Path) -> None:
    """A new mod runs a hook, above one that traps. Both are then unloaded."""
    async with AsyncExitStack() as stack:
        hook = bench.hooks(1, language=language)[0]
        for path in (modhost.write(hook, bench.folder / "above"), trap):
            mod = await chain.load(path)
            stack.push_async_callback(mod.unload)
        work.expect("deny" in await chain.call(next(work.events())), True)
        work.expect(mod.status, "crashed")


async def _growth(bench: Bench) -> tuple[str, Json]:
    harness.progress("Loading, crashing and unloading")
    half = 15 if bench.quick else 1_000
    trap = save(bench.folder / "trap", ".wasm", guests.module(_TRAP))
    languages, readings = itertools.cycle(work.LANGUAGES), []
    async with modhost.start() as peer, peer.chain() as chain:
        pids = peer.host.worker_pids
        for cycles in (half // 5, half, half):  # The first batch fills the caches.
            for language in itertools.islice(languages, cycles):
                await _cycle(bench, chain, language, trap)
            await anyio.sleep(bench.seconds * 4)
            readings.append(_held(peer.host))
        work.expect(peer.host.worker_pids, pids)
    found = {name: [each[name] for each in readings] for name in readings[0]}
    header = ["Load, crash, unload", "Warm", f"After {half:,}", f"After {2 * half:,}", "Growth"]
    lines = [
        [name, *map(megabytes if "memory" in name else str, [*held, held[-1] - held[0]])]
        for name, held in found.items()
    ]
    return table(header, lines), found


PARTS = {
    "neighbour": _neighbours,
    "excess": beside_each_excess,
    "frameworks": beside_each_framework,
    "recovery": _recovery,
    "growth": _growth,
}


@click.command()
@harness.some_of("--only", "parts", list(PARTS), "The parts")
@harness.quick_option
@harness.out_option
def main(parts: list[str], quick: bool, out: Path | None) -> None:
    """Measure a neighbour's latency, the time to recover, and leaks."""
    with harness.scratch(quick) as bench:
        done = {part: asyncio.run(PARTS[part](bench)) for part in parts}
    text = "\n\n".join(text for text, _ in done.values())
    harness.publish("isolation", text, {part: data for part, (_, data) in done.items()}, out, quick)


if __name__ == "__main__":
    main()
