"""A handoff is a tool to the model, so it is offered and called through the mods."""

import weakref
from collections.abc import Callable
from copy import copy
from typing import Any

from agents import Agent, AgentsException, Handoff

from modhost.integrations._openai_agents.items import parsed
from modhost.integrations._openai_agents.runs import current, this_run
from modhost.integrations._openai_agents.tools import written
from modhost.integrations._shared import awaited
from modhost.tools import Tool, as_text


class _NotHandedOff(Exception):
    """Its text is what the model reads in place of the transfer."""


def through_mods(
    original: Handoff[Any, Any], with_mods: Callable[[Agent[Any]], Agent[Any]]
) -> Handoff[Any, Any]:
    if hasattr(original.on_invoke_handoff, "has_mods"):
        return original

    async def invoke(context: Any, text: str) -> Agent[Any]:
        return with_mods(await _call(original, context, text))

    async def is_enabled(context: Any, agent: Any) -> bool:
        enabled = original.is_enabled
        if not (await awaited(enabled(context, agent)) if callable(enabled) else enabled):
            return False
        if (run := current.get(None)) is None:
            return True
        offered = await run.session.offer_tools([Tool(name, made.tool_description)], add=False)
        run.handoffs.update((id(made), tool.description) for tool in offered)
        return bool(offered)

    async def on_failure(context: Any, error: Exception) -> Any:
        if isinstance(error, _NotHandedOff):
            return str(error)
        if original.failure_error_function is None:
            raise error
        return await awaited(original.failure_error_function(context, error))

    vars(invoke)["has_mods"] = True
    name, made = original.tool_name, copy(original)
    made.on_invoke_handoff, made.is_enabled = invoke, is_enabled
    made.failure_error_function = on_failure
    # The SDK finds a saved state's agents through this.
    if (target := original._agent_ref and original._agent_ref()) and isinstance(target, Agent):
        made._agent_ref = weakref.ref(with_mods(target))
    return made


def described(handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
    """For the model. The handoff itself may serve other runs."""
    worded = copy(handoff)
    worded.tool_description = this_run().handoffs.get(id(handoff), handoff.tool_description)
    return worded


async def _call(handoff: Handoff[Any, Any], context: Any, text: str) -> Agent[Any]:
    session = this_run().session
    heard = session.hears("tool.call")
    if (arguments := parsed(text, heard)) is None:
        raise _NotHandedOff(f"{handoff.tool_name} was not called: its input must be a JSON object")
    targets: list[Agent[Any]] = []

    async def run(final: dict[str, Any]) -> str:
        targets.append(await handoff.on_invoke_handoff(context, written(final, text, heard)))
        return handoff.get_transfer_message(targets[-1])

    schema = handoff.input_json_schema if heard else None
    answer = await session.call_tool(
        handoff.tool_name,
        arguments,
        run,
        schema=schema,
        on_large="text",
        signals=(AgentsException,),
    )
    if "deny" in answer or answer.get("isError") or not targets:
        raise _NotHandedOff(as_text(answer.get("deny", answer.get("result"))))
    return targets[-1]
