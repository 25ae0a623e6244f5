"""Finds a worker that has stopped answering, and sees what it was doing."""

from time import monotonic

import anyio

from modhost._base import system
from modhost._process.process import Process
from modhost_abi.wire import frames

_LOOKS = 10  # In `hang_ms`. Counting looks, not time, forgives a machine that stood still.
_BUSY_SHARE = 0.1  # Of a core. A busy machine may grant little more.
_LONGEST_START_SECONDS = 900  # A first start builds the runtimes.


async def kill_if_stuck_starting(process: Process, hang_ms: float) -> None:
    """A worker cannot answer before it has started, so only its state shows that it is stuck."""
    stopped = 0
    with anyio.move_on_after(_LONGEST_START_SECONDS):
        while stopped < _LOOKS:
            await anyio.sleep(hang_ms / 1000 / _LOOKS)
            stopped += system.is_stopped(process.pid)
    process.kill()


async def wait_for_hang(process: Process, hang_ms: float) -> int:
    """Return the environment that the worker hung in while using CPU, or 0 for any other hang.
    It sleeps while nothing waits for the worker."""
    while True:
        woken = anyio.Event()
        process.on_work = woken.set
        if not process.awaited:
            await woken.wait()
        process.on_work = None
        await anyio.sleep(hang_ms / 1000 / _LOOKS)
        if not process.awaited:
            continue
        began, cpu = monotonic(), _cpu_seconds(process)
        if not await _answers(process, hang_ms):
            busy = _cpu_seconds(process) - cpu > (monotonic() - began) * _BUSY_SHARE
            return process.ledger[frames.RUNNING] if busy else 0


async def _answers(process: Process, hang_ms: float) -> bool:
    process.heard = False
    process.send(frames.Ping(0))
    for _ in range(_LOOKS):
        await anyio.sleep(hang_ms / 1000 / _LOOKS)
        if process.heard:
            return True
    return False


def _cpu_seconds(process: Process) -> float:
    return system.cpu_seconds(process.pid) or 0
