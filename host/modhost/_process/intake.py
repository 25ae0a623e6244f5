"""Holds back a tenant's frames while a large value in one of them is decoded in slices."""

from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic_ns, thread_time_ns
from typing import Any, Protocol

import anyio
import anyio.lowlevel

from modhost_abi.wire import frames, large

LIGHT_BYTES = 2048  # No frame this small needs slices.
_SLICE_NS = 1_000_000


class Recipient(Protocol):
    @property
    def tenant(self) -> str: ...

    def accept(self, frame: Any) -> None: ...

    def prepare(self, frame: Any) -> Iterator[None]:
        """Decode, in slices, whatever `accept` will read of a frame's large value."""

    def charge(self, nanoseconds: int) -> None:
        """Count the CPU time of that as its own."""

    def lose(self) -> None:
        """The worker is gone."""


class Intake:
    """A tenant's `Credit` frames wait too, so a sound worker soon stops sending more of its."""

    def __init__(
        self,
        find: Callable[[Any], Recipient | None],
        deliver: Callable[[Any], None],
        most_bytes: int,
    ) -> None:
        self.held: dict[str, deque[Any]] = {}
        self._find = find
        self._deliver = deliver
        self._most_bytes = most_bytes
        self._bytes: dict[str, int] = {}
        self._work: deque[Iterator[None]] = deque()
        self._woken = anyio.Event()

    def take(self, frame: Any) -> None:
        """Deliver a frame now, or later if it or an earlier one of its tenant's is large."""
        recipient, size = self._find(frame), frames.value_size(frame)
        tenant = getattr(recipient or frame, "tenant", None)
        if tenant is None or (tenant not in self.held and not _is_heavy(frame, size)):
            self._deliver(frame)
            return
        if tenant not in self.held:
            self.held[tenant], self._bytes[tenant] = deque(), 0
            self._work.append(self._catch_up(tenant))
            self._woken.set()
        self.held[tenant].append(frame)
        self._bytes[tenant] += size + 256
        if self._bytes[tenant] > self._most_bytes:
            raise frames.BrokenStream("far more frames than its tenant had credit for")

    async def serve(self) -> None:
        """Give each tenant that has frames held a slice in turn, and the loop one in between."""
        while True:
            await self._woken.wait()
            while self._work:
                work, end = self._work.popleft(), monotonic_ns() + _SLICE_NS
                if any(monotonic_ns() > end for _ in work):
                    self._work.append(work)
                await anyio.lowlevel.checkpoint()
            self._woken = anyio.Event()

    def _catch_up(self, tenant: str) -> Iterator[None]:
        queue = self.held[tenant]
        while queue:
            size = frames.value_size(queue[0])
            if _is_heavy(queue[0], size) and (recipient := self._find(queue[0])):
                began = thread_time_ns()
                for _ in recipient.prepare(queue[0]):
                    recipient.charge(thread_time_ns() - began)
                    yield
                    began = thread_time_ns()
                yield
            self._bytes[tenant] -= size + 256
            self._deliver(queue.popleft())
            yield
        del self.held[tenant], self._bytes[tenant]


def _is_heavy(frame: Any, size: int) -> bool:
    """A table of hooks is checked and indexed in Python, so it counts from a smaller size."""
    return size > (LIGHT_BYTES if type(frame) is frames.Registered else large.LARGE_BYTES)
