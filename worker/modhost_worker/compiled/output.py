"""What a compiled mod writes to stdout and stderr during one step, as lines for its log."""

from msgspec import msgpack

from modhost_abi.wire.guest import PASSED, LogMessage
from modhost_abi.wire.parts import ARRAY, msgpack_header
from modhost_worker.wasm.sandbox import Trapped

STDOUT, STDERR = 1, 2
STEP_BYTES = 24_000
_STEP_LINES = 500
_LEVELS = {STDOUT: "info", STDERR: "warning"}
_QUOTED_BYTES = 500  # From each end of stderr: Go explains a panic first, and C's `assert` last.


class Output:
    """Keeps a bounded amount, and says how much it dropped."""

    def __init__(self) -> None:
        self._lines: list[LogMessage] = []
        self._unfinished = dict.fromkeys(_LEVELS, b"")
        self._room = STEP_BYTES
        self._dropped = 0
        self._errors = b""

    def write(self, stream: int, start: bytes, size: int) -> None:
        """`start` is the beginning of the `size` bytes that were written."""
        if stream == STDERR:
            errors = self._errors = self._errors + start
            if len(errors) > 2 * _QUOTED_BYTES:
                self._errors = errors[:_QUOTED_BYTES] + b" ... " + errors[-_QUOTED_BYTES:]
        kept = start[: self._room]
        self._room -= len(kept)
        self._dropped += size - len(kept)
        text = self._unfinished[stream] + kept
        *lines, rest = text.split(b"\n", max(0, _STEP_LINES - len(self._lines)))
        self._lines += (_line(stream, line) for line in lines)
        if len(self._lines) >= _STEP_LINES:
            self._room, self._dropped, rest = 0, self._dropped + len(rest), b""
        self._unfinished[stream] = rest

    def before(self, reply: bytes, run: int) -> bytes:
        """The reply of the step, with the lines as its first messages."""
        lines = self._all_lines()
        if reply == PASSED:
            return msgpack.encode([*lines, ("tail", run)])
        # Only the array's header is read, since decoding a large reply twice would hold the worker.
        kind, count, start = msgpack_header(reply, 0)
        if kind != ARRAY:
            return reply  # Whoever reads it will refuse it.
        header = b"\xdd" + min(count + len(lines), 0xFFFF_FFFF).to_bytes(4)
        return b"".join([header, *map(msgpack.encode, lines), memoryview(reply)[start:]])

    def explain(self, trap: Trapped) -> Trapped:
        """The trap that ended the step, with the lines, and with stderr in its message."""
        errors = " ".join(self._errors.decode(errors="replace").split())
        return Trapped(
            f"{trap}, after writing: {errors}" if errors else str(trap), self._all_lines()
        )

    def _all_lines(self) -> list[LogMessage]:
        lines = self._lines + [_line(*pair) for pair in self._unfinished.items() if pair[1]]
        if self._dropped:
            lines.append(
                LogMessage("warning", f"{self._dropped:,} more bytes of output were dropped")
            )
        return lines


def _line(stream: int, text: bytes) -> LogMessage:
    return LogMessage(_LEVELS[stream], text.removesuffix(b"\r").decode(errors="replace"))
