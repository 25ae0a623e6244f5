"""A graph of the embedder's own that gives its input straight to an agent with mods."""

from typing import Any

from langgraph.graph import START, StateGraph

from modhost import Session
from modhost.integrations._langchain import inputs
from modhost.integrations._langchain.graph import JudgedGraph
from modhost.integrations._langchain.inputs import Read, Run
from modhost.turns import Turn


class OuterGraph(JudgedGraph):
    """Only the input that begins a run is the agent's. An update may be meant for another node."""

    async def _begun(self, input: Any, session: Session, read: Read, turn: Turn | None) -> Run:
        if not (turn or inputs.is_for_mods(input)):
            return Run(input)
        run = await inputs.begun(input, session, read, turn, may_be_lean=False)
        return run._replace(handed=[run.turn] if run.turn else [])


def entry_of(builder: StateGraph[Any, Any, Any, Any]) -> Any:
    """What alone gets the messages in the graph's input, or None."""
    first = [builder.nodes.get(end) for start, end in builder.edges if start == START]
    if len(first) != 1 or first[0] is None or builder.branches.get(START):
        return None
    schemas = builder.input_schema, first[0].input_schema
    gets_them = all("messages" in builder.schemas.get(each, ()) for each in schemas)
    return first[0].runnable if gets_them else None
