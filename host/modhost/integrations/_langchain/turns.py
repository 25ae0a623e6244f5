"""A LangChain agent's run as a turn. Its nodes find the turn again by an id in the state."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Annotated, Any, NotRequired
from weakref import WeakValueDictionary

from langchain.agents.middleware import AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
)
from langchain_core.tools import BaseTool, StructuredTool

from modhost import Session
from modhost.integrations._langchain import messages
from modhost.integrations._langchain.endings import fail_with_the_run
from modhost.integrations._shared import turn_in
from modhost.tools import Tool
from modhost.turns import PromptDropped, Turn

# The turns whose prompt no run has been given yet. Each prompt's message has its turn's id.
_submitted: WeakValueDictionary[str, Turn] = WeakValueDictionary()


class TurnState(AgentState[Any]):
    mod_turn: NotRequired[Annotated[str, PrivateStateAttr]]


def turn_of(session: Session, state: Any) -> Turn | None:
    """None in a graph of the embedder's own, where the middleware wraps only the tools."""
    id = state.get("mod_turn") if isinstance(state, Mapping) else None
    return _joined(session, id) if id else None


def _joined(session: Session, id: str | None = None) -> Turn:
    """Any node may be the first of a run, which resumes where it was interrupted."""
    fail_with_the_run(session, turn := turn_in(session, id))
    return turn


async def submit(session: Session, prompt: str | list[Any]) -> HumanMessage:
    """Begin a turn ahead of its run."""
    turn, given = turn_in(session), HumanMessage(prompt)
    try:
        parts = await turn.submit(messages.parts_of(given))
    except BaseException as error:
        await turn.fail(error)
        raise
    message: HumanMessage = messages.with_parts(given, parts)
    message.id, _submitted[turn.id] = turn.id, turn
    return message


async def begin(state: Mapping[str, Any], session: Session) -> dict[str, Any]:
    """Submit the prompts that no model has answered yet, and put the outcome in their place."""
    if unfinished := turn_of(session, state):  # The thread's last run, if it was never resumed.
        await unfinished.complete(reason="aborted")
    history = state["messages"]
    fresh = list(takewhile(lambda message: message.type not in ("ai", "tool"), reversed(history)))
    if begun := _submitted.pop(fresh[0].id, None) if fresh else None:
        fresh = []  # A review finds its prompt judged, unless it has been changed since.
    earlier = history[: len(history) - len(fresh)]
    turn = _joined(session, begun.id if begun else None)
    turn.update(history=partial(messages.rows, earlier))
    changes = list((await _reviewed(turn, earlier)).values())
    for prompt in reversed(fresh):
        if messages.is_prompt(prompt):
            try:
                final = messages.with_parts(prompt, await turn.submit(messages.parts_of(prompt)))
            except PromptDropped:  # It is raised at the end, once the prompt has left the state.
                final = RemoveMessage(id=prompt.id or "")
            changes += [] if final is prompt else [final]
    update: dict[str, Any] = {"mod_turn": turn.id} | ({"messages": changes} if changes else {})
    return update | {"jump_to": "end"} if turn.dropped else update


async def _reviewed(turn: Turn, history: Sequence[BaseMessage]) -> dict[int, Any]:
    """The prompts that mods change, by the `id()` of each original."""
    changed = {}
    for prompt in filter(messages.is_prompt, history if turn.hears_prompts else ()):
        final = messages.with_parts(prompt, await turn.review(messages.parts_of(prompt)))
        if final is not prompt:
            changed[id(prompt)] = final
    return changed


async def end(state: Mapping[str, Any], session: Session) -> dict[str, Any] | None:
    if (turn := turn_of(session, state)) is None:
        return None
    turn.update(history=partial(messages.rows, state["messages"]))
    if turn.dropped:
        raise turn.dropped
    if (parts := await turn.go_on()) is None:
        return None
    return {"messages": [messages.with_parts(HumanMessage(""), parts)], "jump_to": "model"}


async def prepared(request: ModelRequest[Any], session: Session) -> tuple[Turn, ModelRequest[Any]]:
    """The request with the mods' prompts, tools and system prompt."""
    turn = turn_of(session, request.state) or _joined(session)
    return turn, await _prepared(request, session, turn)


async def _prepared(request: ModelRequest[Any], session: Session, turn: Turn) -> ModelRequest[Any]:
    # `update_state`, a `Command` and other middleware add prompts to a run that has begun.
    if late := await _reviewed(turn, request.messages):
        request = request.override(messages=[late.get(id(m), m) for m in request.messages])
    model = request.model
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    turn.update(
        model=name if isinstance(name, str) else type(model).__name__,
        history=partial(messages.rows, request.messages),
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
