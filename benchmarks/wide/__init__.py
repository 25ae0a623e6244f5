"""Every feature and interface at several sizes, to show any cost that outgrows its input."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, NamedTuple, TypeVar

from benchmarks.harness import Bench
from modhost._cli.timing import latencies

T = TypeVar("T")
EVENT_KB = (0.3, 64, 400, 4_000)


class Series(NamedTuple):
    """One kind of work. `measure(bench, size)` times it at a size, counted in `unit`s."""

    title: str
    unit: str
    sizes: tuple[float, ...]
    measure: Callable[[Bench, float], Coroutine[Any, Any, list[float]]]
    flat: bool = False  # Whether the size should make no difference at all.


async def timed(
    bench: Bench,
    call: Callable[[T], Awaitable[Any]],
    inputs: Iterator[T],
    check: Callable[[T, Any], object],
) -> list[float]:
    """Warm up, then take a few samples however slow they are, and more if they are fast."""
    await latencies(call, inputs, check, bench.seconds / 4)
    turns = range(1 if bench.quick else 3)
    return [each for _ in turns for each in await latencies(call, inputs, check, bench.seconds)]
