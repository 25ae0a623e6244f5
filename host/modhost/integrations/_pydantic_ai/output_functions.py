"""An output function is a tool that ends the run, so its call passes the mods."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import ToolDefinition
from pydantic_ai.exceptions import ModelRetry, ToolFailed

from modhost import Session
from modhost.integrations._pydantic_ai import outputs
from modhost.integrations._pydantic_ai.arguments import Arguments, differ, plain
from modhost.integrations._shared import running_a_tool


async def call(
    session: Session,
    tool: ToolDefinition,
    id: str,
    validated: Any,
    handler: Callable[[Any], Awaitable[Any]],
) -> Any:
    """`validated` is the function's one argument, or a dict of several."""
    names, values = list(tool.parameters_json_schema.get("properties", ())), plain(validated)
    alone = len(names) == 1 and not (isinstance(values, dict) and names[0] in values)
    arguments = {names[0]: values} if alone else values

    def typed(value: Any, like: Any) -> Any:
        if not differ(value, plain(like)):
            return like
        return TypeAdapter(type(like)).validate_python(value) if plain(like) is not like else value

    async def run(final: Arguments) -> Any:
        try:
            if alone or type(validated) is not dict:
                given = typed(final.get(names[0]) if alone else final, validated)
            else:
                given = {name: typed(value, validated.get(name)) for name, value in final.items()}
            with running_a_tool():
                return await handler(given)
        except outputs.READ_BY_THE_MODEL as error:
            return outputs.shown_error(error)

    answer = await session.call_tool(tool.name, arguments, run, id=id, on_large="deny")
    answer.pop("context", None)  # No model reads the output.
    try:
        return outputs.answered(answer)
    except ToolFailed as failure:
        raise ModelRetry(failure.message) from None
