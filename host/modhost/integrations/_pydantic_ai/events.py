"""Keeps what mods have not seen out of a run's events."""

from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import (
    CustomEvent,
    DeferredToolResultsEvent,
    FunctionToolResultEvent,
    ToolReturnPart,
)

from modhost.integrations._pydantic_ai.transcript import Transcript
from modhost.turns import Turn


class _AllOthers(type):
    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is not FirstListener


# An agent may have the mods of two sessions, and their listeners cannot each precede the other.
_OTHERS: Any = _AllOthers("Others", (), {})


class FirstListener(AbstractCapability[Any]):
    """Capabilities hear an event in their order, in which `ModCapability` itself is the last."""

    def __init__(self, turn: Turn, transcript: Transcript) -> None:
        self._turn = turn
        self._transcript = transcript

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=[_OTHERS])

    @property
    def has_on_event(self) -> bool:
        """True would make every run stream. One that does still calls `on_event`."""
        return False

    def listens_to(self, event: Any) -> bool:
        return isinstance(event, (FunctionToolResultEvent, DeferredToolResultsEvent))

    async def on_event(self, ctx: RunContext[Any], *, event: Any) -> None:
        if isinstance(event, FunctionToolResultEvent) and isinstance(event.part, ToolReturnPart):
            await self._transcript.result(event.part)
            event.content = await self._transcript.extra(event.content)
        elif isinstance(event, DeferredToolResultsEvent) and self._turn.hears_results:
            event.results = replace(event.results, calls={})  # Each follows in its own event.


def quiet(ctx: RunContext[Any]) -> RunContext[Any]:
    """A context in which a tool's custom events go nowhere."""
    events = ctx._event_stream_buffer
    return ctx if events is None else replace(ctx, _event_stream_buffer=_WithoutCustom(events))


class _WithoutCustom(list[Any]):
    """The framework and its capabilities work by the other events."""

    def __init__(self, events: list[Any]) -> None:
        self._events = events

    def append(self, event: Any) -> None:
        if not isinstance(event, CustomEvent):
            self._events.append(event)
