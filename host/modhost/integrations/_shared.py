"""What the adapters have in common."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from modhost import blocking
from modhost._api.session import Session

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
    if isinstance(chosen, blocking.Session):
        raise TypeError("An async agent needs a session of modhost.Host, not of modhost.blocking")
    return checked_session(chosen)


def checked_session(chosen: object) -> Session:
    """A request with no session must not run without its mods."""
    if not isinstance(chosen, Session):
        raise TypeError(f"Each request needs a modhost Session, but got {type(chosen).__name__}")
    return chosen
