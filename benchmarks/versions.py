"""`python -m benchmarks.versions`: the cost of dispatch, beside release 0.1.0."""

import asyncio
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click

from benchmarks import harness, release, work
from benchmarks.harness import ROOT, Bench, Sampler, table, verdict
from benchmarks.peers import modhost, save
from benchmarks.work import Json, Language, Style
from modhost import Trace
from modhost._cli.timing import duration, latencies

_CHUNKS = 200
_SAMPLES = ("force-push-guard", "secret-redactor", "loop-breaker", "call-tally")
_TRY = """def register(on):
    @on("tool.call")
    async def hook(api, e, next):
        try:
            return await next(e)
        except TimeoutError:
            return {{"deny": "hook {} timed out"}}
"""
_READER = """def register(on):
    @on("tool.call")
    async def hook(api, e, next):
        result = await next(e)
        return {{"deny": "hook {}"}} if "BEGIN PRIVATE KEY" in result["result"] else result
"""
_SHOUT = """def register(on):
    @on("turn.step")
    async def shout(api, e, next):
        async for chunk in next(e):
            yield {{**chunk, "text": chunk["text"].upper()}}
"""


@asynccontextmanager
async def _session(bench: Bench, source: str, count: int) -> AsyncIterator[Any]:
    async with modhost.start() as peer, peer.chain() as chain:
        for serial in range(count):
            await chain.load(save(bench.folder / f"mod-{serial}", ".py", source.format(serial)))
        yield chain.session


def _timing(bench: Bench, call: work.Call, events: Iterator[Json], check: Any) -> Sampler:
    return partial(latencies, call, events, check, bench.seconds)


@asynccontextmanager
async def hooks(
    bench: Bench, count: int, style: Style, language: Language, how: str = ""
) -> AsyncIterator[Sampler]:
    settings = {"on_record": lambda record: None} if how == "recorded" else {}
    async with (
        modhost.start(**settings) as peer,
        bench.chain(peer, bench.hooks(count, style, language)) as chain,
    ):
        if how == "at once":
            rate = bench.throughput(chain.call)

            async def seconds_each() -> list[float]:
                return [1 / each for each in await rate()]

            yield seconds_each
        elif how == "traced":
            session = chain.session
            yield bench.latency(
                lambda e: session.dispatch("tool.call", e, work.core, trace=Trace())
            )
        else:
            yield bench.latency(chain.call)


@asynccontextmanager
async def store_get(bench: Bench) -> AsyncIterator[Sampler]:
    async with hooks(bench, 1, "tail", "python") as bare, hooks(bench, 1, "store", "python") as get:

        async def sample() -> list[float]:
            base = median(await bare())
            return [seconds - base for seconds in await get()]

        yield sample


@asynccontextmanager
async def with_try(bench: Bench) -> AsyncIterator[Sampler]:
    async with _session(bench, _TRY, 25) as session:
        yield bench.latency(partial(session.dispatch, "tool.call", core=work.core))


@asynccontextmanager
async def large_result(bench: Bench, size: int, as_objects: bool) -> AsyncIterator[Sampler]:
    rows = [{"id": 100_000 + n, "name": "row", "ok": True} for n in range(size // 37)]
    result = {"result": rows if as_objects else "a line of 20 bytes\n" * (size // 20)}

    async def core(e: Json) -> Json:
        return result

    async with _session(bench, _READER, 3) as session:
        call = partial(session.dispatch, "tool.call", core=core)
        yield _timing(bench, call, work.events(), lambda e, answer: work.expect(answer, result))


@asynccontextmanager
async def chunks(bench: Bench) -> AsyncIterator[Sampler]:
    async def core(e: Json, emit: Callable[[Json], Awaitable[None]]) -> Json:
        for _ in range(_CHUNKS):
            await emit({"kind": "text", "index": 0, "text": "word "})
        return {"answer": "done"}

    async def call(e: Json) -> list[str]:
        texts = []

        async def into(chunk: Json) -> None:
            texts.append(chunk["text"])

        await session.stream("turn.step", e, core, into=into)
        return texts

    async def sample() -> list[float]:
        return [seconds / _CHUNKS for seconds in await streams()]

    async with _session(bench, _SHOUT, 1) as session:
        steps = itertools.repeat({"model": "small"})
        streams = _timing(bench, call, steps, lambda e, got: work.expect(got, ["WORD "] * _CHUNKS))
        yield sample


def _coding_session() -> list[tuple[Json, str]]:
    """An agent's calls as it looks over this repository, each with the tool's true output."""
    calls: list[tuple[Json, str]] = []
    for path in sorted((ROOT / "host/modhost/_dispatch").glob("*.py")):
        text, name = path.read_text(), str(path.relative_to(ROOT))
        found = "\n".join(line for line in text.splitlines() if "def " in line)
        edit = {"file_path": name, "old_string": text[:300], "new_string": text[:280]}
        calls += [
            ({"tool": "Read", "file_path": name}, text),
            ({"tool": "Grep", "pattern": "def ", "path": name}, found),
            ({"tool": "Edit", **edit}, f"Edited {name}"),
            ({"tool": "Bash", "command": f"git add {name} && git push origin topic"}, "Done"),
        ]
    return calls


@asynccontextmanager
async def real_work(bench: Bench, samples: str) -> AsyncIterator[Sampler]:
    """A sample is the mean over the whole mix, so that its large results count."""
    calls = _coding_session()

    async def replay(_: Json) -> None:
        for e, output in calls:
            answer = await chain.session.dispatch(
                "tool.call", e, lambda e, text=output: {"result": text}
            )
            work.expect("result" in answer, True)

    async def sample() -> list[float]:
        return [seconds / len(calls) for seconds in await replays()]

    async with modhost.start() as peer, peer.chain() as chain:
        for name in _SAMPLES:
            await chain.load(Path(samples, name))
        forced = await chain.call({"tool": "Bash", "command": "git push --force origin main"})
        work.expect("deny" in forced, True)
        replays = _timing(bench, replay, itertools.repeat({}), lambda e, answer: None)
        yield sample


class Row(NamedTuple):
    """The target is to be `factor` times as quick as the release, or as `against` on this tree."""

    title: str
    factor: float
    setup: release.Setup
    arguments: tuple[object, ...] = ()
    against: tuple[object, ...] | None = None


_TAIL = (25, "tail", "python")
ROWS = {
    "one": Row("1 Python hook", 2, hooks, (1, "tail", "python")),
    "tail": Row("25 Python hooks", 2, hooks, _TAIL),
    "js": Row("25 JavaScript hooks", 2, hooks, (25, "tail", "javascript")),
    "result": Row("25 that read the result", 2.5, hooks, (25, "result", "python")),
    "try": Row("25 with a try around next", 2.5, with_try),
    "compiled": Row("25 compiled hooks", 2, hooks, (25, "tail", "compiled")),
    "other-tool": Row("25 mods that match another tool", 1, hooks, (25, "other-tool", "python")),
    "other-event": Row("25 mods on another event", 1, hooks, (25, "other-event", "python")),
    "store": Row("One store.get, added cost", 2.5, store_get),
    "throughput": Row("100 at once through 5, each", 2, hooks, (5, "tail", "python", "at once")),
    "text-64k": Row("64 KB of text through 3 readers", 3, large_result, (64_000, False)),
    "objects-64k": Row("64 KB of objects through 3 readers", 3, large_result, (64_000, True)),
    "text-4m": Row("4 MB of text through 3 readers", 3, large_result, (4_000_000, False)),
    "objects-4m": Row("4 MB of objects through 3 readers", 3, large_result, (4_000_000, True)),
    "chunk": Row("A chunk through a rewriting hook", 3, chunks),
    "real": Row("A coding session's call, 4 samples", 1, real_work),
    "traced": Row("25 traced, beside untraced", 1 / 1.15, hooks, (*_TAIL, "traced"), _TAIL),
    "recorded": Row("25 recorded, beside unrecorded", 1 / 1.15, hooks, (*_TAIL, "recorded"), _TAIL),
}


async def _measure(bench: Bench, row: Row) -> Json:
    python = release.install(bench) if row.against is None else sys.executable
    # Both run the release's samples, since today's may use calls that it lacks.
    arguments = (
        (str(Path(python).parents[2] / "mods"),) if row.setup is real_work else row.arguments
    )
    contestants = {"now": (sys.executable, arguments), "other": (python, row.against or arguments)}
    async with AsyncExitStack() as stack:
        samplers = {
            name: await stack.enter_async_context(release.in_child(own, bench, row.setup, *given))
            for name, (own, given) in contestants.items()
        }
        found = await bench.in_rounds(samplers)
    times = harness.paired_ratio(found["other"], found["now"])
    return {name: asdict(harness.pooled(each)) for name, each in found.items()} | {"times": times}


@click.command()
@harness.some_of("--only", "keys", list(ROWS), "The rows")
@harness.quick_option
@harness.out_option
def main(keys: list[str], quick: bool, out: Path | None) -> None:
    """Time dispatches on the working tree and on the release, taking turns."""
    found, lines = {}, []
    with harness.scratch(quick) as bench:
        for key in keys:
            harness.progress((row := ROWS[key]).title)
            found[key] = each = asyncio.run(_measure(bench, row))
            medians = [duration(each[name]["median"]) for name in ("now", "other")]
            target = f"{row.factor:.2g}: {verdict(each['times'] >= row.factor)}"
            lines.append([row.title, *medians, f"{each['times']:.2f}", target])
    header = ["Work", "Now", f"{release.VERSION}, or without", "Times as quick", "Target"]
    harness.publish("versions", table(header, lines), found, out, quick)


if __name__ == "__main__":
    main()
