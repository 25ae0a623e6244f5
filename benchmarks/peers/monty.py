"""pydantic-monty: a warm session, and so a process, for each plugin.

The host drives it by snapshots, which lets it await between them. That needs no task for each
call and no future in the guest, so it is quicker than `feed_run` with async functions.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from pydantic_monty import AsyncFunctionSnapshot, AsyncMonty, AsyncMontySession

from benchmarks import guests
from benchmarks.peers import installed, save
from benchmarks.work import Hook, Json, core, store_get


class Chain(AsyncExitStack):
    def __init__(self, pool: AsyncMonty) -> None:
        super().__init__()
        self._pool = pool
        self._sessions: list[AsyncMontySession] = []

    async def load(self, path: Path) -> None:
        checkout = self._pool.checkout(limits={"max_suspensions": sys.maxsize})
        session = await self.enter_async_context(checkout)
        await session.feed_run(path.read_text())
        self._sessions.append(session)

    async def call(self, e: Json, depth: int = 0) -> Any:
        if depth == len(self._sessions):
            return await core(e)
        step: Any = await self._sessions[depth].feed_start("hook(e)", inputs={"e": e})
        while isinstance(step, AsyncFunctionSnapshot):
            if step.function_name == "call_next":
                value = await self.call(step.args[0], depth + 1)
            else:
                value = await store_get(step.args[0])
            step = await step.resume({"return_value": value})
        return step.output


class Monty:
    overlaps = False

    def __init__(self, pool: AsyncMonty) -> None:
        self._pool = pool

    def version(self) -> str:
        return installed("pydantic-monty")

    def write(self, hook: Hook, stem: Path) -> Path:
        body = guests.python_body(hook, get='store_get("forbidden")', next="call_next(e)")
        return save(stem, ".py", "def hook(e):\n" + guests.indented(body))

    def chain(self) -> Chain:
        return Chain(self._pool)


@asynccontextmanager
async def start() -> AsyncIterator[Monty]:
    async with AsyncMonty(max_processes=1_000) as pool:
        yield Monty(pool)
