"""The thread's CPU time over a slice, without asking the kernel for it each time."""

from time import monotonic_ns, thread_time_ns

# Losing the processor and getting it back takes longer than this.
UNINTERRUPTED_NS = 40_000


class Stopwatch:
    """Reading the CPU clock is a system call, which costs a quarter of a compiled hook. A slice
    too short to have been interrupted used exactly its wall time. A longer one is charged its
    wall time less whatever the thread has spent off the processor since the last reading."""

    __slots__ = ("off_cpu",)

    def __init__(self) -> None:
        self.off_cpu = 0  # The monotonic clock less the CPU clock, at the last reading.

    def read(self) -> int:
        """The CPU clock. Read it whenever the thread may have been off the processor."""
        cpu = thread_time_ns()
        self.off_cpu = monotonic_ns() - cpu
        return cpu

    def cpu_since(self, began: int) -> int:
        """`began` is on the monotonic clock."""
        wall = monotonic_ns() - began
        if wall < UNINTERRUPTED_NS:
            return wall
        before = self.off_cpu
        self.read()
        return max(0, wall - (self.off_cpu - before))
