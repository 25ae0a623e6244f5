"""A small call can have a large answer, and answers wait in the embedder's memory to be sent."""

from collections import deque

from modhost._base.errors import CallError
from modhost._process.process import Process

LARGE_BYTES = 4096  # `Limits.pending_calls` is bound enough for smaller ones.


class Backlog:
    """The large answers to one copy that its worker has not yet taken."""

    def __init__(self, process: Process, most_bytes: int) -> None:
        self._process = process
        self._most_bytes = most_bytes
        self._bytes = 0
        self._answers: deque[tuple[int, int]] = deque()  # Where each ends in the stream; its size.

    def add(self, size: int) -> None:
        """Count the answer that has just been sent."""
        self._answers.append((self._process.queued_bytes, size))
        self._bytes += size

    def check(self) -> None:
        while self._answers and self._answers[0][0] <= self._process.written_bytes:
            self._bytes -= self._answers.popleft()[1]
        if self._bytes > self._most_bytes:
            raise CallError(
                f"the answers on their way to it are past Limits.memory_bytes "
                f"({self._most_bytes:,}); ask for less at once",
                "limit",
            )
