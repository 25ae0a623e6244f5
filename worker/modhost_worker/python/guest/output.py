"""`print` and `logging`, as `Log` messages."""

import io
import logging
import sys
from collections.abc import Callable

_LINE_CHARACTERS = 4_096
_STEP_CHARACTERS = 24_000  # Even if each is escaped, this fits in the slack of a reply.
_MESSAGE_CHARACTERS = 8  # The cost of a message, whatever its text.


class Output(logging.Handler):
    """Takes a bounded amount in each step, and says how many lines it dropped."""

    def __init__(self, log: Callable[[str, str], None], touch: Callable[[], None]) -> None:
        super().__init__()
        self._log = log
        self.touch = touch  # Asks for `end_step` to be called.
        self._room = _STEP_CHARACTERS
        self._dropped = 0
        self._streams = _Stream(self, "info"), _Stream(self, "warning")

    def install(self) -> None:
        sys.stdin = io.StringIO()
        sys.stdout, sys.stderr = self._streams
        vars(sys).update(__stdin__=sys.stdin, __stdout__=sys.stdout, __stderr__=sys.stderr)
        logging.basicConfig(handlers=[self], level=logging.INFO, format="%(message)s", force=True)
        vars(logging)["_startTime"] = _FirstRecordTime()

    def emit(self, record: logging.LogRecord) -> None:
        levels = "debug", "debug", "info", "warning", "error"
        self.line(levels[min(record.levelno // 10, 4)], self.format(record))

    def line(self, level: str, text: str) -> None:
        self.touch()
        if self._room <= 0:
            self._dropped += 1
            return
        text = text[:_LINE_CHARACTERS]
        self._room -= len(text) + _MESSAGE_CHARACTERS
        self._log(level, text)

    def end_step(self) -> None:
        for stream in self._streams:
            stream.end_line()
        if self._dropped:
            self._log("warning", f"{self._dropped:,} more lines of output were dropped")
        self._room, self._dropped = _STEP_CHARACTERS, 0


class _FirstRecordTime:
    """Where `relativeCreated` counts from. `logging` noted the time of the runtime's build, which
    every session would share."""

    def __rsub__(self, now_ns: int) -> int:
        vars(logging)["_startTime"] = now_ns
        return 0


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, output: Output, level: str) -> None:
        self._output = output
        self._level = level
        self._unfinished = ""

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self._output.touch()
        lines, newline, rest = text.rpartition("\n")
        if newline:
            self._output.line(self._level, self._unfinished + lines[:_LINE_CHARACTERS])
            self._unfinished = ""
        self._unfinished += rest[: _LINE_CHARACTERS - len(self._unfinished)]
        return len(text)

    def end_line(self) -> None:
        if self._unfinished:
            self.write("\n")
