"""Makes LangChain's `create_agent` give a `ModAgent` when `ModMiddleware` is in its list.

A middleware runs only once LangGraph has streamed and stored a run's input, and has no say in the
graph that it is put into. So this takes the place of the class that LangChain builds agents with.
"""

from typing import Any, TypedDict, get_type_hints

from langchain.agents import factory
from langchain.agents.middleware import AgentMiddleware
from langgraph.graph import StateGraph

from modhost.integrations._langchain import turns
from modhost.integrations._shared import Chooser


class WithMods(AgentMiddleware[Any, Any]):
    """A middleware by whose nodes an agent is known to have mods."""

    state_schema: Any = turns.TurnState

    def __init__(self, session: Chooser) -> None:
        super().__init__()
        self._chooser = session
        if not {*turns.TurnState.__annotations__} <= {*self.state_schema.__annotations__}:
            self.state_schema = _with_turn(self.state_schema)  # A subclass has its own.


class _Builder(StateGraph[Any, Any, Any, Any]):
    def compile(self, *arguments: Any, **settings: Any) -> Any:
        owners = map(_owner_of, self.nodes.values())
        if (middleware := next(filter(None, owners), None)) is None:
            return super().compile(*arguments, **settings)
        # These build on LangGraph's private names, which a `ToolNode` must be able to do without.
        from modhost.integrations._langchain import agent, writes

        builder = writes.judged(self, middleware._chooser)
        attributes = vars(StateGraph.compile(builder, *arguments, **settings))
        attributes["builder"] = self
        attributes.pop("__orig_class__", None)
        return agent.ModAgent(mods=middleware._chooser, **attributes)


def _with_turn(schema: type) -> Any:
    ours, theirs = (get_type_hints(each, include_extras=True) for each in (turns.TurnState, schema))
    make: Any = TypedDict
    return make(schema.__name__, ours | theirs)


def _owner_of(node: Any) -> WithMods | None:
    owner = getattr(getattr(node.runnable, "afunc", None), "__self__", None)
    return owner if isinstance(owner, WithMods) else None


def install() -> None:
    vars(factory)["StateGraph"] = _Builder
