"""A lock for things of which there are very many."""

from collections import deque

import anyio


class SmallLock:
    """First come, first served. It allocates nothing until a task has to wait, whereas anyio's
    takes 800 bytes. Taking it while it is free is no checkpoint."""

    __slots__ = ("_held", "_waiting")

    def __init__(self) -> None:
        self._held = False
        self._waiting: deque[anyio.Event] | None = None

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
