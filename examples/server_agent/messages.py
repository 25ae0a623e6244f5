"""The rows of a conversation, as both the Messages API and `session.append` have them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field


class Text(BaseModel):
    type: Literal["text"] = "text"
    text: str


class ToolUse(BaseModel):
    type: Literal["tool_use"] = "tool_use"
    id: str
    name: str
    input: dict[str, Any]


def _joined(content: str | list[dict[str, str]]) -> str:
    return content if isinstance(content, str) else "\n".join(block["text"] for block in content)


class ToolResult(BaseModel):
    type: Literal["tool_result"] = "tool_result"
    tool_use_id: str
    content: Annotated[str, BeforeValidator(_joined)]
    is_error: bool = False


Block = Annotated[Text | ToolUse | ToolResult, Field(discriminator="type")]


class Message(BaseModel):
    role: Literal["user", "assistant"]
    content: list[Block]
