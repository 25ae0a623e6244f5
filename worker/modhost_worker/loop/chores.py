"""Work that a tenant causes outside its guests, done in that tenant's turns."""

from modhost_abi.wire.large import Sliced
from modhost_worker.loop.scheduler import TenantQueue


class Chores:
    """Does the jobs that it is given in order, a slice at a time."""

    __slots__ = ("_queue", "_queued", "_slow", "job", "number")

    def __init__(self, queue: TenantQueue, number: int = 0) -> None:
        self.number = number  # Of the environment that answers for them, if one does.
        self.job: Sliced[None] | None = None
        self._queue = queue
        self._queued = self._slow = False

    def add(self, job: Sliced[None], *, can_wait: bool = False) -> None:
        """A job that `can_wait` lets most of the tenant's steps go first."""
        self._slow = can_wait
        self.job = job if self.job is None else _in_turn(self.job, job)
        self.line_up()

    def work(self) -> None:
        self._queued = False
        self.advance()
        if self.job is not None:
            self.line_up()

    def advance(self) -> None:
        """Do one slice. Whoever waits for the job may call this in a turn of its own."""
        if (job := self.job) is not None and next(job, self) is self and self.job is job:
            self.job = None

    def line_up(self) -> None:
        if not self._queued:
            self._queued = True
            self._queue.queue(self, self._slow)


def _in_turn(first: Sliced[None], second: Sliced[None]) -> Sliced[None]:
    yield from first
    yield from second
