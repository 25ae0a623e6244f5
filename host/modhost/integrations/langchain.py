"""Mods as LangChain and LangGraph middleware."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from modhost import Session, blocking
from modhost.integrations._shared import Chooser, needing, session_for, session_now
from modhost.tools import input_schema

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
    from langchain_core.tools import StructuredTool

    from modhost.integrations._langchain.calls import call_tool

__all__ = ["ModMiddleware"]


class ModMiddleware(AgentMiddleware[Any, Any]):
    """`session` is a session, or a function from the run's `runtime` to its tenant's session."""

    def __init__(self, session: Chooser) -> None:
        super().__init__()
        self._chooser = session

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await call_tool(request, handler, await session_for(self._chooser, request.runtime))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        session = session_now(self._chooser, request.runtime)
        return blocking.on_loop(session, partial(call_tool, request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        session = await session_for(self._chooser, request.runtime)
        return await handler(await _offering(request, session))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        session = session_now(self._chooser, request.runtime)
        # This raises on the host's own loop, where a tool's thread would wait for ever.
        return handler(blocking.on_loop(session, lambda inner, _: _offering(request, inner)))


async def _offering(request: ModelRequest[Any], session: Session) -> ModelRequest[Any]:
    taken = {getattr(tool, "name", None) for tool in request.tools}
    added = [
        StructuredTool(name=tool.name, description=tool.description, args_schema=input_schema(tool))
        for tool in session.tools
        if tool.name not in taken
    ]
    return request.override(tools=[*request.tools, *added])
