"""Ways for tasks to take turns."""

from collections import deque

import anyio
import anyio.lowlevel

_STEPS_PER_TURN = 16


async def wait_out(event: anyio.Event) -> None:
    """Wait for a clean-up to end, even if the caller is cancelled meanwhile."""
    with anyio.CancelScope(shield=True):
        try:
            await event.wait()
        except anyio.get_cancelled_exc_class():  # No shield stops asyncio's `Task.cancel`.
            await event.wait()
            raise


class SmallLock:
    """First come, first served. It allocates nothing until a task has to wait, whereas anyio's
    takes 800 bytes. Taking it while it is free is no checkpoint."""

    __slots__ = ("_held", "_waiting")

    def __init__(self) -> None:
        self._held = False
        self._waiting: deque[anyio.Event] | None = None

    @property
    def held(self) -> bool:
        return self._held

    async def __aenter__(self) -> None:
        if not self._held:
            self._held = True
            return
        waiting = self._waiting = self._waiting or deque()
        waiting.append(turn := anyio.Event())
        try:
            await turn.wait()
        except BaseException:
            if turn.is_set():
                self._release()
            else:
                waiting.remove(turn)
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def _release(self) -> None:
        if self._waiting:
            self._waiting.popleft().set()
        else:
            self._held, self._waiting = False, None


class Pacer:
    """Lets the event loop run between short steps that wait for nothing, whether one task takes
    thousands in a row or thousands of tasks take one each."""

    __slots__ = ("_line", "_steps")

    def __init__(self) -> None:
        self._line = SmallLock()
        self._steps = 0

    def must_wait(self) -> bool:
        """Counts a step. If this says so, await `wait` before taking it."""
        self._steps += 1
        return self._line.held or not self._steps % _STEPS_PER_TURN

    async def wait(self) -> None:
        async with self._line:
            await anyio.lowlevel.checkpoint()
