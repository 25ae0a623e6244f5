"""`modhost bench`: what your own mods add to an event. The project's benchmarks measure with the
same functions."""

import itertools
import math
import statistics
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Self, TypeVar

import anyio
import click

from modhost._cli.common import TENANT, Setup, as_json, mod_options, say
from modhost._cli.echoing import echo_tool, fire, parse_object
from modhost._mod import Mod
from modhost._records import Notice
from modhost._session import Session

T = TypeVar("T")
AT_ONCE = 100
_TOOL_CALL = {"tool": "Bash", "command": "git status --short"}


@dataclass(frozen=True)
class Summary:
    median: float
    p99: float
    samples: int

    @classmethod
    def of(cls, samples: Iterable[float]) -> Self:
        """The p99 is by nearest rank, so of fewer than 100 samples it is the largest."""
        ordered = sorted(samples)
        p99 = ordered[math.ceil(len(ordered) * 99 / 100) - 1]
        return cls(statistics.median(ordered), p99, len(ordered))


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if abs(seconds) >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


async def latencies(
    call: Callable[[T], Awaitable[Any]],
    inputs: Iterator[T],
    check: Callable[[T, Any], object],
    seconds: float,
) -> list[float]:
    """Time one call after another, at least one. Making an input and checking are not timed."""
    samples, end = [], perf_counter() + seconds
    for given in inputs:
        start = perf_counter()
        answer = await call(given)
        now = perf_counter()
        samples.append(now - start)
        check(given, answer)
        if now >= end:
            break
    return samples


async def throughput(
    call: Callable[[T], Awaitable[Any]],
    inputs: Iterator[T],
    check: Callable[[T, Any], object],
    seconds: float,
) -> float:
    """Calls a second, with AT_ONCE in flight."""
    start, done = perf_counter(), 0

    async def caller() -> None:
        nonlocal done
        samples = await latencies(call, inputs, check, start + seconds - perf_counter())
        done += len(samples)

    async with anyio.create_task_group() as group:
        for _ in range(AT_ONCE):
            group.start_soon(caller)
    return done / (perf_counter() - start)


async def _load(setup: Setup, session: Session) -> dict[Mod, float]:
    load_seconds = {}
    for path, options in zip(setup.mods, setup.options_by_mod(), strict=True):
        start = perf_counter()
        mod = await session.load(path, grants=setup.grants, options=options)
        load_seconds[mod] = perf_counter() - start
    return load_seconds


async def _measure(setup: Setup, event: str, e: dict[str, Any], seconds: float) -> dict[str, Any]:
    inputs, answers = itertools.repeat(e), Counter[str]()
    failures: dict[str, str] = {}

    def tally(e: object, answer: object) -> None:
        answers["denied" if isinstance(answer, dict) and "deny" in answer else "other"] += 1

    def note_failure(notice: Notice) -> None:
        if notice.kind == "failure":
            failures.setdefault(notice.mod, notice.text)

    async with (
        setup.host() as host,
        host.session(TENANT, cores={"tool.call": echo_tool}, on_notice=note_failure) as session,
    ):
        load_seconds = await _load(setup, session)
        call = partial(fire, session, event, trace=None)
        await latencies(call, inputs, tally, seconds / 10)  # To warm up.
        before = {mod: mod.usage.cpu_ms for mod in load_seconds}
        latency = Summary.of(await latencies(call, inputs, tally, seconds))
        mods = [
            {
                "name": mod.name,
                "load_seconds": load_seconds[mod],
                "cpu_seconds": (mod.usage.cpu_ms - cpu_ms) / 1e3 / latency.samples,
            }
            for mod, cpu_ms in before.items()
        ]
        rate = await throughput(call, inputs, tally, seconds)
    return {
        "event": event,
        "latency_seconds": asdict(latency),
        "per_second": rate,
        "denied_share": answers["denied"] / answers.total(),
        "mods": mods,
        "failures": failures,
    }


def _show(report: dict[str, Any]) -> None:
    latency = Summary(**report["latency_seconds"])
    say(f"{report['event']}, {latency.samples:,} dispatches")
    say(f"  median      {duration(latency.median)}")
    say(f"  p99         {duration(latency.p99)}")
    say(f"  throughput  {report['per_second']:,.0f} a second, {AT_ONCE} at once")
    if report["denied_share"]:
        say(f"  denied      {report['denied_share']:.0%}")
    say()
    say(f"{'mod':<24} {'CPU an event':>12} {'load':>10}", bold=True)
    for mod in report["mods"]:
        cpu, load = duration(mod["cpu_seconds"]), duration(mod["load_seconds"])
        say(f"{mod['name']:<24} {cpu:>12} {load:>10}")


@click.command()
@mod_options
@click.option("--event", default="tool.call", show_default=True, help="The event to send.")
@click.option(
    "--input",
    "text",
    metavar="JSON",
    help="Its fields. [default: for tool.call, a short Bash command]",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    default=1.0,
    show_default=True,
    help="How long to measure latency, and then throughput.",
)
@click.option("--json", "json_output", is_flag=True, help="Print the figures as JSON.")
def command(setup: Setup, event: str, text: str | None, seconds: float, json_output: bool) -> None:
    """Time an event through your mods.

    No tool is run, but the mods' own calls are real, and are made thousands of times. So without
    --store they get a temporary store, not your own. The first load in each language includes
    starting its runtime. The exit code is 1 if a hook failed.
    """
    if math.isnan(seconds):  # It passes every range, and no clock ever reaches it.
        raise click.BadParameter("nan is not a time", param_hint="--seconds")
    default = _TOOL_CALL if event == "tool.call" else {}
    e = default if text is None else parse_object(text)
    with tempfile.TemporaryDirectory() as folder:
        setup = replace(setup, store=setup.store or str(Path(folder, "store.sqlite")))
        report = anyio.run(_measure, setup, event, e, seconds)
    if json_output:
        say(as_json(report))
    else:
        _show(report)
    for mod, why in report["failures"].items():
        say(f"{mod} failed, so these figures time a failure: {why}", err=True, fg="red")
    if report["failures"]:
        raise click.exceptions.Exit(1)
