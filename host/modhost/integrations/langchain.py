"""Mods as LangChain and LangGraph middleware."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from modhost import ModhostError, Session, blocking
from modhost.integrations._shared import Chooser, needing, running_a_tool, session_for, session_now

with needing("langchain"):
    from langchain import agents
    from langchain.agents.middleware import (
        AgentMiddleware,
        ModelRequest,
        ToolCallRequest,
        hook_config,
    )
    from langchain.chat_models import init_chat_model
    from langchain_core.messages import HumanMessage
    from langchain_core.runnables.config import ensure_config, var_child_runnable_config

    from modhost.integrations._langchain import building, submitting, turns
    from modhost.integrations._langchain.calls import call_tool
    from modhost.integrations._langchain.model import Intercepted, ModelCall

if TYPE_CHECKING:
    from modhost.integrations._langchain.agent import ModAgent

__all__ = ["ModMiddleware", "asubmit", "create_agent", "submit"]

building.install()


def create_agent(
    model: Any,
    tools: Sequence[Any] | None = None,
    *,
    mods: Chooser,
    middleware: Sequence[AgentMiddleware[Any, Any]] = (),
    **settings: Any,
) -> "ModAgent":
    """LangChain's `create_agent` with `ModMiddleware` last, and without that one's nodes in a run
    that does not need them. `mods` is a session, or a function from the run's `runtime` to one."""
    model = init_chat_model(model) if isinstance(model, str) else model
    make: Any = partial(agents.create_agent, model, list(tools or ()), **settings)
    unbroken = {"interrupt_before": None, "interrupt_after": None}  # They may name our nodes.
    agent: ModAgent = make(middleware=[*middleware, ModMiddleware(mods)])
    agent.run_lean_as(partial(make, middleware=[*middleware, ModWrappers(mods)], **unbroken))
    return agent


async def asubmit(session: Session, prompt: str | list[Any]) -> HumanMessage:
    """The last message for a graph of your own that holds an agent, once the prompt has passed
    the mods. Raises `PromptDropped`."""
    return await submitting.submit(session, prompt)


def submit(session: Session | blocking.Session, prompt: str | list[Any]) -> HumanMessage:
    """`asubmit`, for a graph that is run with `invoke` or `stream`."""
    return blocking.on_loop(session, lambda inner, _: submitting.submit(inner, prompt))


class ModWrappers(building.WithMods):
    """The part of the middleware that adds no node to a graph."""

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
        turn, request, edits = await turns.prepared(request, session)
        if turn.hears_steps:
            with _intercepted(
                request, ModelCall(turn, request.tools, ensure_config(), None)
            ) as request:
                response = await handler(request)
        else:
            await turns.note_step(turn, response := await handler(request))
        return turns.answered(response, edits, self._chooser, session)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        session = session_now(self._chooser, request.runtime)

        def on_loop(work: Callable[[Any], Awaitable[Any]]) -> Any:
            return blocking.on_loop(session, lambda _, here: work(here))

        async def prepare(inner: Session, here: object) -> Any:
            prepared = await turns.prepared(request, inner)
            return *prepared, prepared.turn.hears_steps

        turn, request, edits, heard = blocking.on_loop(session, prepare)
        if heard:
            with _intercepted(
                request, ModelCall(turn, request.tools, ensure_config(), on_loop)
            ) as request:
                response = handler(request)
        else:
            response = handler(request)
            on_loop(lambda _: turns.note_step(turn, response))
        return turns.answered(response, edits, self._chooser, session)


class ModMiddleware(ModWrappers):
    """List it last. `session` is a session, or a function from the run's `runtime` to its
    tenant's session."""

    async def abefore_agent(self, state: Any, runtime: Any) -> Any:
        return await turns.join(state, await session_for(self._chooser, runtime))

    def before_agent(self, state: Any, runtime: Any) -> Any:
        return self._on_loop(runtime, partial(turns.join, state))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await turns.end(state, await session_for(self._chooser, runtime))

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> Any:
        return self._on_loop(runtime, partial(turns.end, state))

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
