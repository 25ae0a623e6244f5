"""Real signals. Each is aimed through a host, so it can reach only a worker of that host."""

import os
import signal

import anyio

from modhost._api.host import Host, supervisor_of
from modhost._api.mod import Mod, session_of
from modhost._base import system
from modhost._base.errors import ModhostError
from modhost._process.process import Process
from modhost._process.worker import Worker
from modhost_abi.wire import frames

_LOOK_SECONDS = 0.001


async def kill_worker(host: Host, index: int = 0) -> None:
    """Send SIGKILL, and return once the host has dealt out blame and has respawned the worker."""
    await _send(supervisor_of(host).workers[index].worker, signal.SIGKILL)


async def stop_worker(host: Host, index: int = 0) -> None:
    """Send SIGSTOP, and return once the host has replaced the worker. It finds the hang after
    `Limits.hang_ms`, and only while a dispatch or a load is waiting."""
    await _send(supervisor_of(host).workers[index].worker, signal.SIGSTOP)


async def fault_worker_inside(mod: Mod) -> None:
    """Wait until the worker is running this mod's code, send SIGSEGV there, and return once the
    worker is replaced. Keep the mod busy meanwhile, as with a rogue mod's `loop`."""
    worker = session_of(mod).worker
    process = await _serving(worker)
    while process.alive:
        if process.ledger[frames.RUNNING] == mod.environment and await _fault_if_inside(
            process, mod.environment
        ):
            await _replaced(worker, process)
            return
        await anyio.sleep(_LOOK_SECONDS)
    raise ModhostError(f"The worker died before it ran {mod.name}")


async def _fault_if_inside(process: Process, environment: int) -> bool:
    """A slice lasts a millisecond, so the worker is held still while the signal is aimed."""
    os.kill(process.pid, signal.SIGSTOP)
    try:
        while process.alive and not system.is_stopped(process.pid):
            await anyio.sleep(0)
        inside = process.alive and process.ledger[frames.RUNNING] == environment
        if inside:  # At the thread that runs guests, as a real fault would be.
            system.signal_main_thread(process.pid, signal.SIGSEGV)
        return inside
    finally:
        if process.alive:
            os.kill(process.pid, signal.SIGCONT)


async def _send(worker: Worker, number: signal.Signals) -> None:
    process = await _serving(worker)
    os.kill(process.pid, number)
    await _replaced(worker, process)


async def _serving(worker: Worker) -> Process:
    """A process that is alive has not been reaped, so its id cannot be anyone else's."""
    if not worker.process.alive:
        await _replaced(worker, worker.process)
    if not worker.process.alive:
        raise ModhostError("The worker is not running, so there is nothing to signal")
    return worker.process


async def _replaced(worker: Worker, process: Process) -> None:
    while worker.state == "serving" and worker.process is process:
        await anyio.sleep(_LOOK_SECONDS)
    await worker.settled()
