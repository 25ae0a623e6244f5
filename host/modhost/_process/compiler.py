"""Has scripts and WASM modules prepared by helper processes, which can be killed."""

import subprocess

import anyio
import msgspec
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from modhost._base.errors import ModhostError
from modhost._process.child import reap, start_child
from modhost_abi.limits import Limits
from modhost_abi.wire.scan import LENGTH_BYTES, Prepared, Problem, Scan, Source

_HELPERS = 8

_Helper = tuple[subprocess.Popen[bytes], UNIXSocketStream]


class Compiler:
    """Each source gets a helper to itself, so a slow compile holds up nobody else's."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._room = anyio.Semaphore(_HELPERS)
        self._spare: _Helper | None = None
        self._running: set[_Helper] = set()
        self._closed = False

    async def prepare(self, source: Source) -> Prepared:
        async with self._room:
            helper, self._spare = self._spare, None
            if helper is not None and helper[0].poll() is not None:
                await self._end(helper)
                helper = None
            if self._closed:
                raise ModhostError("The host has closed")
            helper = helper or await self._start()
            try:
                with anyio.fail_after(self._limits.compile_ms / 1000):
                    prepared = await _exchange(helper[1], source)
            except TimeoutError:
                why = f"it took over Limits.compile_ms ({self._limits.compile_ms:g}) to compile"
            except anyio.ClosedResourceError:
                raise ModhostError("The host has closed") from None
            except (anyio.IncompleteRead, anyio.BrokenResourceError, msgspec.MsgspecError):
                why = "the compiler ran out of memory or crashed on it; make it smaller or simpler"
            else:
                helper, self._spare = self._spare, helper
                return prepared
            finally:
                if helper is not None:
                    await self._end(helper)
        return Prepared(Scan(problems=[Problem(source.entry, 0, why)]))

    async def aclose(self) -> None:
        self._spare, self._closed = None, True
        for helper in list(self._running):
            await self._end(helper)

    async def _start(self) -> _Helper:
        child, connection = start_child("helper", self._limits)
        with anyio.CancelScope(shield=True):
            helper = (child, await UNIXSocketStream.from_socket(connection))
        self._running.add(helper)
        return helper

    async def _end(self, helper: _Helper) -> None:
        self._running.discard(helper)
        await reap(helper[0])
        await anyio.aclose_forcefully(helper[1])


async def _exchange(stream: UNIXSocketStream, source: Source) -> Prepared:
    request = msgspec.msgpack.encode(source)
    await stream.send(len(request).to_bytes(LENGTH_BYTES) + request)
    replies = BufferedByteReceiveStream(stream)
    size = int.from_bytes(await replies.receive_exactly(LENGTH_BYTES))
    return msgspec.msgpack.decode(await replies.receive_exactly(size), type=Prepared)
