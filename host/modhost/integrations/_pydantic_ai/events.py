"""Keeps what a tool emits, which mods do not see, out of the run's event stream."""

from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import CustomEvent


def quiet(ctx: RunContext[Any]) -> RunContext[Any]:
    events = ctx._event_stream_buffer
    return ctx if events is None else replace(ctx, _event_stream_buffer=_WithoutCustom(events))


class _WithoutCustom(list[Any]):
    """The framework and its capabilities work by the other events."""

    def __init__(self, events: list[Any]) -> None:
        self._events = events

    def append(self, event: Any) -> None:
        if not isinstance(event, CustomEvent):
            self._events.append(event)
