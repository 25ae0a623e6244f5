"""The SDK's tools, offered and called through the mods."""

import datetime
import decimal
import json
import uuid
from copy import copy
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

from agents import (
    AgentsException,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    ShellTool,
    ToolOriginType,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    UserError,
)
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext
from pydantic import BaseModel

from modhost.integrations._openai_agents.items import parsed
from modhost.integrations._openai_agents.runs import current, this_run
from modhost.integrations._shared import awaited, running_a_tool, with_items_shown
from modhost.tools import Shown, Tool, as_text

_CONTENT = (ToolOutputText, ToolOutputImage, ToolOutputFileContent)
_AS_THEY_READ = (str, int, float, bytes, datetime.date, datetime.time, decimal.Decimal, uuid.UUID)


async def offered(tools: list[Any]) -> list[Any]:
    """Outside a run, the SDK lists an agent's tools only to read a saved state."""
    if (run := current.get(None)) is None:
        return [_through_mods(tool, _description(tool)) for tool in tools]
    own = {tool.name for tool in tools}
    kept = await run.session.offer_tools(Tool(tool.name, _description(tool)) for tool in tools)
    said = {tool.name: tool.description for tool in kept}
    tools = [tool for tool in tools if tool.name in said]
    for tool in tools:
        if _has_its_own_executor(tool) and run.turn.hears_results:
            why = "does not pass its calls to mods; make it a function tool"
            raise UserError(f"{type(tool).__name__} {why}")
    tools += [
        FunctionTool(tool.name, "", dict(tool.schema or {}), _gone, strict_json_schema=False)
        for tool in kept
        if tool.name not in own
    ]
    return [_through_mods(tool, said[tool.name]) for tool in tools]


def _description(tool: Any) -> str:
    return tool.description if isinstance(tool, FunctionTool | CustomTool) else ""


def _has_its_own_executor(tool: Any) -> bool:
    local = isinstance(tool, ShellTool) and tool.executor is not None
    return local or isinstance(tool, LocalShellTool | ApplyPatchTool | ComputerTool)


def _through_mods(tool: Any, description: str) -> Any:
    async def invoke(context: ToolContext[Any], text: str) -> Any:
        return await _call(tool, context, text)

    if isinstance(tool, CustomTool):
        return replace(tool, description=description, on_invoke_tool=invoke)
    if not isinstance(tool, FunctionTool):
        return tool
    guarded = copy(tool)
    guarded.description, guarded.on_invoke_tool = description, invoke
    return guarded


async def _call(tool: FunctionTool | CustomTool, context: ToolContext[Any], text: str) -> Any:
    session, turn, results, _ = this_run()
    function = isinstance(tool, FunctionTool)
    heard = session.hears("tool.call")
    if (arguments := parsed(text, heard) if function else {"input": text}) is None:
        return f"{tool.name} was not called: its input must be a JSON object"

    as_json = getattr(tool, "output_json_schema", None) or tool.allowed_callers

    async def run(final: dict[str, Any]) -> Any:
        given = written(final, text, heard) if function else final["input"]
        with running_a_tool():
            output = await awaited(tool.on_invoke_tool(context, given))
        return output if as_json or not heard else _shown(output, str)

    try:
        answer = await session.call_tool(
            tool.name,
            arguments,
            run,
            schema=getattr(tool, "params_json_schema", None) if heard else None,
            mcp=_is_mcp(tool),
            on_large="deny" if as_json else "text",
            id=context.tool_call_id,
            # The SDK gives the model the text of whatever a custom tool raises.
            shown_errors=() if function else (Exception,),
            signals=(AgentsException,) if function else (),
        )
    except Exception as error:
        if function or not session.hears("session.append"):
            raise
        answer = {"result": str(error) or type(error).__name__, "isError": True}
    failed = "deny" in answer or bool(answer.get("isError"))
    output = answer["deny"] if "deny" in answer else answer["result"]
    notes = answer.get("context") or []
    if not (notes or turn.hears_results):
        return output if function else as_text(output)
    said = _parts(output)
    parts = await turn.append_result(context.tool_call_id, [*said, *notes], is_error=failed)
    results.passed(context.tool_call_id)
    if parts == said:
        return output if function else as_text(output)
    if all(isinstance(part, str) for part in parts):
        return "\n\n".join(parts)
    return [ToolOutputText(text=part) if isinstance(part, str) else part for part in parts]


def _is_mcp(tool: FunctionTool | CustomTool) -> bool:
    origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
    return origin is not None and origin.type == ToolOriginType.MCP


async def _gone(context: ToolContext[Any], text: str) -> str:
    return "The mod that served this tool is no longer loaded."


def written(final: dict[str, Any], text: str, heard: bool) -> str:
    """The model's own text, unless mods may have judged the call: one may be new since it began."""
    return json.dumps(final) if heard or this_run().session.hears("tool.call") else text


def _parts(output: Any) -> list[Any]:
    """What the model reads: the output's `str()`, unless it is all content."""
    parts = []
    for item in output if isinstance(output, list | tuple) and output else [output]:
        if not _is_content(item):
            return [str(output)]
        parts.append(dict(item).get("text", "") if _kind(item) == "text" else item)
    return parts


def _kind(item: Any) -> object:
    return item.get("type") if isinstance(item, dict) else getattr(item, "type", None)


def _is_content(item: Any) -> bool:
    return isinstance(item, (*_CONTENT, dict)) and _kind(item) in ("text", "image", "file")


def _shown(part: Any, read: Any = repr) -> Any:
    """The model reads an object's `str()` or `repr()`. Mods see its fields where that is all those
    say, and the text itself where it is not."""
    if part is None or isinstance(part, _AS_THEY_READ):
        return part
    if type(part) in (dict, list, tuple):
        return with_items_shown(part, _shown)
    if (found := _fields(part)) is None:
        return Shown(part, read(part))
    return Shown(part, _shown(found), partial(_with_fields, part, found))


def _fields(part: Any) -> dict[str, Any] | None:
    kind: Any = type(part)
    if isinstance(part, BaseModel):
        usual = kind.__repr__ is BaseModel.__repr__ and kind.__str__ is BaseModel.__str__
        return {str(name): value for name, value in part.__repr_args__()} if usual else None
    generated = hasattr(kind.__repr__, "__wrapped__") and kind.__str__ is object.__str__
    if is_dataclass(part) and generated:
        return {field.name: getattr(part, field.name) for field in fields(part) if field.repr}
    return None


def _with_fields(original: Any, old: dict[str, Any], edited: Any) -> Any:
    if not (isinstance(edited, dict) and edited.keys() == old.keys()):
        return edited
    made = copy(original)
    for name, value in edited.items():
        if value is not old[name]:
            if isinstance(made, BaseModel) and name not in vars(made):  # Computed, or an extra.
                return edited
            object.__setattr__(made, name, value)
    return made
