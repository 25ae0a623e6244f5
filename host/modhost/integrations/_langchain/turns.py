"""A LangChain agent's run as a turn. Its nodes find the turn again by an id in the state."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Annotated, Any, NamedTuple, NotRequired

from langchain.agents.middleware import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain.agents.middleware.types import OmitFromOutput
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.types import Command
from pydantic.json_schema import SkipJsonSchema

from modhost import Session
from modhost.integrations._langchain import asking, history, inputs, messages
from modhost.integrations._langchain.endings import end_with_the_run, is_running
from modhost.integrations._shared import AnySession, Chooser, turn_in
from modhost.tools import Tool
from modhost.turns import Turn


class TurnState(AgentState[Any]):
    """An agent begins each turn before its run, and adds these to the input."""

    mod_turn: NotRequired[Annotated[str, SkipJsonSchema(), OmitFromOutput]]
    mod_lean: NotRequired[Annotated[bool, SkipJsonSchema(), OmitFromOutput]]


class Prepared(NamedTuple):
    turn: Turn
    request: ModelRequest[Any]
    edits: list[BaseMessage]  # To take the places of messages in the state.


def turn_of(session: Session, state: Any) -> Turn | None:
    """None in a graph of the embedder's own, where the middleware wraps only the tools."""
    id = state.get("mod_turn") if isinstance(state, Mapping) else None
    if not id:
        return None
    # Any node may be the first of a run, which resumes where it was interrupted.
    end_with_the_run(session, turn := turn_in(session, id))
    return turn


def judge_of(session: Session, state: Mapping[str, Any]) -> AbstractAsyncContextManager[Turn]:
    """The run's own turn knows a middleware's edit of a result from a new result. But it would take
    one that was rewritten in a pause for such an edit too."""
    if id := state.get("mod_turn"):
        turn = turn_in(session, id)
        if is_running(turn) or inputs.awaits_its_prompt(turn):
            return nullcontext(turn)
    return turn_in(session)


async def join(state: Mapping[str, Any], session: Session) -> dict[str, Any] | None:
    """The input has been judged, but not what was stored. A run without input has no turn yet."""
    end_with_the_run(session, turn := turn_in(session, state.get("mod_turn")))
    turn.update(history=partial(messages.rows, stored := messages.stored(state)))
    # One without an id cannot be replaced, and passes again on its way to the model.
    changed = [each for each in (await history.reviewed(turn, stored)).values() if each.id]
    update: dict[str, Any] = {} if state.get("mod_turn") else {"mod_turn": turn.id}
    if changed:
        update["messages"] = changed
    return update or None


async def end(state: Mapping[str, Any], session: Session) -> dict[str, Any] | None:
    if (turn := turn_of(session, state)) is None:
        return None
    turn.update(history=partial(messages.rows, messages.stored(state)))
    if (parts := await turn.go_on()) is None:
        return None
    return {"messages": [messages.with_parts(HumanMessage(""), parts)], "jump_to": "model"}


async def prepared(request: ModelRequest[Any], session: Session) -> Prepared:
    """The request with the mods' prompts, results, tools and system prompt."""
    state: Mapping[str, Any] = request.state
    turn, edits = turn_in(session, state.get("mod_turn")), []
    given = convert_to_messages(request.messages)
    judging = judge_of(session, state)
    end_with_the_run(session, turn)
    # A stored result that a model has read can pass only these two events.
    recalls = session.hears("history.result") or session.hears("session.append")
    settled = () if recalls else set(map(id, state["messages"]))
    # `update_state`, a `Command` and other middleware add messages to a run that has begun.
    async with judging as judge:
        late = await history.reviewed(judge, given, settled=settled)
    if late:
        # An outer middleware may have copied a message, or changed it for this request alone.
        stored = {message.id: message for message in messages.stored(state) if message.id}
        edits = [
            message for at, message in late.items() if stored.get(given[at].id or "") == given[at]
        ]
        request = request.override(messages=[late.get(at, m) for at, m in enumerate(given)])
    return Prepared(turn, await _prepared(request, session, turn), edits)


def answered(
    response: ModelResponse[Any], edits: list[BaseMessage], mods: Chooser, session: AnySession
) -> Any:
    """What the model's node writes to the state."""
    for message in response.result:
        if isinstance(message, ToolMessage):
            history.mark_own(message)  # It only repeats a structured answer.
        elif isinstance(message, AIMessage):
            asking.mark(message, mods, session)
    if not edits:
        return response
    return ExtendedModelResponse(response, Command(update={"messages": edits}))


async def _prepared(request: ModelRequest[Any], session: Session, turn: Turn) -> ModelRequest[Any]:
    model = request.model
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    turn.update(
        model=name if isinstance(name, str) else type(model).__name__,
        history=lambda: messages.rows(convert_to_messages(request.messages)),
        context_window=(getattr(model, "profile", None) or {}).get("max_input_tokens"),
    )
    own = {_name(tool): tool for tool in request.tools}
    offered = await session.offer_tools(Tool(name, _description(own[name])) for name in own)
    kept = {tool.name: tool for tool in offered}
    tools = [_as_offered(t, kept[_name(t)]) for t in request.tools if _name(t) in kept]
    tools += [
        StructuredTool(
            name=tool.name, description=tool.description, args_schema=dict(tool.schema or {})
        )
        for tool in offered
        if tool.name not in own
    ]
    system = request.system_message or SystemMessage("")
    text = await turn.system(old := str(system.text), list(kept))
    if text == old:
        return request.override(tools=tools)
    added = isinstance(system.content, list) and text.startswith(old)  # Its blocks may be cached.
    parts = messages.parts_of(system)
    others = [part for part in parts if not isinstance(part, str)]
    parts = [*parts, text[len(old) :]] if added else [text, *others]
    return request.override(
        tools=tools, system_message=messages.with_parts(system, parts) if text else None
    )


async def note_step(turn: Turn, response: ModelResponse[Any]) -> None:
    for message in response.result[:1]:
        if isinstance(message, AIMessage):
            await turn.note_step(str(message.text), messages.usage_of(message))


def _fields(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool that is a dict is in a provider's own form."""
    fields: dict[str, Any] = tool.get("function", tool)
    return fields


def _name(tool: BaseTool | dict[str, Any]) -> str:
    if not isinstance(tool, dict):
        return tool.name
    return str(_fields(tool).get("name") or tool.get("type") or next(iter(tool), ""))


def _description(tool: BaseTool | dict[str, Any]) -> str:
    return _fields(tool).get("description", "") if isinstance(tool, dict) else tool.description


def _as_offered(tool: BaseTool | dict[str, Any], offered: Tool) -> BaseTool | dict[str, Any]:
    change = {"description": offered.description}
    if offered.description == _description(tool):
        return tool
    if not isinstance(tool, dict):
        return tool.model_copy(update=change)
    if "function" in tool:
        return tool | {"function": tool["function"] | change}
    return tool | change if "description" in tool else tool
