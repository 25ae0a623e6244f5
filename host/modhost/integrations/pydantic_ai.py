"""Mods as a Pydantic AI capability."""

from collections.abc import Awaitable, Callable
from typing import Any

from modhost.integrations._shared import Chooser, needing, session_for
from modhost.tools import input_schema

with needing("pydantic-ai"):
    from pydantic_ai import FunctionToolset, RunContext, Tool, ToolDefinition, exceptions
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ToolCallPart

    from modhost.integrations._pydantic_ai import outputs
    from modhost.integrations._pydantic_ai.arguments import Arguments, Call

__all__ = ["ModCapability"]

_SIGNALS = (exceptions.ApprovalRequired, exceptions.CallDeferred, exceptions.AgentRunError)


class ModCapability(AbstractCapability[Any]):
    """`session` is a session, or a function from the `RunContext` to its tenant's session."""

    def __init__(self, session: Chooser) -> None:
        self._chooser = session

    @classmethod
    def get_serialization_name(cls) -> None:
        """A live session cannot be written in an agent's spec."""

    def get_toolset(self) -> Callable[[RunContext[Any]], Awaitable[FunctionToolset[Any]]]:
        async def registered(ctx: RunContext[Any]) -> FunctionToolset[Any]:
            return FunctionToolset(
                [
                    Tool.from_schema(_gone, tool.name, tool.description, input_schema(tool))
                    for tool in (await session_for(self._chooser, ctx)).tools
                ]
            )

        return registered

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Arguments,
        handler: Callable[[Arguments], Awaitable[Any]],
    ) -> Any:
        given = Call(call, tool_def, args)

        async def run(arguments: Arguments) -> Any:
            try:
                return outputs.shown(await handler(await given.final(ctx, arguments)))
            except outputs.READ_BY_THE_MODEL as error:
                return outputs.shown_error(error)
            except exceptions.SkipToolExecution as skip:
                return outputs.shown(skip.result)

        session = await session_for(self._chooser, ctx)
        heard = session.hears("tool.call")
        answer = await session.call_tool(
            call.tool_name,
            given.arguments,
            run,
            schema=given.schema if heard else None,
            id=call.tool_call_id,
            shown_errors=(Exception,) if heard and _others_wrap_tools(ctx) else (),
            signals=_SIGNALS,
        )
        return outputs.answered(answer)


def _others_wrap_tools(ctx: RunContext[Any]) -> bool:
    """Another capability may catch a tool's exception, and give the model its text."""
    known = (AbstractCapability.wrap_tool_execute, ModCapability.wrap_tool_execute)
    return any(type(each).wrap_tool_execute not in known for each in ctx.capabilities.values())


async def _gone(**arguments: object) -> None:
    raise exceptions.ToolFailed("The mod that served this tool is no longer loaded.")
