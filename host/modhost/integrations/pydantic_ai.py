"""Mods as a Pydantic AI capability."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

from modhost import Session
from modhost.integrations._shared import (
    Chooser,
    awaited,
    needing,
    running_a_tool,
    session_for,
    turn_in,
)
from modhost.tools import Tool as Offered
from modhost.tools import as_text, input_schema
from modhost.turns import Turn

with needing("pydantic-ai"):
    from pydantic_ai import (
        CallToolsNode,
        DeferredToolRequests,
        FunctionToolset,
        ModelRequestNode,
        RunContext,
        Tool,
        ToolDefinition,
        exceptions,
    )
    from pydantic_ai.capabilities import AbstractCapability, CombinedCapability
    from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolCallPart
    from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
    from pydantic_ai.output import OutputContext, PendingModelResponse
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
    from pydantic_core import to_jsonable_python
    from pydantic_graph import End

    from modhost.integrations._pydantic_ai import (
        events,
        execution,
        messages,
        output_functions,
        outputs,
        system,
    )
    from modhost.integrations._pydantic_ai.arguments import Arguments, ValidatedCall, differ, plain
    from modhost.integrations._pydantic_ai.growth import GrownResults
    from modhost.integrations._pydantic_ai.model import Intercepted
    from modhost.integrations._pydantic_ai.transcript import Transcript, unanswered

__all__ = ["ModCapability"]

_MARK = {"modhost": True}
_SIGNALS = (exceptions.ApprovalRequired, exceptions.CallDeferred, exceptions.AgentRunError)


class ModCapability(AbstractCapability[Any]):
    """`session` is a session, or a function from the `RunContext` to its tenant's session."""

    # These belong to the copy that serves one run.
    session: Session
    _turn: Turn
    _transcript: Transcript
    _grown: GrownResults
    _deferred_early: set[str | None]  # The calls that a tool's `args_validator` has deferred.
    _intercepted = _looks_again = False

    def __init__(self, session: Chooser) -> None:
        self._chooser = session

    @classmethod
    def get_serialization_name(cls) -> None:
        """A live session cannot be written in an agent's spec."""

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        run = copy(self)
        run.session = await session_for(self._chooser, ctx)
        await run.session.refresh()
        run._turn = turn_in(run.session)
        run._transcript = Transcript(run._turn)
        run._grown = GrownResults(run.session.limits.added_values)
        run._deferred_early = set()
        return CombinedCapability([events.FirstListener(run._turn, run._transcript), run])

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[Any]]) -> Any:
        self._transcript.begin(ctx.messages)
        async with self._turn:
            result = await handler()
            self._turn.update(history=lambda: messages.rows(result.all_messages()))
            return result

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            self._transcript.expect(node)
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if not isinstance(result, End):
            return result
        await self._transcript.end(ctx.messages, self.session.hears("tool.call"))
        await self._transcript.review_queue(ctx)
        paused = isinstance(result.data.output, DeferredToolRequests | PendingModelResponse)
        # `run_stream` ends in another node, once it has handed its output over.
        if not paused and isinstance(node, CallToolsNode) and not ctx.pending_messages:
            self._turn.update(history=partial(messages.rows, list(ctx.messages)))
            if self._turn.hears_stop and (parts := await self._turn.go_on()) is not None:
                return ModelRequestNode(ModelRequest([self._transcript.prompt(parts)]))
        return result

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        own = [tool for tool in tool_defs if not _is_a_mods(tool)]
        offered = await self.session.offer_tools(Offered(t.name, t.description or "") for t in own)
        said = {tool.name: tool.description for tool in offered}
        return [
            tool
            if said[tool.name] == (tool.description or "")
            else replace(tool, description=said[tool.name])
            for tool in tool_defs
            if tool.name in said
        ]

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        turn, model, history = self._turn, request_context.model, list(request_context.messages)
        earlier = history[: len(history) - len(unanswered(history))]
        turn.update(
            model=model.model_name,
            history=partial(messages.rows, earlier),
            context_window=model.context_window,
        )
        await self._transcript.submit(history, ctx.prompt)
        await self._transcript.review_queue(ctx)
        turn.update(history=partial(messages.rows, history))
        self._looks_again = self._may_be_changed_later(ctx)
        self._intercepted = turn.hears_steps or self._looks_again
        response = await handler(request_context)
        if not self._intercepted:
            await turn.note_step(response.text or "", messages.usage_of(response))
        return response

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        given = request_context.model_request_parameters
        if (parameters := await self._with_native_tools(given)) is not given:
            request_context = replace(request_context, model_request_parameters=parameters)
        return await system.with_system_prompt(self._turn, request_context)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Other capabilities' hooks may have added or enqueued prompts and results."""
        await self._transcript.review(request_context.messages)
        return request_context

    def get_wrapper_model(self, model: Model) -> Model | None:
        return Intercepted(model, self._turn, self._last_look) if self._intercepted else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _WithModsTools(toolset, self)

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Arguments
    ) -> Arguments:
        """A call that is deferred by now is never executed here, so guards judge it first."""
        deferred = tool_def.kind == "external" or call.tool_call_id in self._deferred_early
        if not (deferred and self.session.hears("tool.call")):
            return args

        async def hand_out(final: Arguments) -> None:
            raise exceptions.CallDeferred

        try:
            answer = await self._call(ctx, call, tool_def, args, hand_out)
        except exceptions.CallDeferred:
            return args
        raise exceptions.ToolFailed(as_text(answer))  # A mod has answered in the tool's place.

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Arguments,
        handler: Callable[[Arguments], Awaitable[Any]],
    ) -> Any:
        if not (self.session.hears("tool.call") and self._arguments_may_change(ctx)):
            token = execution.current.set(None)  # This agent may run inside another's tool.
            try:
                return await self._call(ctx, call, tool_def, args, handler)
            finally:
                execution.current.reset(token)
        validated = plain(args)
        async with aclosing(execution.Execution(handler, args)) as held:
            await held.start()
            changed = differ(plain(held.arguments), validated)
            return await self._call(ctx, call, tool_def, held.arguments, held.run, changed)

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Arguments
    ) -> Arguments:
        held = execution.current.get()
        return args if held is None else await held.arrive(args)

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        call, tool = output_context.tool_call, output_context.tool_def
        if not (output_context.has_function and call and tool and self.session.hears("tool.call")):
            return await handler(output)
        if ctx.partial_output:  # A stream skips a partial output that raises this.
            raise exceptions.ModelRetry("Guards judge a call only when it is whole.")
        return await output_functions.call(self.session, tool, call.tool_call_id, output, handler)

    def _later(self, ctx: RunContext[Any]) -> list[AbstractCapability[Any]]:
        """The capabilities whose hooks run inside ours, as a run's own and innermost ones do."""
        return list(takewhile(lambda each: each is not self, reversed(ctx.capabilities.values())))

    def _arguments_may_change(self, ctx: RunContext[Any]) -> bool:
        before = _any_has(ctx.capabilities.values(), "before_tool_execute")
        return before or _any_has(self._later(ctx), "wrap_tool_execute")

    def _may_be_changed_later(self, ctx: RunContext[Any]) -> bool:
        later = self._later(ctx)
        if not (
            _any_has(later, "before_model_request") or _any_has(later, "prepare_model_request")
        ):
            return False
        turn = self._turn
        return turn.hears_prompts or turn.hears_results or self.session.hears("tool.offer")

    async def _last_look(
        self, history: list[ModelMessage], parameters: ModelRequestParameters
    ) -> ModelRequestParameters:
        """At the model itself, after every capability's hooks."""
        if not self._looks_again:
            return parameters
        await self._transcript.review(history)
        return await self._with_native_tools(parameters)

    async def _with_native_tools(self, given: ModelRequestParameters) -> ModelRequestParameters:
        """The provider runs these, so mods can only decide whether they are offered."""
        if not (given.native_tools and self.session.hears("tool.offer")):
            return given
        tools = [Offered(tool.kind) for tool in given.native_tools]
        names = {tool.name for tool in await self.session.offer_tools(tools, add=False)}
        return replace(given, native_tools=[t for t in given.native_tools if t.kind in names])

    async def _call(
        self,
        ctx: RunContext[Any],
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Arguments,
        handler: Callable[[Arguments], Awaitable[Any]],
        changed: bool = False,
    ) -> Any:
        given = ValidatedCall(call, tool_def, args, changed)
        made: list[Any] = []

        async def run(arguments: Arguments) -> Any:
            try:
                with running_a_tool():
                    made.append(outputs.shown(await handler(await given.final(ctx, arguments))))
            except outputs.READ_BY_THE_MODEL as error:
                return outputs.shown_error(error)
            except exceptions.SkipToolExecution as skip:
                made.append(outputs.shown(skip.result))
            except exceptions.CallDeferred:
                if differ(arguments, given.arguments):  # What is handed out is the call itself.
                    call.args = to_jsonable_python(arguments)
                raise
            return made[-1]

        heard = self.session.hears("tool.call")
        # Another capability may catch a tool's exception, and give the model its text.
        caught = self._turn.hears_results and _any_has(
            ctx.capabilities.values(), "wrap_tool_execute"
        )
        try:
            answer = await self.session.call_tool(
                call.tool_name,
                given.arguments,
                run,
                schema=given.schema() if heard and not _is_a_mods(tool_def) else None,
                mcp=given.is_mcp,
                on_large="text",
                id=call.tool_call_id,
                shown_errors=(Exception,) if caught else (),
                signals=_SIGNALS,
            )
        except _SIGNALS as signal:
            if isinstance(signal, exceptions.CallDeferred):
                self._transcript.deferred[call.tool_call_id] = call
            raise
        except Exception as error:
            if not caught:
                raise
            failure = error
        else:
            if heard and "result" in answer:
                answer["result"] = await self._grown.admit(answer["result"], made)
            return await self._transcript.output(call, answer)
        raise await self._turn.append_error(call.tool_call_id, failure)


@dataclass
class _WithModsTools(WrapperToolset[Any]):
    """Adds the tools that mods registered, but for any whose name the agent has taken."""

    capability: ModCapability

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        if tools and self.capability.session.hears("tool.call"):
            tools = {name: self._watched(tool) for name, tool in tools.items()}
        added = [
            Tool.from_schema(_gone, t.name, t.description, input_schema(t), metadata=_MARK)
            for t in self.capability.session.tools
            if t.name not in tools
        ]
        return tools | await FunctionToolset(added).get_tools(ctx) if added else tools

    async def call_tool(
        self, name: str, tool_args: Arguments, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if _is_a_mods(tool.tool_def):
            await _gone()
        if held := execution.current.get():
            held.check(tool_args)
        if self.capability._turn.hears_results:
            ctx = events.quiet(ctx)
        return await self.wrapped.call_tool(name, tool_args, ctx, tool)

    def _watched(self, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        """No hook is told that a validator has deferred a call."""
        if (given := tool.args_validator_func) is None:
            return tool

        async def validate(ctx: RunContext[Any], /, **arguments: Any) -> Any:
            try:
                return await awaited(given(ctx, **arguments))
            except exceptions.CallDeferred:
                self.capability._deferred_early.add(ctx.tool_call_id)
                raise

        return replace(tool, args_validator_func=validate)


def _is_a_mods(tool: ToolDefinition) -> bool:
    return bool((tool.metadata or {}).get("modhost"))


def _any_has(capabilities: Iterable[AbstractCapability[Any]], hook: str) -> bool:
    known = (getattr(AbstractCapability, hook), getattr(ModCapability, hook))
    return any(getattr(type(each), hook) not in known for each in capabilities)


async def _gone(**arguments: object) -> None:
    raise exceptions.ToolFailed("The mod that served this tool is no longer loaded.")
