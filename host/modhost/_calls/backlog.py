"""A small call can have a large answer, and answers wait in the embedder's memory to be sent."""

from collections import deque

from modhost._base.errors import CallError
from modhost._process.process import Process

LARGE_BYTES = 4096  # The allowance for pending calls is bound enough for smaller ones.


class Backlog:
    """The large answers to one tenant that its workers have not yet taken."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        # Each one's worker, where it ends in the frames sent there, and its size.
        self._answers: deque[tuple[Process, int, int]] = deque()

    def add(self, process: Process, size: int) -> None:
        """Count the answer that has just been sent."""
        self._answers.append((process, process.queued_bytes, size))
        self._bytes += size

    def check(self) -> None:
        while self._answers:
            process, end, size = self._answers[0]
            if process.alive and process.written_bytes < end:
                break
            self._answers.popleft()
            self._bytes -= size
        if self._bytes > self._most_bytes:
            raise CallError(
                f"the answers on their way to its tenant are past Limits.tenant_pending_bytes "
                f"({self._most_bytes:,}); ask for less at once",
                "limit",
            )
