"""The thread that ends each time slice."""

import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 0.001
# Waking a thread costs more than a dispatch, so it does not stop between two close together.
_TICKS_BEFORE_SLEEP = 20


class Ticker:
    """Calls `tick` every millisecond while the worker is at work, and sleeps otherwise."""

    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick
        self._wanted = threading.Event()
        self._ticks_left = 0
        self._running = False
        threading.Thread(target=self._run, name="ticker", daemon=True).start()

    def start(self) -> None:
        self._running = True
        self._ticks_left = _TICKS_BEFORE_SLEEP
        if not self._wanted.is_set():
            self._wanted.set()

    def stop(self) -> None:
        self._running = False

    def _run(self) -> None:
        while self._wanted.wait():
            time.sleep(_TICK_SECONDS)
            self._tick()
            self._ticks_left -= 1
            if self._ticks_left <= 0 and not self._running:
                self._wanted.clear()
                if self._running:  # `start` came between the test and the clearing.
                    self._wanted.set()
