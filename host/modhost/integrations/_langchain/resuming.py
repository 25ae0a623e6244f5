"""Keeps the value that a graph is resumed with from those who follow the run.

It may become a tool's result, which mods have yet to see. Nothing says whether a graph will call an
agent with mods, so this holds for every graph. Tracers still get the value.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, CallbackManager
from langchain_core.runnables import Runnable
from langgraph.types import Command

from modhost.integrations._langchain.followers import traces

_start: Any = CallbackManager.on_chain_start
_astart: Any = AsyncCallbackManager.on_chain_start
_events: Any = Runnable.astream_events


def install() -> None:
    CallbackManager.on_chain_start = _start_without  # type: ignore[method-assign]
    AsyncCallbackManager.on_chain_start = _astart_without  # type: ignore[method-assign]
    Runnable.astream_events = _events_without  # type: ignore[method-assign]


@wraps(_start)
def _start_without(self: Any, serialized: Any, inputs: Any, run_id: Any = None, **rest: Any) -> Any:
    if not _resumes(inputs):
        return _start(self, serialized, inputs, run_id, **rest)
    run = _start(_only(self, tracers=True), serialized, inputs, run_id, **rest)
    _start(_only(self, tracers=False), serialized, _without(inputs), run.run_id, **rest)
    run.handlers = self.handlers
    return run


@wraps(_astart)
async def _astart_without(
    self: Any, serialized: Any, inputs: Any, run_id: Any = None, **rest: Any
) -> Any:
    if not _resumes(inputs):
        return await _astart(self, serialized, inputs, run_id, **rest)
    run = await _astart(_only(self, tracers=True), serialized, inputs, run_id, **rest)
    await _astart(_only(self, tracers=False), serialized, _without(inputs), run.run_id, **rest)
    run.handlers = self.handlers
    return run


@wraps(_events)
def _events_without(self: Any, input: Any, *rest: Any, **settings: Any) -> Any:
    """Before version 3, the first event holds the very object that it was called with."""
    events = _events(self, input, *rest, **settings)

    async def without() -> AsyncIterator[Any]:
        async with aclosing(events):
            async for event in events:
                if event["event"] == "on_chain_start" and event["data"].get("input") is input:
                    event["data"]["input"] = _without(input)
                yield event

    return without() if _resumes(input) and settings.get("version") != "v3" else events


def _resumes(input: Any) -> bool:
    return isinstance(input, Command) and input.resume is not None


def _without(command: Command[Any]) -> Command[Any]:
    return replace(command, resume=None)


def _only(manager: Any, *, tracers: bool) -> Any:
    part = copy(manager)
    part.handlers = [each for each in manager.handlers if traces(each) == tracers]
    return part
