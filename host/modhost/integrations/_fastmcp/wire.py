"""FastMCP's results and errors as the JSON-RPC replies that a client would get, and back."""

import base64
from typing import Any

from fastmcp.exceptions import FastMCPError
from fastmcp.prompts import Message, PromptResult
from fastmcp.resources import ResourceContent, ResourceResult
from fastmcp.tools.base import ToolResult
from mcp.shared.exceptions import MCPError
from mcp_types import CallToolResult, GetPromptResult

from modhost.integrations._mcp import results
from modhost.integrations._mcp.messages import INTERNAL, Json

ToolOutcome = ToolResult | FastMCPError | MCPError


def tool_reply(outcome: ToolOutcome) -> Json:
    if isinstance(outcome, MCPError):
        return error_reply(outcome)
    if isinstance(outcome, FastMCPError):
        return {"result": results.failure(str(outcome))}
    rest = {"structuredContent": outcome.structured_content, "_meta": outcome.meta}
    given = {name: part for name, part in rest.items() if part is not None}
    content = list(map(dumped, outcome.content))
    return {"result": {"content": content, **given, "isError": outcome.is_error}}


def tool_outcome(reply: Json) -> ToolOutcome:
    if "error" in reply:
        return error_in(reply)
    result = reply["result"] | {"structuredContent": None}
    if not isinstance(structured := reply["result"].get("structuredContent"), dict | None):
        result["isError"], structured = True, None  # FastMCP takes only an object.
    outcome = ToolResult.from_mcp_result(CallToolResult.model_validate(result))
    outcome.structured_content = structured  # It is JSON already, and would be walked three times.
    return outcome


def error_reply(error: Exception) -> Json:
    if isinstance(error, MCPError):
        return {"error": dumped(error.error)}
    return {"error": {"code": INTERNAL, "message": str(error)}}


def error_in(reply: Json) -> MCPError:
    error = reply["error"]
    return MCPError(error["code"], error["message"], error.get("data"))


def read_reply(output: ResourceResult | PromptResult, fields: Json) -> Json:
    if isinstance(output, ResourceResult):
        return {"result": dumped(output.to_mcp_result(fields["uri"]))}
    return {"result": dumped(output.to_mcp_prompt_result())}


def resource_in(result: Json) -> ResourceResult:
    contents = [
        ResourceContent(
            each["text"] if "text" in each else base64.b64decode(each["blob"]),
            each.get("mimeType"),
            each.get("_meta"),
        )
        for each in result["contents"]
    ]
    return ResourceResult(contents, result.get("_meta"))


def prompt_in(result: Json) -> PromptResult:
    prompt = GetPromptResult.model_validate(result)
    messages = [Message(each.content, each.role) for each in prompt.messages]
    return PromptResult(messages, prompt.description, prompt.meta)


def dumped(model: Any) -> Json:
    fields: Json = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return fields
