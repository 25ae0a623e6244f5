"""Keeps the value that a run is resumed with from its callbacks.

It may become a tool's result, which mods have yet to see. LangGraph gives the same object to the
callbacks and to its loop, so both get a stand-in, and the loop takes the true one from that.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._loop import PregelLoop
from langgraph.types import Command

_begin_loop = PregelLoop.__init__


class _WithoutResume(Command[Any]):
    __slots__ = ("_given",)
    _given: Callable[[], Command[Any]]  # A function, so that no dump of attributes has the value.


class OuterGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A graph of the embedder's own that holds an agent. It cannot tell which session the agent
    will pick, so it always hides the value."""

    has_mods = True

    def stream(self, input: Any, *rest: Any, **settings: Any) -> Any:
        return super().stream(hidden(input), *rest, **settings)

    def astream(self, input: Any, *rest: Any, **settings: Any) -> Any:
        return super().astream(hidden(input), *rest, **settings)

    def astream_events(self, input: Any, *rest: Any, **settings: Any) -> Any:
        return super().astream_events(hidden(input), *rest, **settings)


def hidden(input: Any) -> Any:
    if not isinstance(input, Command) or input.resume is None:
        return input
    stand_in = _WithoutResume(graph=input.graph, update=input.update, goto=input.goto)
    object.__setattr__(stand_in, "_given", lambda: input)
    return stand_in


def as_given(input: Any) -> Any:
    return input._given() if isinstance(input, _WithoutResume) else input


@wraps(_begin_loop)
def _begin_with_the_value(self: PregelLoop, input: Any, **settings: Any) -> None:
    _begin_loop(self, as_given(input), **settings)


PregelLoop.__init__ = _begin_with_the_value  # type: ignore[method-assign]
