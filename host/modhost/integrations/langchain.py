"""Mods as LangChain and LangGraph middleware."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from modhost import ModhostError, Session, blocking
from modhost.integrations._shared import Chooser, needing, running_a_tool, session_for, session_now

with needing("langchain"):
    from langchain.agents.middleware import (
        AgentMiddleware,
        ModelRequest,
        ToolCallRequest,
        hook_config,
    )
    from langchain_core.messages import HumanMessage
    from langchain_core.runnables.config import ensure_config, var_child_runnable_config

    from modhost.integrations._langchain import turns
    from modhost.integrations._langchain.calls import call_tool
    from modhost.integrations._langchain.model import Intercepted, ModelCall

__all__ = ["ModMiddleware", "asubmit", "submit"]


async def asubmit(session: Session, prompt: str | list[Any]) -> HumanMessage:
    """The message to give an agent as its last, once the prompt has passed the mods. LangGraph
    streams and stores a run's input before any middleware sees it. Raises `PromptDropped`."""
    return await turns.submit(session, prompt)


def submit(session: Session | blocking.Session, prompt: str | list[Any]) -> HumanMessage:
    """`asubmit`, for an agent that is run with `invoke` or `stream`."""
    return blocking.on_loop(session, lambda inner, _: turns.submit(inner, prompt))


class ModMiddleware(AgentMiddleware[Any, Any]):
    """`session` is a session, or a function from the run's `runtime` to its tenant's session."""

    state_schema = turns.TurnState

    def __init__(self, session: Chooser) -> None:
        super().__init__()
        self._chooser = session

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        return await turns.begin(state, await session_for(self._chooser, runtime))

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> Any:
        return self._on_loop(runtime, partial(turns.begin, state))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await turns.end(state, await session_for(self._chooser, runtime))

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> Any:
        return self._on_loop(runtime, partial(turns.end, state))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        session = await session_for(self._chooser, request.runtime)
        return await call_tool(request, handler, session)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        session = session_now(self._chooser, request.runtime)

        def run(final: ToolCallRequest) -> Any:
            with running_a_tool():  # The calling thread has a context of its own.
                return handler(final)

        return blocking.on_loop(session, partial(call_tool, request, run))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        session = await session_for(self._chooser, request.runtime)
        turn, request = await turns.prepared(request, session)
        if turn.hears_steps:
            with _intercepted(
                request, ModelCall(turn, request.tools, ensure_config(), None)
            ) as request:
                return await handler(request)
        await turns.note_step(turn, response := await handler(request))
        return response

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        session = session_now(self._chooser, request.runtime)

        def on_loop(work: Callable[[Any], Awaitable[Any]]) -> Any:
            return blocking.on_loop(session, lambda _, here: work(here))

        async def prepare(inner: Session, here: object) -> Any:
            turn, final = await turns.prepared(request, inner)
            return turn, final, turn.hears_steps

        turn, request, heard = blocking.on_loop(session, prepare)
        if heard:
            with _intercepted(
                request, ModelCall(turn, request.tools, ensure_config(), on_loop)
            ) as request:
                return handler(request)
        response = handler(request)
        on_loop(lambda _: turns.note_step(turn, response))
        return response

    def _on_loop(self, runtime: object, work: Callable[[Session], Awaitable[Any]]) -> Any:
        return blocking.on_loop(session_now(self._chooser, runtime), lambda inner, _: work(inner))


@contextmanager
def _intercepted(request: ModelRequest[Any], step: ModelCall) -> Iterator[ModelRequest[Any]]:
    """Whatever else calls a model meanwhile has no followers, and its reply is not taken."""
    model: Any = Intercepted(request.model, step)
    token = var_child_runnable_config.set(step.unseen)
    try:
        yield request.override(model=model)
    finally:
        var_child_runnable_config.reset(token)
    if step.message is None:
        raise ModhostError("A later middleware went round the mods; list ModMiddleware last")
