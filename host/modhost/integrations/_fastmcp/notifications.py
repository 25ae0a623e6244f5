"""Takes the text out of the progress and log notifications of one request."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from fastmcp.server.dependencies import fastmcp_request_ctx

from modhost.integrations._mcp.notifications import WITH_TEXT, without_text


def text_withheld() -> AbstractContextManager[None]:
    return sent_through(_withhold)


@contextmanager
def sent_through(layer: Callable[[Any, Any], Awaitable[Any]]) -> Iterator[None]:
    """Every `Context` finds its session through this variable, a proxy's and a child's too."""
    if (request := fastmcp_request_ctx.get()) is not None:  # Else there is no client to notify.
        request = replace(request, session=request.session._with_layer((layer, None)))
    token = fastmcp_request_ctx.set(request)
    try:
        yield
    finally:
        fastmcp_request_ctx.reset(token)


async def _withhold(message: Any, call_next: Any) -> Any:
    if message.method in WITH_TEXT:
        message = replace(message, params=without_text(message.method, message.params))
    return await call_next(message)
