"""Mods as LangChain and LangGraph middleware."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from modhost import blocking
from modhost._api.bridge import Blocked
from modhost._api.session import Session
from modhost._tools.calls import as_text, call_tool, input_schema
from modhost._tools.views import View
from modhost.integrations._shared import Chooser, checked_session, needing, session_for
from modhost_abi.events.fields import same

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
    from langchain_core.messages import BaseMessage, ToolCall, ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool
    from langgraph.errors import GraphBubbleUp
    from langgraph.types import Command, Send
    from pydantic import BaseModel, ValidationError

    from modhost.integrations._coercion import coerced

__all__ = ["ModMiddleware"]

_EXTRAS = ("artifact", "additional_kwargs", "response_metadata")


class ModMiddleware(AgentMiddleware[Any, Any]):
    """`session` is a session, or a function from the run's `runtime` to its tenant's session."""

    def __init__(self, session: Chooser) -> None:
        super().__init__()
        self._chooser = session

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await _mediate(await session_for(self._chooser, request.runtime), request, handler)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        session = self._session_now(request.runtime)
        blocked = Blocked(session._bridge)
        return blocked.wait(_mediate, session, request, partial(blocked.lend, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        session = await session_for(self._chooser, request.runtime)
        return await handler(await _offering(session, request))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        session = self._session_now(request.runtime)
        # This raises on the host's own loop, where a tool's thread would wait for ever.
        return handler(session._bridge.call(_offering, session, request))

    def _session_now(self, runtime: object) -> Session:
        chosen = self._chooser(runtime) if callable(self._chooser) else self._chooser
        if inspect.iscoroutine(chosen):
            chosen.close()
            raise TypeError("invoke() cannot await the session; use ainvoke(), or a plain function")
        return checked_session(chosen._session if isinstance(chosen, blocking.Session) else chosen)


async def _offering(session: Session, request: ModelRequest[Any]) -> ModelRequest[Any]:
    taken = {getattr(tool, "name", None) for tool in request.tools}
    added = [
        StructuredTool(name=tool.name, description=tool.description, args_schema=input_schema(tool))
        for tool in session.tools
        if tool.name not in taken
    ]
    return request.override(tools=[*request.tools, *added])


async def _mediate(
    session: Session, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
) -> Any:
    call = request.tool_call
    called = await call_tool(
        session,
        call["name"],
        coerced(call["args"], _schema(request.tool)) if request.tool else call["args"],
        lambda arguments: handler(request.override(tool_call={**call, "args": arguments})),
        id=call["id"],
        show=lambda output: (
            {"result": _shown(output)}
            | ({"isError": True} if getattr(output, "status", "") == "error" else {})
        ),
        signals=(GraphBubbleUp,),
    )
    answer, output = called.answer, called.output
    if "deny" in answer:
        return _reply(call, answer["deny"], failed=True)
    if not called.untouched:
        result = answer["result"]
        if _mirrors_commands(output, result):
            output = _rebuilt(output, result)
        else:
            failed = bool(answer.get("isError"))
            plain = _reply(call, "", failed)
            template = output if isinstance(output, ToolMessage) else plain
            output = _message(template, result).model_copy(update={"status": plain.status})
    return _with_context(output, call, answer["context"]) if answer.get("context") else output


def _schema(tool: BaseTool) -> dict[str, Any]:
    model: Any = tool.tool_call_schema
    if isinstance(model, dict):
        return model
    schema: dict[str, Any] = (
        model.model_json_schema() if issubclass(model, BaseModel) else model.schema()
    )
    # LangChain leaves aliases out of the schema, yet accepts them in a call.
    named = dict(schema.get("properties", {}))
    for name, field in getattr(tool.args_schema, "model_fields", {}).items():
        for alias in getattr(field.validation_alias, "choices", [field.validation_alias]):
            if isinstance(alias, str) and name in named:
                named.setdefault(alias, named[name])
    return schema | {"properties": named}


def _reply(call: ToolCall, text: str, failed: bool) -> ToolMessage:
    status = "error" if failed else "success"
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status=status)


def _mirrors_commands(output: object, result: object) -> bool:
    if isinstance(output, Command):
        return isinstance(result, dict) and "update" in result
    return isinstance(output, list) and isinstance(result, list) and len(output) == len(result)


def _extras(message: BaseMessage) -> dict[str, Any]:
    found = {name: getattr(message, name, None) for name in _EXTRAS}
    return {
        name: value
        for name, value in found.items()
        if value is not None and (name == "artifact" or value)
    }


def _shown(part: Any) -> Any:
    """All that a tool's output carries, with a message that has only content as that content."""
    if isinstance(part, BaseMessage):
        return {"content": part.content, **extras} if (extras := _extras(part)) else part.content
    if isinstance(part, Command):
        return {name: _shown(getattr(part, name)) for name in ("update", "goto", "resume")}
    if isinstance(part, Send):
        return {"node": part.node, "arg": _shown(part.arg)}
    if isinstance(part, dict):
        return {key: _shown(item) for key, item in part.items()}
    return [_shown(item) for item in part] if isinstance(part, list | tuple) else part


def _rebuilt(part: Any, edited: Any) -> Any:
    """The reverse of `_shown`. State that was left alone keeps its types."""
    if isinstance(part, BaseMessage):
        return _message(part, edited)
    if isinstance(part, Command):
        fields = edited if isinstance(edited, dict) else {}
        update, resume = (_rebuilt(getattr(part, n), fields.get(n)) for n in ("update", "resume"))
        return replace(
            part, update=update, resume=resume, goto=_route(part.goto, fields.get("goto"))
        )
    if isinstance(part, dict) and isinstance(edited, dict) and all(type(k) is str for k in part):
        # A mod may edit the state that the tool wrote, and no other.
        return {key: _rebuilt(item, edited[key]) for key, item in part.items() if key in edited}
    if isinstance(part, list | tuple) and isinstance(edited, list):
        items = list(map(_rebuilt, part, edited))
        # An added item would be a message of the mod's own in the transcript, in any role.
        if not any(isinstance(item, BaseMessage) for item in part):
            items += edited[len(part) :]
        return tuple(items) if isinstance(part, tuple) else items
    if same(View(_shown(part)).shown, View(edited).shown):
        return part
    if isinstance(part, BaseModel):
        with suppress(ValidationError):
            return part.model_validate(edited)
    return edited


def _route(goto: Any, edited: Any) -> Any:
    """Where the graph goes next is the tool's decision; only what it sends there is edited."""
    if isinstance(goto, Send):
        arg = edited.get("arg") if isinstance(edited, dict) else None
        return Send(goto.node, _rebuilt(goto.arg, arg))
    if isinstance(goto, list | tuple):
        edits = [*(edited if isinstance(edited, list) else ()), *[None] * len(goto)]
        return list(map(_route, goto, edits))
    return goto


def _message(original: BaseMessage, edited: Any) -> BaseMessage:
    """Nothing that mods could see is carried over from the original."""
    extras = _extras(original)
    fields: dict[str, Any] = {name: None if name == "artifact" else {} for name in extras}
    if extras and isinstance(edited, dict) and "content" in edited:
        fields |= {name: edited[name] for name in extras if name in edited}
        edited = edited["content"]
    blocks = isinstance(original.content, list) and isinstance(edited, list)
    return original.model_copy(update=fields | {"content": edited if blocks else as_text(edited)})


def _with_context(part: Any, call: ToolCall, context: list[str]) -> Any:
    """Add the mods' notes to the message that answers the call."""
    if isinstance(part, ToolMessage) and part.tool_call_id == call["id"]:
        if isinstance(part.content, str):
            return part.model_copy(update={"content": "\n\n".join([part.content, *context])})
        notes = [{"type": "text", "text": note} for note in context]
        return part.model_copy(update={"content": [*part.content, *notes]})
    if isinstance(part, Command):
        return replace(part, update=_with_context(part.update, call, context))
    if isinstance(part, dict):
        return {key: _with_context(item, call, context) for key, item in part.items()}
    if isinstance(part, list):
        return [_with_context(item, call, context) for item in part]
    return part
