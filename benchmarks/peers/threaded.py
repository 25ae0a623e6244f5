"""An async host for a sandbox whose calls block."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from benchmarks.work import Json

T = TypeVar("T")


class ThreadedChain:
    """Leaves the event loop once for the whole chain, and returns only for core and the store."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._thread.shutdown(wait=False)

    def run(self, e: Json) -> Any:
        raise NotImplementedError

    def call(self, e: Json) -> asyncio.Future[Any]:
        return self._loop.run_in_executor(self._thread, self.run, e)

    def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
