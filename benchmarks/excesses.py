"""A neighbour's worst latency, and the embedder's, beside the most that a tenant may ask for."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import anyio
import psutil

from benchmarks import harness, work
from benchmarks.harness import Bench, megabytes, table
from benchmarks.large_answers import FRAMEWORKS, large_answer
from benchmarks.work import Json
from modhost import Host, Limits
from modhost._cli.timing import Summary, duration
from modhost.chaos._excesses import EXCESSES, TENANT, Glutton

_PAUSE = 0.002
# In bytes. An empty list has three, and counts as two values.
_MOST_CONTAINERS = 3 * (Limits().message_values // 2 - 100)
_MOST_DISPATCHES = Limits().queued_dispatches
_NO_MODS = "tasks"  # What the embedder's own tasks cost its garbage collector.
_NEIGHBOUR = 'def register(on): on("tool.call", lambda api, e, next: next(e))'

_Excess = Callable[[], Awaitable[int]]  # Returns how many writes were lost.


class _Row(NamedTuple):
    """`size` and `at_once` take the place of those that chaos uses for this kind of excess."""

    title: str
    kind: str
    size: int | None = None
    at_once: int | None = None
    answer: str | None = None  # With one of `ANSWERS`, the kind is a framework.


_ROWS = [
    _Row("1,000 matchers of 80 names, 10,000 calls", "matchers", at_once=_MOST_DISPATCHES),
    _Row("Storing 8 MB of text", "large-text"),
    _Row("Storing 250,000 lists", "containers", _MOST_CONTAINERS),
    _Row("Storing 8 MB of lists, which is refused", "containers"),
    _Row("40 results of 250,000 lists", "large-result", _MOST_CONTAINERS, 40),
    _Row("Those results through `call_tool`", "large-merge", _MOST_CONTAINERS, 40),
    _Row("40 rewrites with 250,000 lists", "large-rewrite", _MOST_CONTAINERS, 40),
    _Row("Those rewrites through `call_tool`, with a schema", "large-edit", _MOST_CONTAINERS, 40),
    _Row("Hooks whose answers pass a limit only together", "joint-answers"),
    _Row("Pending calls of 8 MB", "pending-calls"),
    _Row("5,000 small pending calls", "pending-calls", 1),
    _Row("Pending calls of 230,000 lists", "pending-containers"),
    _Row("1,100 fetches that hang", "fetches"),
    _Row("10,000 dispatches that write state", "state", at_once=_MOST_DISPATCHES),
    _Row("30 loads of a zip of 3,500 files", "loads"),
    _Row("8 loads of 500 KB of TypeScript", "compiles"),
    _Row("3,000 sessions that end at once", "session-ends", at_once=3_000),
    _Row("To compare: 10,000 tasks that only sleep", _NO_MODS, 1, _MOST_DISPATCHES),
]
_ANSWER_ROWS = [
    *(_Row(f"{name}, a result of 160,000 rows", name, answer="values") for name in FRAMEWORKS),
    _Row("FastMCP, 24,000 rows as structured content", "FastMCP", answer="structure"),
    *(_Row(f"{name}, a result with 7 MB of text", name, answer="text") for name in FRAMEWORKS),
    *(_Row(f"{name}, a content block of 7 MB", name, answer="block") for name in FRAMEWORKS),
]


async def beside_each_excess(bench: Bench) -> tuple[str, Json]:
    return _beside_each(_ROWS[1:3] if bench.quick else _ROWS)


async def beside_each_framework(bench: Bench) -> tuple[str, Json]:
    return _beside_each(_ANSWER_ROWS[:1] if bench.quick else _ANSWER_ROWS)


def _beside_each(rows: list[_Row]) -> tuple[str, Json]:
    found = {}
    for row in rows:
        harness.progress(row.title)
        # A process of its own, or memory that an earlier row freed would hide this one's growth.
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            found[row.title] = child.submit(_measure, row).result()
    header = ["A neighbour beside", "Median", "Worst", "Worst loop lag"]
    header += ["Worst of either, but for full collections", "The embedder grew"]
    lines = [
        [
            name,
            *(duration(each[key]) for key in ("median", "worst", "lag", "own")),
            megabytes(each["grew"]),
        ]
        for name, each in found.items()
    ]
    return table(header, lines), found


def _measure(row: _Row) -> Json:
    with TemporaryDirectory() as folder:
        return asyncio.run(_beside(Path(folder), row))


def _excess(host: Host, folder: Path, row: _Row) -> AbstractAsyncContextManager[_Excess]:
    if row.answer is not None:
        return large_answer(host, folder, row.kind, row.answer)
    size, at_once = EXCESSES.get(row.kind, (0, 0))
    size, at_once = row.size or size, row.at_once or at_once
    if row.kind == _NO_MODS:
        return nullcontext(partial(_only_sleep, at_once))
    return nullcontext(partial(Glutton(host, folder).indulge, row.kind, size, at_once))


async def _beside(folder: Path, row: _Row) -> Json:
    """The neighbour pauses between calls, and the most that a pause overruns is the loop's lag."""
    (path := folder / "neighbour.py").write_text(_NEIGHBOUR)
    me, events, samples, lag, peak = psutil.Process(), work.events(), [], 0.0, 0
    own = 0.0
    async with (
        Host(store=folder / "store.db") as host,
        host.session("neighbour") as session,
        _excess(host, folder, row) as excess,
    ):
        await session.load(path)
        await session.dispatch("tool.call", next(events), work.core)
        gc.collect()  # Or the imports would bring on a full collection at some random point.
        before = me.memory_info().rss
        noise = asyncio.ensure_future(excess())
        while not noise.done():
            collections, start = _full_collections(), perf_counter()
            answer = await session.dispatch("tool.call", e := next(events), work.core)
            samples.append((answered := perf_counter()) - start)
            await anyio.sleep(_PAUSE)
            lag = max(lag, overrun := perf_counter() - answered - _PAUSE)
            if collections == _full_collections():
                own = max(own, samples[-1], overrun)
            work.check(e, answer)
            peak = max(peak, me.memory_info().rss - before)
        work.expect((noise.result(), host.status()["workers"][0]["strikes"]), (0, 0))
        if row.size == _MOST_CONTAINERS:  # It would cost far less if all were refused.
            failures = host.status()["tenants"][TENANT]["failures"]
            work.expect(sum(failures.values()) < (row.at_once or EXCESSES[row.kind][1]), True)
    found = {"median": Summary.of(samples).median, "worst": max(samples), "lag": lag}
    return found | {"own": own, "grew": peak}


async def _only_sleep(tasks: int) -> int:
    async with anyio.create_task_group() as group:
        for _ in range(tasks):
            group.start_soon(anyio.sleep, 2)
            await anyio.sleep(0)
    return 0


def _full_collections() -> int:
    """Each stops the process for as long as Python takes to visit all of its objects."""
    count: int = gc.get_stats()[-1]["collections"]
    return count
