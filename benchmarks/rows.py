"""The rows of the comparison: what each measures, and its target."""

import asyncio
import re
import statistics
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, Literal

import anyio

from benchmarks import fresh, work
from benchmarks.harness import ROOT, Bench, Sampler, modhost_command, module_command
from benchmarks.peers import PEERS, SANDBOXES, Chain, Peer
from benchmarks.work import Call, Json, Language, Style

_POOL_SIZES = (1, 2, 4, 16)


@dataclass(frozen=True)
class Entry:
    """One peer in one row. What it loads lasts until the row ends."""

    bench: Bench
    name: str
    peer: Peer
    stack: AsyncExitStack

    async def chain(
        self, count: int, style: Style = "tail", language: Language = "python"
    ) -> Chain:
        hooks = self.bench.hooks(count, style, language)
        return await self.stack.enter_async_context(self.bench.chain(self.peer, hooks))

    def fresh_process(self, plugins: int) -> list[str]:
        paths = [self.bench.write(self.peer, hook) for hook in self.bench.hooks(plugins)]
        return module_command("benchmarks.fresh", self.name, *paths)


def _once(measure: Callable[[], Awaitable[float]]) -> Sampler:
    """For what takes seconds and hardly varies: one sample, in the first round that counts."""
    rounds = 0

    async def sample() -> list[float]:
        nonlocal rounds
        rounds += 1
        return [await measure()] if rounds == 2 else []

    return sample


async def _number_after(pattern: str, command: list[str]) -> float:
    done = await anyio.run_process(command, cwd=ROOT, stderr=subprocess.STDOUT, check=False)
    found = re.search(pattern + r"(-?[\d.]+)", output := done.stdout.decode())
    if done.returncode or not found:
        raise work.WrongAnswer(f"exit code {done.returncode}: {output[-300:]}")
    return float(found[1])


async def _dispatch(count: int, style: Style, language: Language, entry: Entry) -> Sampler:
    return entry.bench.latency((await entry.chain(count, style, language)).call)


async def _test_kit(entry: Entry) -> Sampler:
    if entry.name != "modhost":
        return await _dispatch(25, "tail", "javascript", entry)

    async def measure() -> float:
        command = modhost_command("test", "tests/conformance/chain-timing")
        return await _number_after("hooks=25 median_us=", command) / 1e6

    return _once(measure)


async def _store_get(entry: Entry) -> Sampler:
    without = await _dispatch(1, "tail", "python", entry)
    with_get = await _dispatch(1, "store", "python", entry)

    async def sample() -> list[float]:
        base = statistics.median(await without())
        return [seconds - base for seconds in await with_get()]

    return sample


async def _unmatched(style: Style, entry: Entry) -> Sampler:
    if entry.name == "modhost":
        return await _dispatch(25, style, "python", entry)
    return await _dispatch(1, "tail", "python", entry)


async def _load(entry: Entry) -> Sampler:
    async def sample() -> list[float]:
        hooks, samples = entry.bench.hooks(10), []
        async with entry.peer.chain() as chain:
            for hook in hooks:
                path = entry.bench.write(entry.peer, hook)
                start = perf_counter()
                await chain.load(path)
                samples.append(perf_counter() - start)
            await work.prove(chain.call, hooks)
        return samples[1:]

    return sample


async def _memory(entry: Entry) -> Sampler:
    command = entry.fresh_process(fresh.SETTLING + (5 if entry.bench.quick else 25))
    return _once(partial(_number_after, "bytes ", command))


def _pooled(chains: list[Chain]) -> Call:
    idle: asyncio.LifoQueue[Chain] = asyncio.LifoQueue()
    for chain in chains:
        idle.put_nowait(chain)

    async def call(e: Json) -> Any:
        chain = await idle.get()
        try:
            return await chain.call(e)
        finally:
            idle.put_nowait(chain)

    return call


async def _throughput(entry: Entry) -> Sampler:
    if entry.peer.overlaps:
        return entry.bench.throughput((await entry.chain(5)).call)
    sizes = _POOL_SIZES[: 2 if entry.bench.quick else None]
    chains = [await entry.chain(5) for _ in range(max(sizes))]
    pools = [entry.bench.throughput(_pooled(chains[:size])) for size in sizes]
    trials = [await pool() for pool in pools]
    return pools[trials.index(max(trials))]


async def _warm_start(entry: Entry) -> Sampler:
    command = entry.fresh_process(1)

    async def sample() -> list[float]:
        start = perf_counter()
        child = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=subprocess.PIPE)
        assert child.stdout
        async for line in child.stdout:
            if line == b"answered\n":
                break
        seconds = perf_counter() - start
        await child.communicate()
        work.expect(child.returncode, 0)
        return [seconds]

    return sample


@dataclass(frozen=True)
class Row:
    """The target is to be `factor` times as good as the best of `against`, or at most `most`."""

    key: str
    title: str
    prepare: Callable[[Entry], Awaitable[Sampler]]
    factor: float = 1
    against: tuple[str, ...] = SANDBOXES
    most: float | None = None
    unit: Literal["seconds", "bytes", "per second"] = "seconds"
    peers: tuple[str, ...] = PEERS


_RESIDENT = (*SANDBOXES, "node", "pluggy")  # A process per hook loads nothing ahead of a call.
_beside_pluggy = partial(Row, factor=0.5, against=("pluggy",), peers=("pluggy",))

ROWS = (
    Row("one", "1 Python hook", partial(_dispatch, 1, "tail", "python"), 3),
    Row("tail", "25 Python hooks", partial(_dispatch, 25, "tail", "python"), 8),
    Row("result", "25 that also read the result", partial(_dispatch, 25, "result", "python"), 3),
    Row("js", "25 JavaScript hooks", partial(_dispatch, 25, "tail", "javascript"), 6),
    Row("chain-timing", "25 JavaScript hooks under modhost test", _test_kit, 5, peers=SANDBOXES),
    Row("compiled", "25 compiled hooks", partial(_dispatch, 25, "tail", "compiled"), 16),
    Row("store", "One store.get, added cost", _store_get),
    _beside_pluggy("other-event", "25 mods hook another event", partial(_unmatched, "other-event")),
    _beside_pluggy("other-tool", "25 mods match another tool", partial(_unmatched, "other-tool")),
    Row("load", "Loading one more Python mod", _load, 2, ("eryx",), peers=_RESIDENT),
    Row("memory", "Private memory of one more", _memory, most=2e6, unit="bytes", peers=_RESIDENT),
    Row("throughput", "100 at once through 5 hooks", _throughput, 6, unit="per second"),
    Row("start", "Warm start to the first answer", _warm_start, 1, ("eryx",)),
)  # fmt: skip
