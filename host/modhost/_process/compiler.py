"""Has scripts and WASM modules prepared by helper processes, which can be killed."""

import math
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import msgspec
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from modhost._base import system
from modhost._base.errors import ModhostError
from modhost._process.child import reap
from modhost._process.launcher import Launcher
from modhost_abi.wire.scan import LENGTH_BYTES, Prepared, Problem, Scan, Source

_MOST_HELPERS = 8
# Most sources take milliseconds, and starting a helper takes far longer than waiting for them.
_QUICK_SECONDS = 0.25
_START_SECONDS = 1


@dataclass(eq=False)
class _Helper:
    child: subprocess.Popen[bytes]
    stream: UNIXSocketStream
    slow_at: float = math.inf  # When the source in hand is no longer worth waiting for.
    cpu_ns: int = 0  # What has been charged so far.


class Compiler:
    """Sources take turns at one helper. Another starts only when all are held by slow ones."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._limits = launcher.limits
        self._line = anyio.Lock(fast_acquire=True)  # Its holder gets the next helper.
        self._freed = anyio.Event()
        self._spare: _Helper | None = None
        self._busy: set[_Helper] = set()
        self._closed = False

    async def prepare(self, source: Source, charge: Callable[[int], None]) -> Prepared:
        """`charge` is told the helper's CPU time, in nanoseconds."""
        helper, sound = await self._take(), False
        try:
            with anyio.fail_after(self._limits.compile_ms / 1000):
                prepared = await _exchange(helper.stream, source)
            sound = True
            return prepared
        except TimeoutError:
            why = f"it took over Limits.compile_ms ({self._limits.compile_ms:g}) to compile"
        except anyio.ClosedResourceError:
            raise ModhostError("The host has closed") from None
        except (anyio.IncompleteRead, anyio.BrokenResourceError, msgspec.MsgspecError):
            why = "the compiler ran out of memory or crashed on it; make it smaller or simpler"
        finally:
            charge(_uncharged_cpu(helper))
            await self._give_back(helper, sound)
        return Prepared(Scan(problems=[Problem(source.entry, 0, why)]))

    async def aclose(self) -> None:
        self._closed = True
        spare, self._spare = self._spare, None
        for helper in filter(None, [spare, *self._busy]):
            await _end(helper)

    async def _take(self) -> _Helper:
        async with self._line:
            while self._spare is None and self._busy and not self._closed:
                full = len(self._busy) >= _MOST_HELPERS
                slow_at = math.inf if full else max(each.slow_at for each in self._busy)
                if slow_at <= anyio.current_time():
                    break
                self._freed = anyio.Event()
                with anyio.CancelScope(deadline=slow_at):
                    await self._freed.wait()
            helper, self._spare, seconds = self._spare, None, _QUICK_SECONDS
            if helper is not None and helper.child.poll() is not None:
                await _end(helper)
                helper = None
            if self._closed:
                raise ModhostError("The host has closed")
            if helper is None:
                helper, seconds = await self._start(), seconds + _START_SECONDS
            helper.slow_at = anyio.current_time() + seconds
            self._busy.add(helper)
            return helper

    async def _give_back(self, helper: _Helper, sound: bool) -> None:
        self._busy.discard(helper)
        self._freed.set()
        if sound and self._spare is None and not self._closed:
            self._spare = helper
        else:
            await _end(helper)

    async def _start(self) -> _Helper:
        child, connection = self._launcher.helper()
        with anyio.CancelScope(shield=True):
            stream = await UNIXSocketStream.from_socket(connection)
        return _Helper(child, stream)


async def _end(helper: _Helper) -> None:
    await reap(helper.child)
    await anyio.aclose_forcefully(helper.stream)


def _uncharged_cpu(helper: _Helper) -> int:
    before = helper.cpu_ns
    if helper.child.returncode is None:  # Once it is reaped, its id may be another's.
        if (seconds := system.cpu_seconds(helper.child.pid)) is not None:
            helper.cpu_ns = int(seconds * 1e9)
    return helper.cpu_ns - before


async def _exchange(stream: UNIXSocketStream, source: Source) -> Prepared:
    request = msgspec.msgpack.encode(source)
    await stream.send(len(request).to_bytes(LENGTH_BYTES) + request)
    replies = BufferedByteReceiveStream(stream)
    size = int.from_bytes(await replies.receive_exactly(LENGTH_BYTES))
    return msgspec.msgpack.decode(await replies.receive_exactly(size), type=Prepared)
