"""JSON-RPC messages, one on each line of a file descriptor."""

import json
import os
import select
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio

from modhost.integrations._mcp.messages import Json

_CHUNK = 1 << 16


class Peer:
    """The descriptors stay blocking, since a terminal or a parent may share them. With
    `may_close`, what is sent after the peer has closed its input is dropped."""

    def __init__(self, reading: int, writing: int, *, may_close: bool = False) -> None:
        self._ignored = (BrokenPipeError,) if may_close else ()
        self._reading = reading
        self._writing = writing
        self._turn = anyio.Lock(fast_acquire=True)
        self._unsent = memoryview(b"")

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
        """Cancelling it is safe: no line is left unfinished before another."""
        # The standard encoder keeps integers of any size, and lone surrogates.
        line = memoryview(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        async with self._turn:
            with suppress(*self._ignored):
                await self._flush()  # The rest of a line whose sender was cancelled.
                self._unsent = line
                await self._flush()

    async def _flush(self) -> None:
        """A descriptor that is ready takes `PIPE_BUF` bytes without blocking."""
        while self._unsent:
            if not select.select([], [self._writing], [], 0)[1]:
                await anyio.wait_writable(self._writing)
            written = os.write(self._writing, self._unsent[: select.PIPE_BUF])
            self._unsent = self._unsent[written:]
