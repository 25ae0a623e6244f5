"""The guest's end of the conversation: what it has sent, and what it still waits for."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from inspect import CO_VARARGS, isawaitable, signature
from types import FunctionType
from typing import Any

from modhost_abi.python_sdk import wire
from modhost_abi.python_sdk.errors import NotJsonError, describe
from modhost_abi.python_sdk.port import Port

# The run that the running code belongs to.
current_run: ContextVar[int] = ContextVar("current_run", default=0)


class Channel:
    def __init__(self, port: Port) -> None:
        self.port = port
        self.emit = port.emit
        self.library_task = port.library_task
        self.name = self.root = ""
        self.awaited: dict[int, Any] = {}  # By id: a `Pending`, or a timer's callback.
        self.message_bytes = 8 << 20
        # Only a sandbox sets it: the frames of a native mod hold the server's paths.
        self.format_traceback: Callable[[BaseException], str] = lambda error: ""
        self.last_id = 0
        self._encoder = wire.Encoder()

    def introduce(self, program: Mapping[str, Any]) -> None:
        self.name = program.get("name", "")
        self.root = program.get("root", "")
        self.message_bytes = program.get("messageBytes", self.message_bytes)

    def expect(self, awaited: object) -> int:
        """Give an id to something that is about to be sent."""
        self.last_id = id = self.last_id + 1
        self.awaited[id] = awaited
        return id

    def close(self, id: int) -> None:
        if self.awaited.pop(id, None) is not None:
            self.emit(f'["close",{id}]')

    def set_timer(self, run: int, ms: float, ring: Callable[[], object]) -> int:
        id = self.expect(ring)
        self.emit(f'["timer",{run},{id},{float(ms)}]')
        return id

    def encode(self, value: object, what: str) -> str:
        try:
            return self._encoder.encode(value, self.message_bytes)
        except (TypeError, ValueError) as error:
            raise NotJsonError(f"{self.name}: {what} cannot be sent: {error}") from None

    def log(self, level: str, text: str) -> None:
        self.emit(f'["log","{level}",{wire.quote(text)}]')

    def throw(self, run: int, error: BaseException, id: int = 0) -> None:
        fields = ",".join(map(wire.quote, describe(error, self.port.locate)))
        traceback = wire.quote("" if id else self.format_traceback(error))
        self.emit(f'["throw",{run},{fields},{id},{traceback}]')

    def report(self, error: BaseException) -> None:
        """Log an exception that has no run to fail."""
        name, message, where = describe(error, self.port.locate)
        summary = f"{name}: {message} ({where})" if where else f"{name}: {message}"
        self.log("unhandled", f"{summary}\n{self.format_traceback(error)}".rstrip())


async def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a mod's function, sync or async, with as many of the arguments as it takes."""
    result = function(*arguments[: _arity(function)])
    while isawaitable(result):
        result = await result
    return result


def _arity(function: Callable[..., Any]) -> int | None:
    if type(function) is FunctionType:  # `signature` costs more than loading a small mod.
        code = function.__code__
        return None if code.co_flags & CO_VARARGS else code.co_argcount
    try:
        kinds = [parameter.kind.name for parameter in signature(function).parameters.values()]
    except ValueError:
        return None
    return None if "VAR_POSITIONAL" in kinds else sum("POSITIONAL" in kind for kind in kinds)
