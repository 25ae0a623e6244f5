"""A small call can have a large answer, and answers wait in the embedder's memory to be sent."""

from modhost._base.errors import CallError
from modhost._process.process import Process

LARGE_BYTES = 4096  # The allowance for pending calls is bound enough for smaller ones.


class Backlog:
    """The workers that have yet to take large answers to one tenant."""

    def __init__(self, tenant: str, most_bytes: int) -> None:
        self._tenant = tenant
        self._most_bytes = most_bytes
        self._processes: set[Process] = set()

    def add(self, process: Process) -> None:
        self._processes.add(process)

    def check(self) -> None:
        if not self._processes:
            return
        self._processes = {each for each in self._processes if each.unsent_for(self._tenant)}
        if sum(each.unsent_for(self._tenant) for each in self._processes) > self._most_bytes:
            raise CallError(
                f"the answers on their way to its tenant are past Limits.tenant_pending_bytes "
                f"({self._most_bytes:,}); ask for less at once",
                "limit",
            )
