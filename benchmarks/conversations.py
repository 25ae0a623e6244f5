"""`python -m benchmarks.conversations`: what a session for each conversation costs."""

import gc
import importlib.util
import itertools
import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter

import anyio
import psutil

from benchmarks import peers, release, work
from benchmarks.findings import Finding, rows_command
from benchmarks.harness import ROOT, Bench, Sampler, megabytes
from benchmarks.peers import modhost
from benchmarks.work import Json
from modhost import Host, Limits, Session
from modhost._cli.timing import Summary, duration, latencies

SAMPLES = ("call-tally", "loop-breaker", "force-push-guard", "ask-first", "secret-redactor")
_SQL_GUARD = """\
import sqlglot
from sqlglot import exp

def register(on):
    @on("tool.call")
    async def guard(api, e, next):
        if any(isinstance(each, exp.Drop) for each in sqlglot.parse(e["query"])):
            return {"deny": "No dropping."}
        return await next(e)
"""
_ORDINARY = {"tool": "Bash", "command": "ls -la", "query": "select a from b where c = 1"}
_HARMFUL = {"tool": "Bash", "command": "git push --force", "query": "drop table b"}


def _samples(root: Path = ROOT) -> list[str]:
    return [str(root / "mods" / name) for name in SAMPLES]


def _sql_guard(bench: Bench) -> list[str]:
    spec = importlib.util.find_spec("sqlglot")
    if spec is None or spec.origin is None:
        raise ImportError("sqlglot is not installed")
    folder = bench.folder / "sqlglot-guard"
    only_source = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(spec.origin).parent, folder / "vendor/sqlglot", ignore=only_source)
    for path, text in {
        ".claude-plugin/plugin.json": '{"name": "sqlglot-guard"}',
        "hooks/hooks.json": '{"modules": ["./guard.py"]}',
        "hooks/guard.py": _SQL_GUARD,
    }.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)
    return [str(folder)]


async def _load(session: Session, mods: list[str]) -> None:
    for mod in mods:
        await session.load(mod)


async def _call(session: Session) -> None:
    work.check(_ORDINARY, await session.dispatch("tool.call", _ORDINARY, work.core))


async def _prove(session: Session) -> None:
    answer = await session.dispatch("tool.call", _HARMFUL, work.core)
    work.expect(list(answer), ["deny"])


async def _timed(step: Callable[[], Awaitable[object]], seconds: float) -> list[float]:
    """`step` checks its own answer."""
    return await latencies(lambda _: step(), itertools.count(), lambda *_: None, seconds)


@asynccontextmanager
async def conversing(
    bench: Bench, mods: list[str], limits: Json, installed: bool
) -> AsyncIterator[Sampler]:
    async with Host(limits=Limits(**limits)) as host:
        tenant = "installing" if installed else "acme"
        for mod in mods if installed else ():
            await host.tenant(tenant).install(mod, id=Path(mod).name)

        async def converse(ask: Callable[[Session], Awaitable[None]] = _call) -> None:
            async with host.session(tenant) as session:
                await _load(session, [] if installed else mods)
                await ask(session)

        await converse(_prove)
        yield lambda: _timed(converse, bench.seconds * 2)


def _against(found: dict[str, Summary], rival: str, factor: float, absent: str = "") -> Finding:
    ours, target = duration(found["modhost"].median), f"{factor:g}x {rival}"
    data = {name: asdict(summary) for name, summary in found.items()}
    if rival not in found:
        return Finding(ours, f"{rival} is MISSING ({absent})", target, None, data)
    ratio = found[rival].median / found["modhost"].median
    beside = f"{rival}: {duration(found[rival].median)}, {ratio:.1f}x"
    return Finding(ours, beside, target, ratio >= factor, data | {"ratio": ratio})


async def _beside_release(
    bench: Bench, mods: list[str], factor: float, limits: Json, installed: bool = False
) -> Finding:
    """`limits` are for the release alone, which always loads its mods in each session."""
    contestants, absent = {"modhost": (sys.executable, {})}, ""
    try:
        contestants[release.VERSION] = release.install(bench), limits
    except FileNotFoundError as error:
        absent = str(error)
    async with AsyncExitStack() as stack:
        samplers = {
            name: await stack.enter_async_context(
                release.in_child(
                    python, bench, conversing, mods, settings, installed and name == "modhost"
                )
            )
            for name, (python, settings) in contestants.items()
        }
        return _against(await bench.interleave(samplers), release.VERSION, factor, absent)


async def _five_samples(bench: Bench, installed: bool = False) -> Finding:
    """Both run the release's samples, since today's may use calls that it lacks."""
    root = ROOT
    with suppress(FileNotFoundError):
        root = Path(release.install(bench)).parents[2]
    return await _beside_release(bench, _samples(root), 10, {}, installed)


async def _sqlglot(bench: Bench) -> Finding:
    return await _beside_release(bench, _sql_guard(bench), 200, {"memory_bytes": 256 << 20})


def _first_answers(bench: Bench, peer: peers.Peer) -> Sampler:
    [hook], events = bench.hooks(1), work.events()
    path = bench.write(peer, hook)

    async def sample() -> list[float]:
        samples = []
        for e in itertools.islice(events, 10):
            async with peer.chain() as chain:
                start = perf_counter()
                await chain.load(path)
                answer = await chain.call(e)
                samples.append(perf_counter() - start)
                work.check(e, answer)
                await work.prove(chain.call, [hook])
        return samples

    return sample


class _OneTenant(modhost.Modhost):
    @asynccontextmanager
    async def chain(self) -> AsyncIterator[modhost.Chain]:
        async with self.host.session("acme") as session:
            yield modhost.Chain(session)


async def _seen_before(bench: Bench) -> Finding:
    async with AsyncExitStack() as stack:
        host, absent = await stack.enter_async_context(Host()), ""
        samplers = {"modhost": _first_answers(bench, _OneTenant(host))}
        try:
            eryx = await stack.enter_async_context(peers.start("eryx"))
            samplers["eryx"] = _first_answers(bench, eryx)
        except ImportError as error:
            absent = str(error)
        return _against(await bench.interleave(samplers), "eryx", 2, absent)


def _held_bytes(host: Host) -> int:
    """Both processes' own pages, their page tables, and the templates, which are neither's."""
    total = 0
    for descriptor in Path(f"/proc/{host.worker_pids[0]}/fd").iterdir():
        with suppress(FileNotFoundError):  # Closed meanwhile.
            total += descriptor.stat().st_blocks * 512 * ("memfd:" in os.readlink(descriptor))
    for pid in (os.getpid(), *host.worker_pids):
        memory = psutil.Process(pid).memory_info()
        tables = Path(f"/proc/{pid}/status").read_text().partition("VmPTE:")[2].split()[0]
        total += memory.rss - memory.shared + int(tables) * 1024
    return total


async def _many_open(bench: Bench) -> Finding:
    count, most, mods = 100 if bench.quick else 20_000, 2.5e9, _samples()
    async with Host() as host:
        async with AsyncExitStack() as stack:
            sessions, peak, start = [], 0, perf_counter()
            for number in range(1, count + 1):
                sessions.append(session := await stack.enter_async_context(host.session("acme")))
                await _load(session, mods)
                await _call(session)
                if number % 100 == 0:
                    peak = max(peak, _held_bytes(host))
            seconds = perf_counter() - start
            for session in sessions[:: count // 20]:
                tally = await session.dispatch("command.run", {"command": "tally", "args": ""})
                work.expect(tally, {"text": "1 in all: Bash 1"})
        del sessions
        await anyio.sleep(0 if bench.quick else 1.5 * host.limits.idle_ms / 1000)
        gc.collect()  # Until then, Python's free lists keep its arenas from the system.
        left = _held_bytes(host)
    beside = f"{count:,} opened in {duration(seconds)}; {megabytes(left)} once all are closed"
    data = {"conversations": count, "peak_bytes": peak, "left_bytes": left, "seconds": seconds}
    return Finding(megabytes(peak), beside, f"at most {megabytes(most)}", peak <= most, data)


async def _parked(bench: Bench) -> Finding:
    """In both cases the call is the first in a while, and other sessions have come and gone."""
    mods, most, limits = [str(ROOT / "mods/force-push-guard")], 1.5, Limits()
    samples: dict[str, list[float]] = {"new": [], "parked": []}
    async with Host() as host, AsyncExitStack() as stack:
        pairs = []
        for _ in range(bench.rounds * 20):
            pair = [await stack.enter_async_context(host.session("acme")) for _ in samples]
            for session in pair:
                await _load(session, mods)
            await _call(pair[1])
            pairs.append(dict(zip(samples, pair, strict=True)))
        await anyio.sleep(limits.idle_ms / 1000 * 2 + 1)
        for turn, sessions in enumerate(pairs):
            for name in sorted(sessions, reverse=bool(turn % 2)):
                samples[name] += await _timed(lambda: _call(sessions[name]), 0)  # noqa: B023
                await _prove(sessions[name])
    new, parked = (Summary.of(samples[name]) for name in ("new", "parked"))
    ratio = parked.median / new.median
    beside = f"a new clone: {duration(new.median)}, {ratio:.2f}x"
    data = {"new": asdict(new), "parked": asdict(parked), "ratio": ratio}
    return Finding(duration(parked.median), beside, f"at most {most}x", ratio <= most, data)


async def _recovery(bench: Bench) -> Finding:
    count, most, samples = 10 if bench.quick else 1_500, 0.5, []
    async with modhost.start() as peer, AsyncExitStack() as stack:
        tenants = []
        for _ in range(count):
            hooks = bench.hooks(3)
            tenants.append((await stack.enter_async_context(bench.chain(peer, hooks)), hooks))
        chosen = tenants[:: 1 - count // bench.rounds][: bench.rounds]
        for (chain, hooks), e in zip(chosen, work.events(), strict=False):
            samples.append(await peer.time_recovery(chain, hooks, e))
    found = Summary.of(samples)
    beside = f"the worst of {len(samples)} among {count:,}; median {duration(found.median)}"
    target = f"at most {duration(most)}"
    return Finding(duration(found.p99), beside, target, found.p99 <= most, asdict(found))


ROWS = {
    "samples": ("Open, load five samples, one call, close", _five_samples),
    "installed": ("The same, with them installed", partial(_five_samples, installed=True)),
    "sqlglot": ("Open, load a guard on sqlglot, one call, close", _sqlglot),
    "seen": ("Load a mod seen before, and its first answer", _seen_before),
    "open": ("Open conversations of five mods, each used once", _many_open),
    "parked": ("The first call to a parked mod", _parked),
    "recovery": ("An active tenant after kill -9 of the worker", _recovery),
}


main = rows_command("conversations", ROWS, "Measure conversations, with the default limits.")


if __name__ == "__main__":
    main()
