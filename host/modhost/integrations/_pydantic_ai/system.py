"""The system prompt of a Pydantic AI request."""

from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    InstructionPart,
    SystemPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from modhost.turns import Turn


async def with_system_prompt(turn: Turn, request: ModelRequestContext) -> ModelRequestContext:
    """Mods see the system prompts and the instructions as one text."""
    parameters = request.model_request_parameters
    instructions = parameters.instruction_parts or []
    standing = [p for m in request.messages[:1] for p in m.parts if isinstance(p, SystemPromptPart)]
    old = "\n\n".join([p.content for p in standing] + [p.content for p in instructions])
    text = await turn.system(old, [tool.name for tool in parameters.function_tools])
    if text == old:
        return request
    history = request.messages
    if old and text.startswith(old + "\n\n"):
        instructions = [*instructions, InstructionPart(text[len(old) + 2 :], dynamic=True)]
    else:
        instructions = [InstructionPart(text)] if text else []
        if standing:
            rest: Any = [
                part for part in history[0].parts if not isinstance(part, SystemPromptPart)
            ]
            history = [replace(history[0], parts=rest), *history[1:]]
    parameters = replace(parameters, instruction_parts=instructions)
    return replace(request, messages=history, model_request_parameters=parameters)
