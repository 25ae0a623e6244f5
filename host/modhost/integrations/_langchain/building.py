"""Makes an agent with `ModMiddleware`, or a graph that holds one, compile to our classes.

A middleware runs only once LangGraph has streamed and stored a run's input, and has no say in the
graph that it is put into. So this takes the place of the method that LangGraph compiles with.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypedDict, get_type_hints

from langchain.agents import factory
from langchain.agents.middleware import AgentMiddleware
from langgraph.graph import StateGraph

from modhost.integrations._langchain import resuming, turns
from modhost.integrations._langchain.bindings import unwrapped
from modhost.integrations._shared import Chooser

_compile = StateGraph.compile
_traceable: Any = vars(factory).get("traceable")


class WithMods(AgentMiddleware[Any, Any]):
    """A middleware by whose nodes an agent is known to have mods."""

    state_schema: Any = turns.TurnState

    def __init__(self, session: Chooser) -> None:
        super().__init__()
        self._chooser = session
        if not {*turns.TurnState.__annotations__} <= {*self.state_schema.__annotations__}:
            self.state_schema = _with_turn(self.state_schema)  # A subclass has its own.


@wraps(_compile)
def _compile_with_mods(builder: Any, *arguments: Any, **settings: Any) -> Any:
    # Our classes build on LangGraph's private names, which a `ToolNode` must be able to do without.
    if middleware := next(filter(None, map(_owner_of, builder.nodes.values())), None):
        from modhost.integrations._langchain import agent, writes

        mods = middleware._chooser
        attributes = vars(_compile(writes.judged(builder, mods), *arguments, **settings))
        attributes.pop("__orig_class__", None)
        return agent.ModAgent(mods=mods, **attributes | {"builder": builder})
    made = _compile(builder, *arguments, **settings)
    inner = (each for node in builder.nodes.values() for each, _ in unwrapped(node.runnable))
    if any(hasattr(each, "has_mods") for each in inner):
        from modhost.integrations._langchain import outer

        made.__class__ = outer.OuterGraph
    return made


def _with_turn(schema: type) -> Any:
    ours, theirs = (get_type_hints(each, include_extras=True) for each in (turns.TurnState, schema))
    make: Any = TypedDict
    return make(schema.__name__, ours | theirs)


def _owner_of(node: Any) -> WithMods | None:
    owner = getattr(getattr(node.runnable, "afunc", None), "__self__", None)
    return owner if isinstance(owner, WithMods) else None


def _traced_unless_ours(**settings: Any) -> Callable[[Any], Any]:
    """A span around a wrapper costs two trips to a thread, even when nothing is traced."""

    def decorate(method: Any) -> Any:
        is_ours = isinstance(getattr(method, "__self__", None), WithMods)
        return method if is_ours else _traceable(**settings)(method)

    return decorate


def install() -> None:
    StateGraph.compile = _compile_with_mods  # type: ignore[method-assign,assignment]
    resuming.install()
    vars(factory).update(traceable=_traced_unless_ours)
