"""What a paused run's state says of its calls. The SDK has no public way to read them."""

from collections.abc import Iterator
from typing import Any

from agents import RunState
from agents.agent_tool_state import peek_agent_tool_run_result

from modhost.integrations._openai_agents.result_items import fields_of


def last_replies(state: RunState[Any, Any], above: tuple[int, ...] = ()) -> Iterator[Any]:
    """The items of the reply at which it paused, and of those at which its sub-agents did.

    `above` has the `id()` of each sub-agent on the way here. The SDK may find a sub-agent by its
    call's fields, so one that repeats that call would find itself.
    """
    for response in state._model_responses[-1:]:
        yield from response.output
        call: Any
        for call in response.output:
            if fields_of(call).get("type") == "function_call":
                child = peek_agent_tool_run_result(call, scope_id=state._agent_tool_state_scope_id)
                if child is not None and id(child) not in above:
                    yield from last_replies(child.to_state(), (*above, id(child)))
