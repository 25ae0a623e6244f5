"""Mods for the OpenAI Agents SDK."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from contextvars import copy_context
from copy import copy
from functools import partial
from typing import Any

from modhost.integrations._shared import Chooser, needing, session_for, turn_in

with needing("openai-agents"):
    from agents import (
        Agent,
        Handoff,
        RunConfig,
        Runner,
        RunResult,
        RunResultStreaming,
        RunState,
        handoff,
    )
    from agents.exceptions import UserError

    from modhost.integrations._openai_agents import handoffs, items, subagents, tools
    from modhost.integrations._openai_agents.follow_ups import FollowUps
    from modhost.integrations._openai_agents.memory import Reviewed
    from modhost.integrations._openai_agents.model import Provider, intercepted
    from modhost.integrations._openai_agents.result_items import is_result
    from modhost.integrations._openai_agents.results import Results
    from modhost.integrations._openai_agents.runs import AgentRun, current
    from modhost.integrations._openai_agents.states import last_replies

__all__ = ["ModRunner", "with_mods"]

_Input = str | list[Any] | RunState[Any]


class ModRunner:
    """Takes the place of `Runner`, and what its methods take.

    `session` is a session, or a function from the run's `context` to its tenant's session.
    """

    def __init__(self, session: Chooser) -> None:
        self._chooser = session

    async def run(self, starting_agent: Agent[Any], input: _Input, **settings: Any) -> RunResult:
        run, config = await self._begin(input, settings)
        async with _running(run, config):
            input = await _submitted(run, input, settings)
            token = current.set(run)
            try:
                agent = with_mods(starting_agent)
                result = await Runner.run(agent, input, run_config=config, **settings)
            finally:
                current.reset(token)
            _end(run, result)
            return result

    async def run_streamed(
        self, starting_agent: Agent[Any], input: _Input, **settings: Any
    ) -> RunResultStreaming:
        """Unlike `Runner`'s, this is awaited, since the prompt passes the mods first."""
        run, config = await self._begin(input, settings)
        (context := copy_context()).run(current.set, run)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(_running(run, config))
            start = partial(Runner.run_streamed, run_config=config, **settings)
            input = await _submitted(run, input, settings)
            result = context.run(start, with_mods(starting_agent), input)
            events, ending = result.stream_events, stack.pop_all()

        async def stream_events() -> AsyncIterator[Any]:
            async with ending, aclosing(events()) as stream:  # type: ignore[type-var]
                async for event in stream:
                    yield event
                _end(run, result)
                # After `cancel()` the stream ends as if nothing had happened.
                if result._cancel_mode != "none" and result.final_output is None:
                    await run.turn.complete(reason="aborted")

        vars(result)["stream_events"] = stream_events
        return result

    async def _begin(self, input: _Input, settings: dict[str, Any]) -> tuple[AgentRun, RunConfig]:
        """Takes `run_config` out of `settings`, and puts the mods on the others."""
        context = settings.get("context")
        if context is None and isinstance(input, RunState) and input._context is not None:
            context = input._context.context
        session = await session_for(self._chooser, context)
        await session.refresh()
        given = settings.pop("run_config", None) or {}
        config = RunConfig(**given) if isinstance(given, dict) else copy(given)
        ours = isinstance(given, dict) and "model_provider" not in given
        config.model = intercepted(config.model)
        config.model_provider = Provider(config.model_provider, owned=ours)
        turn = turn_in(session)
        run = AgentRun(session, turn, Results(turn), {})
        staged = input.pending_input if isinstance(input, RunState) else []
        prompts = (config.input_queue is not None or staged) and turn.hears_prompts
        if prompts or (any(map(is_result, staged)) and turn.hears_results):
            raise UserError("Queued input would go round the mods; send it as a run's input")
        if isinstance(input, RunState) and not _has_mods(input._current_agent):
            raise UserError("This state's agent has no mods; give with_mods(agent) to from_json")
        if settings.get("session") is not None and (turn.hears_prompts or turn.hears_results):
            settings["session"] = Reviewed(settings["session"], run)
        if turn.hears_stop:
            settings["hooks"] = FollowUps(turn, config, settings)
        return run, config


@asynccontextmanager
async def _running(run: AgentRun, config: RunConfig) -> AsyncIterator[None]:
    async with aclosing(config.model_provider), run.turn:
        yield


async def _submitted(run: AgentRun, input: _Input, settings: dict[str, Any]) -> _Input:
    if isinstance(input, RunState):
        run.results.expect(last_replies(input))
        return input
    input = await run.results.reviewed(input, settings.get("session"))
    return await items.submitted(run.turn, input)


def _end(run: AgentRun, result: RunResult | RunResultStreaming) -> None:
    run.results.end(result.new_items)
    run.turn.update(history=lambda: items.rows(result.to_input_list()))


def with_mods(agent: Agent[Any]) -> Agent[Any]:
    """A copy of the agent, and of those that it uses, that runs only under `ModRunner`.

    The runner makes it for you. Make it yourself for `RunState.from_json`.
    """
    return _copied(agent, {})


def _copied(agent: Agent[Any], copies: dict[int, Agent[Any]]) -> Agent[Any]:
    if _has_mods(agent):
        return agent
    if id(agent) not in copies:
        copies[id(agent)] = made = copy(agent)

        async def get_all_tools(context: Any) -> list[Any]:
            return await tools.offered(await type(made).get_all_tools(made, context))

        def clone(**changes: Any) -> Agent[Any]:
            """The SDK runs a sandbox agent as a clone, which would have no mods."""
            return _copied(type(made).clone(made, **changes), {})

        vars(made).update(get_all_tools=get_all_tools, clone=clone)
        made.model = intercepted(agent.model)
        copied = partial(_copied, copies=copies)
        made.tools = [subagents.through_mods(tool, copied) for tool in agent.tools]
        made.handoffs = [
            handoffs.through_mods(each if isinstance(each, Handoff) else handoff(each), copied)
            for each in agent.handoffs
        ]
    return copies[id(agent)]


def _has_mods(agent: object) -> bool:
    return "get_all_tools" in getattr(agent, "__dict__", ())
