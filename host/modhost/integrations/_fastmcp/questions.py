"""Passes what one request asks of its client through the mods."""

from dataclasses import replace
from functools import partial
from typing import Any

from fastmcp.server.middleware import CallNext, MiddlewareContext
from mcp.shared.exceptions import MCPError

from modhost import Session
from modhost.integrations._fastmcp.notifications import sent_through
from modhost.integrations._fastmcp.wire import dumped
from modhost.integrations._mcp import server_questions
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

    return call if session.hears(server_questions.EVENT) else call_next


async def _review(session: Session, message: Any, call_next: Any) -> Any:
    is_request = not message.method.startswith("notifications/")
    if is_request and server_questions.is_heard(session, message.method):
        params = await server_questions.reviewed(session, message.method, message.params or {})
        message = replace(message, params=params)
    return await call_next(message)
