"""An asyncio event loop that never waits: the host keeps its timers and brings every answer."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import Any

from modhost_abi.python_sdk.channel import Channel, current_run

# A task that polls with `sleep(0)` must not keep the host's answers out for ever.
_ROUNDS_PER_STEP = 1_000


class FutureWaiter:
    __slots__ = ("_future",)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._future: asyncio.Future[None] = asyncio.Future(loop=loop)

    def set(self) -> None:
        if not self._future.done():
            self._future.set_result(None)

    def wait(self) -> asyncio.Future[None]:
        return self._future


class _Timer(asyncio.TimerHandle):
    id = 0


class Loop(asyncio.BaseEventLoop):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.ready: deque[asyncio.Handle] = deque()
        super().__init__()
        self.ready.clear()  # The base class has scheduled its debug switch.

    def run_ready(self) -> None:
        ready = self.ready
        rounds, turns = _ROUNDS_PER_STEP, len(ready)
        while turns:
            handle = ready.popleft()
            try:
                if not handle._cancelled:
                    handle._run()
            except (SystemExit, KeyboardInterrupt) as error:
                self._channel.report(error)
            if not (turns := turns - 1) and ready and (rounds := rounds - 1):
                turns = len(ready)

    def is_running(self) -> bool:
        return True

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        self.ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def call_later(  # type: ignore[override]
        self,
        delay: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        timer = _Timer(self.time() + delay, callback, args, self, context)
        if (ms := delay * 1000) < math.inf:
            run = current_run.get()
            timer.id = self._channel.set_timer(run, max(0, ms), lambda: self.ready.append(timer))
        return timer

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        self._channel.close(timer.id)

    def run_in_executor(self, *_: Any) -> Any:  # type: ignore[override]
        raise RuntimeError("a mod has no threads; call the function directly")

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            self._channel.report(error)
