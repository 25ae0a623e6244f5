"""Passes what one request asks of its client, or tells it on the way, through the mods."""

from dataclasses import replace
from functools import partial
from typing import Any

from fastmcp.server.middleware import CallNext, MiddlewareContext
from mcp.shared.exceptions import MCPError

from modhost import ModhostError, Session
from modhost.integrations._fastmcp.notifications import sent_through
from modhost.integrations._fastmcp.wire import dumped
from modhost.integrations._mcp import server_questions, telling
from modhost.integrations._mcp.messages import REFUSED


def through_mods(session: Session, call_next: CallNext[Any, Any]) -> CallNext[Any, Any]:
    async def call(context: MiddlewareContext[Any]) -> Any:
        try:
            with sent_through(partial(_review, session)):
                output = await call_next(context)
            if (required := getattr(output, "input_required", None)) is None:
                return output
            result = await server_questions.reviewed_result(session, dumped(required))
        except server_questions.QuestionDenied as denied:
            raise MCPError(REFUSED, str(denied)) from None
        return type(output)(required.model_validate(result))

    return call if any(map(session.hears, (server_questions.EVENT, telling.EVENT))) else call_next


async def _review(session: Session, message: Any, call_next: Any) -> Any:
    method, said = message.method, message.params or {}
    if not method.startswith("notifications/"):
        if server_questions.is_heard(session, method):
            message = replace(
                message, params=await server_questions.reviewed(session, method, said)
            )
    elif said and telling.is_heard(session, method):
        try:
            message = replace(message, params=await telling.told(session, method, said))
        except ModhostError:  # Nobody waits for it, so a refusal only drops it.
            return None
    return await call_next(message)
