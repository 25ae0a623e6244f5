"""Rejections as a mod sees them, and a mod's exceptions as the host hears of them."""

from collections.abc import Callable, Mapping
from typing import Any


class HooksError(Exception):
    """A `next` or an `api` call was rejected. `code`, where there is one, says why."""

    def __init__(self, message: str, name: str = "HooksError", code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.name = name
        self.code = code


class AbortError(HooksError):
    """A call was given up, by its `signal` or by closing it."""

    def __init__(self, message: str, name: str = "AbortError", code: str | None = None) -> None:
        super().__init__(message, name, code)


class HooksTypeError(HooksError, TypeError):
    """A call was made with the wrong arguments, or names no method."""

    def __init__(self, message: str, name: str = "TypeError", code: str | None = None) -> None:
        super().__init__(message, name, code)


class NotJsonError(HooksTypeError, ValueError):
    """A value cannot leave the mod: it is not JSON-shaped, or is too large."""


def rejection(error: Mapping[str, Any]) -> HooksError:
    name = error.get("name", "HooksError")
    kind = {"AbortError": AbortError, "TypeError": HooksTypeError}.get(name, HooksError)
    return kind(error.get("message", ""), name, error.get("code"))


def unwrapped(error: BaseException) -> BaseException:
    """A group of one exception stands for that one."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def describe(error: BaseException, locate: Callable[[str], str | None]) -> tuple[str, str, str]:
    """Give an exception's name, its message, and the innermost "file:line" that is the mod's."""
    error = unwrapped(error)
    where = ""
    entry = error.__traceback__
    while entry:
        if file := locate(entry.tb_frame.f_code.co_filename):
            where = f"{file}:{entry.tb_lineno}"
        entry = entry.tb_next
    if isinstance(error, SyntaxError) and (file := locate(str(error.filename))):
        return type(error).__name__, str(error.msg), f"{file}:{error.lineno}"
    try:
        message = str(error)
    except Exception:
        message = "(its __str__ failed)"
    return (
        str(error.name) if isinstance(error, HooksError) else type(error).__name__,
        message,
        where,
    )
