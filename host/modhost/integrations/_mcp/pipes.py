"""JSON-RPC messages, one on each line of a file descriptor."""

import json
import os
import select
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio

from modhost.integrations._mcp.results import Json

_CHUNK = 1 << 16


class Peer:
    """The descriptors stay blocking, since a terminal or a parent may share them."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading = reading
        self._writing = writing
        self._turn = anyio.Lock()

    async def lines(self) -> AsyncIterator[bytes]:
        pending = bytearray()
        while chunk := await self._read():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, pending = bytes(pending + end), bytearray()
                if line.strip():
                    yield line
            pending += rest
        if pending.strip():
            yield bytes(pending)

    async def _read(self) -> bytes:
        with suppress(PermissionError):  # A plain file cannot be waited for, and is always ready.
            await anyio.wait_readable(self._reading)
        return os.read(self._reading, _CHUNK)

    async def send(self, message: Json) -> None:
        # The standard encoder keeps integers of any size, and lone surrogates.
        line = memoryview(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        async with self._turn:
            while line:
                with suppress(PermissionError):
                    await anyio.wait_writable(self._writing)
                line = line[os.write(self._writing, line[: select.PIPE_BUF]) :]
