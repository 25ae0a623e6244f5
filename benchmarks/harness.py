"""What the commands share: a scratch home, chains ready to time, rounds, and reports."""

import gc
import itertools
import json
import os
import platform
import sys
import tempfile
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import click
import psutil

from benchmarks import work
from benchmarks.peers import Chain, Peer
from benchmarks.work import Call, Hook, Json, Language, Style
from modhost._cli.common import configure_logging
from modhost._cli.timing import Summary, latencies, throughput

F = TypeVar("F", bound=Callable[..., Any])
ROOT = Path(__file__).parents[1]
Sampler = Callable[[], Awaitable[list[float]]]  # Takes one round's samples.
Rounds = list[list[float]]

quick_option = click.option("--quick", is_flag=True, help="Only check that everything works.")
out_option = click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="A folder for the reports."
)


def some_of(flag: str, name: str, choices: Sequence[str], what: str) -> Callable[[F], F]:
    def split(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str]:
        chosen = choices if text is None else [each for each in text.split(",") if each]
        return [click.Choice(choices).convert(each, parameter, context) for each in chosen]

    help = f"{what}, with commas: {', '.join(choices)}."
    return click.option(flag, name, metavar="NAME,...", callback=split, help=help)


@dataclass
class Bench:
    """One run of a command."""

    folder: Path
    quick: bool
    _serials: Iterator[int] = field(default_factory=lambda: itertools.cycle(range(10_000)))

    @property
    def rounds(self) -> int:
        return 2 if self.quick else 30

    @property
    def seconds(self) -> float:
        """One contestant's turn in one round."""
        return 0.03 if self.quick else 0.12

    def hooks(self, count: int, style: Style = "tail", language: Language = "python") -> list[Hook]:
        return [Hook(style, language, next(self._serials)) for _ in range(count)]

    def write(self, peer: Peer, hook: Hook) -> Path:
        return peer.write(hook, self.folder / f"{type(peer).__name__.lower()}-{hook.serial}")

    @asynccontextmanager
    async def chain(self, peer: Peer, hooks: list[Hook]) -> AsyncIterator[Chain]:
        """A chain in which each hook has been seen to work."""
        async with peer.chain() as chain:
            for hook in hooks:
                await chain.load(self.write(peer, hook))
            await work.prove(chain.call, hooks)
            yield chain

    def latency(self, call: Call, events: Iterator[Json] | None = None) -> Sampler:
        timed = partial(latencies, call, events or work.events(), work.check)

        async def sample() -> list[float]:
            await timed(self.seconds / 10)  # The last contestant has left the caches cold.
            return await timed(self.seconds)

        return sample

    def throughput(self, call: Call) -> Sampler:
        events = work.events()

        async def sample() -> list[float]:
            return [await throughput(call, events, work.check, self.seconds * 2)]

        return sample

    async def interleave(self, samplers: Mapping[str, Sampler]) -> dict[str, Summary]:
        taken = await self.in_rounds(samplers)
        return {name: pooled(rounds) for name, rounds in taken.items()}

    async def in_rounds(self, samplers: Mapping[str, Sampler]) -> dict[str, Rounds]:
        """Take turns, in an order that rotates, so that a machine's drift hits all alike.
        An extra first round warms everything up and does not count."""
        names = list(samplers)
        samples: dict[str, Rounds] = {name: [] for name in names}
        gc.collect()
        for round in range(self.rounds + 1):
            for turn in range(len(names)):
                name = names[(round + turn) % len(names)]
                samples[name].append(await samplers[name]())
        return {name: rounds[1:] for name, rounds in samples.items()}


def pooled(rounds: Rounds) -> Summary:
    return Summary.of([sample for samples in rounds for sample in samples])


def paired_ratio(above: Rounds, below: Rounds) -> float:
    """The median of each round's ratio. A shared machine can halve its speed for seconds at a
    time, and a pooled median then falls on either side by chance."""
    return median(median(one) / median(other) for one, other in zip(above, below, strict=True))


@contextmanager
def scratch(quick: bool) -> Iterator[Bench]:
    """Keeps this process and its children away from the user's own store."""
    configure_logging()
    with tempfile.TemporaryDirectory(prefix="modhost-bench-") as folder:
        os.environ["MODHOST_HOME"] = os.path.join(folder, "home")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        yield Bench(Path(folder), quick)


def progress(text: str) -> None:
    click.echo(text, err=True)


def cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.2f} MB"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Markdown that also lines up in a terminal."""
    lines = [list(header), *map(list, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def machine() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "processor": next(models, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.platform(),
        "python": platform.python_version(),
    }


def publish(name: str, text: str, data: Json, out: Path | None, quick: bool) -> None:
    """Print `text`, and save it and `data` if there is a folder."""
    if quick:
        text += "\n\nThis was a quick run: its figures are too rough to quote."
    click.echo(text)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        whole = {"machine": machine(), "quick": quick, **data}
        (out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
        (out / f"{name}.json").write_text(json.dumps(whole, indent=2) + "\n")


def module_command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


def modhost_command(*arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name("modhost")), *map(str, arguments)]
