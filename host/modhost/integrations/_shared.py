"""What the adapters have in common."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from modhost import Session, blocking

AnySession = Session | blocking.Session
Chooser = AnySession | Callable[[Any], AnySession | Awaitable[AnySession]]


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error.name} is not installed; run: pip install "modhost[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from None


async def session_for(chooser: Chooser, request: object) -> Session:
    chosen = chooser(request) if callable(chooser) else chooser
    if inspect.isawaitable(chosen):
        chosen = await chosen
    if isinstance(session := _checked(chosen), blocking.Session):
        raise TypeError("An async agent needs a session of modhost.Host, not of modhost.blocking")
    return session


def session_now(chooser: Chooser, request: object) -> AnySession:
    """For a framework's blocking calls."""
    chosen = chooser(request) if callable(chooser) else chooser
    if inspect.iscoroutine(chosen):
        chosen.close()
        raise TypeError("invoke() cannot await the session; use ainvoke(), or a plain function")
    return _checked(chosen)


def _checked(chosen: object) -> AnySession:
    """A request with no session must not run without its mods."""
    if not isinstance(chosen, AnySession):
        raise TypeError(f"Each request needs a modhost Session, but got {type(chosen).__name__}")
    return chosen
