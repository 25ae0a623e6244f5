"""`python -m benchmarks.installed`: what installed mods, records and shadows cost."""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import anyio

from benchmarks import work
from benchmarks.conversations import SAMPLES
from benchmarks.findings import Finding, rows_command
from benchmarks.harness import ROOT, Bench, Sampler
from benchmarks.work import Json
from modhost import Host, Session
from modhost._cli.timing import Summary, duration

_PATHS = [ROOT / "mods" / name for name in SAMPLES]
_GUARD = "force-push-guard"
_HARMFUL = {"tool": "Bash", "command": "git push --force"}
_COUNTER = b"""def register(on):
    @on("tool.call")
    async def count(api, e, next):
        return {"result": await api.store.increment("calls")}
"""


async def _install(host: Host, tenant: str, paths: list[Path] = _PATHS) -> None:
    for path in paths:
        await host.tenant(tenant).install(path, id=path.name)


async def _load(session: Session) -> None:
    for path in _PATHS:
        await session.load(path)


async def _call(session: Session, e: Json) -> None:
    work.check(e, await session.dispatch("tool.call", e, work.core))


async def _prove(session: Session) -> None:
    work.expect(list(await session.dispatch("tool.call", _HARMFUL, work.core)), ["deny"])


def _sampler(bench: Bench, step: Callable[[Json], Awaitable[None]], pause: float = 0) -> Sampler:
    events = ({"tool": "Bash", "command": f"git log -{n}"} for n in itertools.count())

    async def sample() -> list[float]:
        samples, end = [], perf_counter() + bench.seconds + 5 * pause
        while (start := perf_counter()) < end or not samples:
            await step(next(events))
            samples.append(perf_counter() - start)
            if pause:
                await anyio.sleep(pause)
        return samples

    return sample


async def _compare(bench: Bench, rival: str, samplers: list[Sampler], most: float) -> Finding:
    found = await bench.interleave(dict(zip(("ours", rival), samplers, strict=True)))
    ratio = found["ours"].median / found[rival].median
    beside = f"{rival}: {duration(found[rival].median)}, {ratio:.2f}x"
    data = {name: asdict(summary) for name, summary in found.items()} | {"ratio": ratio}
    return Finding(duration(found["ours"].median), beside, f"at most {most}x", ratio <= most, data)


async def _recorded(bench: Bench) -> Finding:
    latest: deque[Any] = deque(maxlen=100)
    async with Host(on_record=latest.append) as host, Host() as plain:
        await _install(host, "recorded")
        async with host.session("recorded") as recorded, plain.session("plain") as unrecorded:
            await _load(unrecorded)
            samplers = [_sampler(bench, partial(_call, each)) for each in (recorded, unrecorded)]
            found = await _compare(bench, "no records", samplers, 1.15)
            work.expect(latest[-1].kind, "decision")
            return found


async def _shadowed(pause: float, paths: list[Path], bench: Bench) -> Finding:
    store = bench.folder / f"shadowed-{pause}-{len(paths)}.db"
    async with Host(store=store) as host, AsyncExitStack() as stack:
        samplers, tenant = [], host.tenant("shadowed")
        for name in (tenant.name, "unshadowed"):
            await _install(host, name, paths)
            session = await stack.enter_async_context(host.session(name))
            await _prove(session)
            samplers.append(_sampler(bench, partial(_call, session), pause))
        await tenant.install(_COUNTER, filename=f"{_GUARD}.py", id=_GUARD, shadow=True)
        found = await _compare(bench, "no shadow", samplers, 1.1)
        with anyio.fail_after(30):
            while f"{_GUARD}@shadow" not in await host.export_store(tenant.name):
                await anyio.sleep(0.05)
        return found


async def _changing(bench: Bench) -> Finding:
    count, most, lags = 50 if bench.quick else 20_000, 0.025, [0.0]

    async def watch_loop() -> None:
        while True:
            start = perf_counter()
            await anyio.sleep(0.001)
            lags.append(perf_counter() - start - 0.001)

    async with Host() as host:
        tenant = host.tenant("changing")
        await tenant.install(ROOT / "mods/call-tally", id="tally")
        sessions = [await host.session(tenant.name).__aenter__() for _ in range(count)]
        async with anyio.create_task_group() as group:
            group.start_soon(watch_loop)
            start = perf_counter()
            await tenant.install(ROOT / "mods" / _GUARD, id="guard")
            took = perf_counter() - start
            for session in sessions[:: count // 10]:
                await _prove(session)
            group.cancel_scope.cancel()
    beside = f"{count:,} sessions; the install took {duration(took)}"
    data = {"sessions": count, "lag": max(lags), "seconds": took}
    return Finding(
        duration(max(lags)), beside, f"at most {duration(most)}", max(lags) <= most, data
    )


async def _counting(bench: Bench) -> Finding:
    count, samples = 20 if bench.quick else 3_000, []
    async with Host() as host:
        await host.tenant("counting").install(_COUNTER, filename="counter.py", id="counter")
        sessions = [await host.session("counting").__aenter__() for _ in range(count)]
        for round in range(3):
            start = perf_counter()
            calls = (each.dispatch("tool.call", _HARMFUL, work.core) for each in sessions)
            sums = sorted(answer["result"] for answer in await asyncio.gather(*calls))
            samples.append(perf_counter() - start)
            work.expect(sums, list(range(round * count + 1, (round + 1) * count + 1)))
    found = Summary.of(samples)
    return Finding(duration(found.median), f"{count:,} sessions", "", None, asdict(found))


ROWS = {
    "records": ("A call through five installed samples, with on_record", _recorded),
    "shadow": ("A call with a shadow, back to back", partial(_shadowed, 0, _PATHS)),
    "shadow-paced": ("The same, with 15 ms between calls", partial(_shadowed, 0.015, _PATHS)),
    "shadow-one": ("Back to back, with one mod", partial(_shadowed, 0, [ROOT / "mods" / _GUARD])),
    "change": ("The loop's worst lag during an install", _changing),
    "count": ("Every session increments one key at once", _counting),
}


main = rows_command("installed", ROWS, "Measure installed mods, with the default limits.")


if __name__ == "__main__":
    main()
