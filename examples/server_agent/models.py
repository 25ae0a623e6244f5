"""The two models. Each yields the chunks of a `turn.step`."""

import json
import secrets
from collections.abc import AsyncGenerator, Callable
from typing import Any

import httpx

from modhost.tools import Tool

from .messages import Message, Text, ToolResult

Chunk = dict[str, Any]
Model = Callable[[list[Message], list[Tool]], AsyncGenerator[Chunk]]


class ModelError(Exception):
    """For the operator's log. It may quote the provider, so no tenant sees it."""


async def scripted(messages: list[Message], tools: list[Tool]) -> AsyncGenerator[Chunk]:
    """Calls a tool for each line such as `read_file {"path": "a.txt"}`, and echoes the rest."""
    names = {tool.name for tool in tools}
    lines = []
    for block in messages[-1].content:
        if isinstance(block, Text):
            lines += block.text.splitlines()
        elif isinstance(block, ToolResult):
            lines.append("That failed." if block.is_error else "Done.")
    for index, line in enumerate(lines):
        name, _, arguments = line.partition(" ")
        if name in names:
            yield {"kind": "tool", "index": index, "id": secrets.token_hex(8), "name": name}
            yield {"kind": "input", "index": index, "json": arguments}
        else:
            yield {"kind": "text", "index": index, "text": line}


def remote(client: httpx.AsyncClient, name: str) -> Model:
    """A model behind an Anthropic-compatible Messages API."""

    async def ask(messages: list[Message], tools: list[Tool]) -> AsyncGenerator[Chunk]:
        request = {
            "model": name,
            "max_tokens": 4096,
            "stream": True,
            "messages": [message.model_dump() for message in messages],
            "tools": [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in tools
            ],
        }
        headers = {"anthropic-version": "2023-06-01"}
        async with client.stream("POST", "/v1/messages", json=request, headers=headers) as response:
            response.raise_for_status()
            async for line in response.aiter_lines():
                if line.startswith("data:"):
                    event = json.loads(line.removeprefix("data:"))
                    if event["type"] == "message_stop":
                        return
                    if chunk := _chunk(event):
                        yield chunk
        raise ModelError("the answer was cut off")

    return ask


def _chunk(event: dict[str, Any]) -> Chunk | None:
    match event:
        case {"content_block": {"type": "tool_use", "id": id, "name": name}, "index": index}:
            return {"kind": "tool", "index": index, "id": id, "name": name}
        case {"delta": {"type": "text_delta", "text": text}, "index": index}:
            return {"kind": "text", "index": index, "text": text}
        case {"delta": {"type": "input_json_delta", "partial_json": part}, "index": index}:
            return {"kind": "input", "index": index, "json": part}
        case {"delta": {"stop_reason": reason}}:
            return {"kind": "stop", "stopReason": reason, "usage": event.get("usage")}
        case {"type": "error"}:
            raise ModelError(str(event.get("error")))
    return None
