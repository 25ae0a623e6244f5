"""Starts the workers and helpers of one host, all with the same limits and the same walls."""

import mmap
import os
import socket
import subprocess
from dataclasses import replace
from typing import NamedTuple

from modhost._base import system
from modhost._base.errors import StartError
from modhost._base.log import log
from modhost._process.child import reap, start_child
from modhost_abi.limits import Limits
from modhost_abi.wire.ledger import ledger_bytes

MISSING_WALL = "worker runs without a wall"
_MIB = 1 << 20


class WorkerChild(NamedTuple):
    child: subprocess.Popen[bytes]
    connection: socket.socket
    ledger: mmap.mmap


class Launcher:
    def __init__(self, limits: Limits, one_wall: bool) -> None:
        self.limits = limits
        self._one_wall = one_wall
        self._ahead: list[WorkerChild] = []

    def start_ahead(self, count: int) -> None:
        """Start workers now, so that they boot while this process does something else."""
        for _ in range(count):
            self._ahead.append(self._start_worker())

    def worker(self) -> WorkerChild:
        return self._ahead.pop(0) if self._ahead else self._start_worker()

    def helper(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        return start_child("helper", self.limits, "one-wall" if self._one_wall else "two-walls")

    def check_walls(self, lockdown: dict[str, str]) -> None:
        """Landlock only backs seccomp up, so a worker may lack that one."""
        if lockdown["seccomp"] != "applied" and not self._one_wall:
            raise StartError(
                f"The worker cannot be confined with seccomp: {lockdown['seccomp']}. To run mods "
                "behind the WASM sandbox alone, give Host(one_wall=True) or set MODHOST_ONE_WALL=1"
            )
        for wall, state in lockdown.items():
            if state != "applied":
                log.warning(MISSING_WALL, wall=wall, reason=state)

    async def aclose(self) -> None:
        """End the workers that were started ahead and never taken."""
        while self._ahead:
            child, connection, ledger = self._ahead.pop()
            await reap(child)
            connection.close()
            ledger.close()

    def _start_worker(self) -> WorkerChild:
        size = ledger_bytes(self.limits.worker_environments)
        shared = system.open_ledger(size)
        try:
            ledger = mmap.mmap(shared, size)
            return WorkerChild(*start_child("main", self.limits, str(shared), (shared,)), ledger)
        finally:
            os.close(shared)


def fit_to_memory(limits: Limits, workers: int) -> Limits:
    """Lower the memory limits that were left at their defaults to what this machine or container
    has, so that a greedy mod is evicted before the kernel kills a worker, which is a strike.

    Workers get half of what is free. The rest is for helpers, and for this process to grow.
    """
    defaults, total = Limits(), system.memory_limit()
    free = max(total - system.private_bytes(os.getpid()), total // 4)
    share = max(free // 2 // workers // _MIB, 1) * _MIB
    fitted = {
        "worker_memory_bytes": share,
        "tenant_memory_bytes": share // 2,
        "tenant_state_bytes": share // 8,
        "tenant_pending_bytes": max(share // 8, 4 * limits.message_bytes),
    }
    lowered = {
        name: size
        for name, size in fitted.items()
        if size < getattr(limits, name) == getattr(defaults, name)
    }
    return replace(limits, **lowered) if lowered else limits
