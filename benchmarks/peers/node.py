"""A Node worker with a `node:vm` context for each plugin. This is no sandbox.

The chain runs inside the worker, and only core and the store cross to Python.
"""

import asyncio
import itertools
import subprocess
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import orjson

from benchmarks import guests
from benchmarks.peers import save
from benchmarks.work import Hook, Json, core, store_get


class Chain:
    def __init__(self, node: "Node", number: int) -> None:
        self._node = node
        self._number = number

    async def load(self, path: Path) -> None:
        await self._node.request("load", self._number, path.read_text())

    def call(self, e: Json) -> Awaitable[Any]:
        return self._node.request("call", self._number, e)


class Node(asyncio.SubprocessProtocol):
    overlaps = True

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[list[Any]]] = {}
        self._unread = b""
        self.ended = asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        self.pipe = transport.get_pipe_transport(0)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for id, *reply in map(orjson.loads, lines):
            self._waiting.pop(id).set_result(reply)

    def connection_lost(self, error: Exception | None) -> None:
        self.ended.set()
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_exception(ConnectionError("Node has exited"))

    async def request(self, *message: Any) -> Any:
        id = next(self._ids)
        while True:
            self._waiting[id] = reply = self._loop.create_future()
            self.pipe.write(orjson.dumps((id, *message)) + b"\n")
            what, value = await reply
            if what == "done":
                return value
            message = ("answer", await (core(value) if what == "core" else store_get(value)))

    def version(self) -> str:
        return subprocess.check_output(["node", "--version"], text=True).strip()

    def write(self, hook: Hook, stem: Path) -> Path:
        return save(stem, ".js", guests.javascript_hook(hook))

    @asynccontextmanager
    async def chain(self) -> AsyncIterator[Chain]:
        number = next(self._ids)
        await self.request("open", number)
        yield Chain(self, number)
        await self.request("close", number)


@asynccontextmanager
async def start() -> AsyncIterator[Node]:
    script = str(Path(__file__).with_suffix(".mjs"))
    _, node = await asyncio.get_running_loop().subprocess_exec(Node, "node", script, stderr=None)
    try:
        yield node
    finally:
        node.pipe.close()
        await node.ended.wait()
