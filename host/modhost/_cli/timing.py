"""Latency and throughput, as both `modhost bench` and the project's benchmarks measure them."""

import math
import statistics
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Self, TypeVar

import anyio

T = TypeVar("T")

AT_ONCE = 100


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
