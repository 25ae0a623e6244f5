"""What the adapters have in common."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from modhost import Session, blocking
from modhost.tools import Shown
from modhost.turns import Turn

AnySession = Session | blocking.Session
Chooser = AnySession | Callable[[Any], AnySession | Awaitable[AnySession]]

_in_tool = ContextVar("modhost_in_tool", default=False)


@contextmanager
def running_a_tool() -> Iterator[None]:
    """An agent that begins a turn meanwhile is a sub-agent, in whichever framework."""
    token = _in_tool.set(True)
    try:
        yield
    finally:
        _in_tool.reset(token)


def turn_in(session: Session, id: str | None = None) -> Turn:
    return session.turn(id=id, subagent=_in_tool.get())


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error.name} is not installed; run: pip install "modhost[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from None


def with_items_shown(part: Any, shown: Callable[[Any], Any]) -> Any:
    """A plain dict, list or tuple as a `Shown`, if any of its items is one. Otherwise `part`."""
    if type(part) is dict:
        entries = {key: shown(item) for key, item in part.items()}
        return Shown(part, entries) if Shown in map(type, entries.values()) else part
    if type(part) in (list, tuple):
        items = type(part)(map(shown, part))
        return Shown(part, items) if Shown in map(type, items) else part
    return part


async def awaited(value: Any) -> Any:
    """The result of a callback that may or may not be async."""
    return await value if inspect.isawaitable(value) else value


async def session_for(chooser: Chooser, request: object) -> Session:
    chosen = await awaited(chooser(request) if callable(chooser) else chooser)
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
