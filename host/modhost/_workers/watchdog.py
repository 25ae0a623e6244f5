"""Finds a worker that has stopped answering, and sees what it was doing."""

from time import monotonic

import anyio
import psutil

from modhost._workers.process import Process
from modhost_abi import frames

_LOOKS = 10  # In `hang_ms`. Counting looks, not time, forgives a machine that stood still.


async def wait_for_hang(process: Process, hang_ms: float) -> int:
    """Return the environment that the worker hung in while burning CPU, or 0 for any other hang.
    It sleeps while nothing waits for the worker."""
    while True:
        woken = anyio.Event()
        process.on_work = woken.set
        if not (process.passages or process.errands):
            await woken.wait()
        process.on_work = None
        await anyio.sleep(hang_ms / 1000 / _LOOKS)
        if not (process.passages or process.errands):
            continue
        began, cpu = monotonic(), _cpu_seconds(process)
        if not await _answers(process, hang_ms):
            burning = _cpu_seconds(process) - cpu > (monotonic() - began) / 4
            return process.ledger[frames.RUNNING] if burning else 0


async def _answers(process: Process, hang_ms: float) -> bool:
    process.heard = False
    process.send(frames.Ping(0))
    for _ in range(_LOOKS):
        await anyio.sleep(hang_ms / 1000 / _LOOKS)
        if process.heard:
            return True
    return False


def _cpu_seconds(process: Process) -> float:
    try:
        times = psutil.Process(process.pid).cpu_times()
    except psutil.Error:
        return 0
    return times.user + times.system
