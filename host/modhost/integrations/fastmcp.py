"""Mods as FastMCP middleware."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

import anyio.lowlevel

from modhost import HookFailed, Session, tools
from modhost.integrations._mcp import reads, results
from modhost.integrations._mcp.growth import bounded_reply
from modhost.integrations._mcp.messages import INTERNAL, Json, for_the_client
from modhost.integrations._mcp.serving import EVENTS, InputRequired
from modhost.integrations._mcp.telling import HANDSHAKES, is_heard
from modhost.integrations._shared import Chooser, needing, session_for

with needing("mcp"):
    from fastmcp.exceptions import FastMCPError, ToolError
    from fastmcp.prompts import PromptResult
    from fastmcp.resources import ResourceResult
    from fastmcp.server.dependencies import get_context
    from fastmcp.server.middleware import CallNext, MiddlewareContext
    from fastmcp.server.middleware.tool_injection import ToolInjectionMiddleware
    from fastmcp.tools.base import InputRequiredToolResult, Tool, ToolResult
    from mcp.shared.exceptions import MCPError

    from modhost.integrations._fastmcp import called, questions, telling, wire
    from modhost.integrations._fastmcp.lookup import PREFIX, ModTools
    from modhost.integrations._fastmcp.notifications import text_withheld

__all__ = ["ModMiddleware"]

_BACKGROUND = "The tool began a background task. Mods cannot see its result, so it is withheld."
_Read = TypeVar("_Read", ResourceResult, PromptResult)


class ModMiddleware(ToolInjectionMiddleware):
    """`session` is a session, or a function from the `MiddlewareContext` to a tenant's session."""

    def __init__(self, session: Chooser) -> None:
        super().__init__([])
        self._chooser = session
        self._lookup = ModTools(session)
        if isinstance(session, Session):
            session.will_raise(EVENTS)

    def get_injected_tool(self, name: str) -> None:
        """The only word that a mounted child's middleware gets of a lookup. Choosing a session may
        have to wait, which this cannot, so it leaves the answer to a provider."""
        if name.startswith(PREFIX):
            with suppress(RuntimeError):  # There is no request, and so no session to choose.
                server = get_context().fastmcp
                if self in server.middleware and self._lookup not in server.providers:
                    server.add_provider(self._lookup)

    async def on_request(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]
    ) -> Any:
        method = context.method or ""
        if method in ("ping", "tools/call", *reads.EVENTS):
            return await call_next(context)
        if method in HANDSHAKES:  # A session is chosen this early only if there is a text to judge.
            result = await call_next(context)
            if not getattr(result, "instructions", None):
                return result
            return await telling.answer(await self._session(context), method, result)
        session = await self._session(context)
        call_next = questions.through_mods(session, call_next)
        if not is_heard(session, method):
            return await call_next(context)
        return await telling.through_mods(session, context, call_next)

    async def on_list_tools(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Sequence[Tool]]
    ) -> Sequence[Tool]:
        session, own = await self._session(context), await call_next(context)
        versions: dict[str, list[Tool]] = {}
        for tool in own:
            versions.setdefault(tool.name, []).append(tool)
        described = [tools.Tool(name, each[0].description or "") for name, each in versions.items()]
        try:
            offered = await session.offer_tools(described)
        except HookFailed as failure:
            raise MCPError(INTERNAL, for_the_client(failure)) from None
        listed: list[Tool] = []
        for name, description, schema in offered:
            if name not in versions:
                listed.append(
                    Tool(name=name, description=description, parameters=dict(schema or {}))
                )
            elif session.hears("tool.describe"):  # No version may keep words that mods never saw.
                listed += [
                    v.model_copy(update={"description": description}) for v in versions[name]
                ]
            else:
                listed += versions[name]
        return listed

    async def on_read_resource(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ResourceResult]
    ) -> ResourceResult:
        params = {"uri": str(context.message.uri)}
        return await self._read("resources/read", params, wire.resource_in, context, call_next)

    async def on_get_prompt(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, PromptResult]
    ) -> PromptResult:
        params = {"name": context.message.name, "arguments": context.message.arguments}
        return await self._read("prompts/get", params, wire.prompt_in, context, call_next)

    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ToolResult]
    ) -> ToolResult:
        message = context.message
        session = await self._session(context)
        call_next = questions.through_mods(session, call_next)
        server = context.fastmcp_context.fastmcp if context.fastmcp_context else None
        tool = await called.find(server, message.name, message.meta) if server else None
        heard = session.hears("tool.call")
        reading = await called.reading_of(server, tool) if server and tool and heard else {}
        runs: list[tuple[Json, wire.ToolOutcome]] = []

        async def run(arguments: dict[str, Any]) -> tools.Shown:
            rewritten = message.model_copy(update={"arguments": arguments})
            try:
                with text_withheld() if heard else nullcontext():
                    output: object = await call_next(context.copy(message=rewritten))
            except (FastMCPError, MCPError) as error:
                output = error
            if isinstance(output, InputRequiredToolResult):
                raise InputRequired(output)
            outcome = output if isinstance(output, wire.ToolOutcome) else ToolError(_BACKGROUND)
            runs.append((reply := wire.tool_reply(outcome), outcome))
            return results.shown(reply)

        try:
            answer = await session.call_tool(
                tool.name if tool else message.name,
                message.arguments or {},
                run,
                **reading,
                on_large="deny" if tool and tool.output_schema else "text",
                shown_errors=(Exception,),  # The server sends the text of any to the client.
                signals=(InputRequired,),
            )
        except InputRequired as required:
            question: ToolResult = required.args[0]
            return question
        reply = results.answered(answer, tool.output_schema if tool else None)
        outcome = next((each for sent, each in runs if sent is reply), None)
        if outcome is None:
            outcome = wire.tool_outcome(bounded_reply(session, reply, [sent for sent, _ in runs]))
            await anyio.lowlevel.checkpoint()  # FastMCP's own pass over a large result comes next.
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _session(self, context: MiddlewareContext[Any]) -> Session:
        session = await session_for(self._chooser, context)
        session.will_raise(EVENTS)
        return session

    async def _read(
        self,
        method: str,
        params: Json,
        rebuilt: Callable[[Json], _Read],
        context: MiddlewareContext[Any],
        call_next: CallNext[Any, _Read],
    ) -> _Read:
        session = await self._session(context)
        call_next = questions.through_mods(session, call_next)
        if not reads.is_heard(session, method, params):
            return await call_next(context)
        runs: list[tuple[Json, _Read | Exception]] = []

        async def send(fields: Json) -> Json:
            rewritten = context.copy(message=context.message.model_copy(update=fields))
            try:
                with text_withheld():
                    output = await call_next(rewritten)
            except Exception as error:  # The server sends the text of any to the client.
                runs.append((wire.error_reply(error), error))
            else:
                if hasattr(output, "input_required"):
                    raise InputRequired(output)
                runs.append((wire.read_reply(output, fields), output))
            return runs[-1][0]

        try:
            reply = await reads.mediated(session, method, params, send)
        except InputRequired as required:
            question: _Read = required.args[0]
            return question
        for sent, outcome in runs:
            if sent is reply:
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
        if "error" in reply:
            raise wire.error_in(reply)
        try:
            return rebuilt(reply["result"])
        except (KeyError, TypeError, ValueError):
            raise MCPError(INTERNAL, f"A mod answered {method} with a malformed entry") from None
