"""Mods as a Pydantic AI capability."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

from modhost._tools.calls import Called, as_text, call_tool, input_schema
from modhost._tools.views import View
from modhost.integrations._shared import Chooser, needing, session_for
from modhost_abi.events.fields import same

with needing("pydantic-ai"):
    from pydantic_ai import FunctionToolset, RunContext, Tool, ToolDefinition, exceptions
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ToolCallPart, ToolReturn
    from pydantic_core import to_json

__all__ = ["ModCapability"]

_Arguments = dict[str, Any]
# The model reads these, so mods get them as results.
_RETRIES = (exceptions.ModelRetry, exceptions.ToolRetryError)
_FAILURES = (exceptions.ToolFailed, exceptions.ToolFailedError)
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
        args: _Arguments,
        handler: Callable[[_Arguments], Awaitable[Any]],
    ) -> Any:
        given = View(_as_the_tool_gets(call, tool_def, args)).shown

        async def run(arguments: _Arguments) -> Any:
            try:
                changed = not same(arguments, given)
                output = await handler(
                    await _validated(ctx, call, args, given, arguments) if changed else args
                )
            except (*_RETRIES, *_FAILURES) as error:
                return _Raised(error)
            except exceptions.SkipToolExecution as skip:
                return skip.result
            return list(output) if isinstance(output, Iterator) else output

        session = await session_for(self._chooser, ctx)
        return _returned(
            await call_tool(
                session,
                call.tool_name,
                given,
                run,
                id=call.tool_call_id,
                show=_shown,
                signals=_SIGNALS,
            )
        )


class _Raised:
    def __init__(self, error: Exception) -> None:
        self.error = error


async def _gone(**arguments: object) -> None:
    raise exceptions.ToolFailed("The mod that served this tool is no longer loaded.")


def _as_the_tool_gets(call: ToolCallPart, tool: ToolDefinition, args: _Arguments) -> _Arguments:
    """Values after validation, so that "yes" cannot pass a guard and then become True."""
    declared = tool.parameters_json_schema.get("properties", {})
    if len(args) == 1 and not args.keys() & (declared.keys() | call.args_as_dict().keys()):
        # A function whose one parameter is a model takes that model's fields as its arguments.
        [fields] = View(args).shown.values()
        if isinstance(fields, dict):
            return call.args_as_dict() | fields
    return call.args_as_dict() | args


async def _validated(
    ctx: RunContext[Any], call: ToolCallPart, args: _Arguments, given: _Arguments, new: _Arguments
) -> _Arguments:
    """A mod's rewrite passes the same checks as the model's arguments did."""
    assert ctx.tool_manager is not None and ctx.tool_manager.tools is not None
    tool, raw = ctx.tool_manager.tools[call.tool_name], call.args_as_dict()
    kept = {name for name in new if name in given and same(new[name], given[name])}
    sent = {name: raw[name] for name in kept & raw.keys()}
    sent |= {name: value for name, value in new.items() if name not in kept}
    valid: _Arguments = tool.args_validator.validate_json(
        to_json(sent), context=ctx.validation_context
    )
    valid |= {name: args[name] for name in kept & args.keys()}
    if tool.args_validator_func is not None:
        if inspect.isawaitable(checking := tool.args_validator_func(ctx, **valid)):
            await checking
    return valid


def _parts(output: ToolReturn[Any]) -> dict[str, Any]:
    extras = {"content": output.content, "metadata": output.metadata}
    return {name: part for name, part in extras.items() if part is not None}


def _shown(output: Any) -> dict[str, Any]:
    if isinstance(output, _Raised):
        return {"result": str(output.error), "isError": True}
    if isinstance(output, ToolReturn):
        parts = _parts(output)
        output = {"return_value": output.return_value, **parts} if parts else output.return_value
    return {"result": output}


def _returned(called: Called) -> Any:
    answer, output = called.answer, called.output
    if "deny" in answer:
        raise exceptions.ToolFailed(answer["deny"])
    notes = answer.get("context") or []
    if answer.get("isError") or (called.untouched and isinstance(output, _Raised)):
        error = output.error if isinstance(output, _Raised) else None
        if error is not None and called.untouched and not notes:
            raise error
        kind = exceptions.ModelRetry if isinstance(error, _RETRIES) else exceptions.ToolFailed
        raise kind("\n\n".join([as_text(answer["result"]), *notes]))
    if not called.untouched:
        result = answer["result"]
        output = _rebuilt(output, result) if isinstance(output, ToolReturn) else result
    if not notes:
        return output
    whole = output if isinstance(output, ToolReturn) else ToolReturn(output)
    content = [whole.content] if isinstance(whole.content, str) else whole.content or []
    return replace(whole, content=[*content, *notes])


def _rebuilt(original: ToolReturn[Any], edited: Any) -> ToolReturn[Any]:
    if not (_parts(original) and isinstance(edited, dict) and "return_value" in edited):
        return replace(original, return_value=edited, content=None, metadata=None)
    content = View(original.content).merged(edited.get("content"))
    if isinstance(content, list):  # An image that was left alone stays an image.
        untouched = {id(item) for item in original.content or ()}
        content = [item if id(item) in untouched else as_text(item) for item in content]
    elif content is not None and content is not original.content:
        content = as_text(content)
    value, metadata = edited["return_value"], edited.get("metadata")
    return replace(original, return_value=value, content=content, metadata=metadata)
