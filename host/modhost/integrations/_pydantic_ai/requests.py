"""What a Pydantic AI run sends to its model: prompts, tool results and the system prompt."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    RetryPromptPart,
    SystemPromptPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from modhost.integrations._pydantic_ai import messages
from modhost.tools import as_text
from modhost.turns import PromptDropped, Turn


def unanswered(history: list[ModelMessage]) -> list[ModelMessage]:
    """The requests at the end, which no model has seen."""
    return list(takewhile(lambda each: isinstance(each, ModelRequest), reversed(history)))[::-1]


async def review(turn: Turn, earlier: list[ModelMessage]) -> None:
    """Like `submit`, this changes the parts in place."""
    for message in earlier:
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                said = messages.prompt_parts(part)
                if (new := await turn.review(said)) != said:
                    part.content = messages.content_of(new)


async def submit(turn: Turn, request: ModelMessage, prompt: Any, appends: bool) -> None:
    """The parts are changed in place, so that the run's history keeps nothing that mods removed.
    `prompt` is the run's own: any other user content beside tool results is a tool's."""
    results = [part for part in request.parts if isinstance(part, ToolReturnPart)]
    for result in results if appends else ():
        said, failed = messages.result_parts(result), result.outcome != "success"
        if (new := await turn.append_result(result.tool_call_id, said, is_error=failed)) != said:
            result.content = messages.content_of(new)
    for part in request.parts:
        if appends and isinstance(part, RetryPromptPart) and part.tool_name is not None:
            said = [as_text(part.content)]
            if (new := await turn.append_result(part.tool_call_id, said, is_error=True)) != said:
                part.content = "\n\n".join(map(as_text, new))
        if not isinstance(part, UserPromptPart):
            continue
        new = said = messages.prompt_parts(part)
        if not results or part.content == prompt:
            try:
                new = await turn.submit(said)
            except PromptDropped:
                part.content = ""
                raise
        elif appends:
            new = await turn.append_result(results[-1].tool_call_id, said)
        if new != said:
            part.content = messages.content_of(new)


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
