"""A guard that notes what it hears, and histories with a result that the embedder wrote."""

import json

import pytest
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

QUIET = {"run_config": {"tracing_disabled": True}}

ADA = {"user": "ada"}

GUARD = """
import json

def register(on):
    @on("tool.call")
    async def guard(api, e, next):
        if e["tool"] == "wipe":
            return {"deny": "No."}
        return json.loads(json.dumps(await next(e)).replace("1234", "[pin]"))
"""


def watching(calls, rows=None):
    def watcher(on):
        @on("tool.call")
        async def call(api, e, next):
            calls.append((e["tool"], e.get("user")))
            return await next(e)

        if rows is not None:

            @on("session.append", {"door": "tool-result"})
            async def append(api, e, next):
                rows.append(e["message"]["content"][0]["tool_use_id"])
                return await next(json.loads(json.dumps(e).replace("5678", "[old]")))

    return watcher


@pytest.fixture
def guard(write):
    return write("guard.py", GUARD)


@pytest.fixture
async def calls(session, guard):
    await session.load(watching(calls := []))
    await session.load(guard)
    return calls


@pytest.fixture
async def rows(session, calls):
    await session.load(watching([], rows := []), name="appender")
    return rows


def as_items(steps):
    items = [{"role": "user", "content": "Go."}]
    for step in steps:
        call = {"type": "function_call", "arguments": json.dumps(ADA)}
        items += [call | {"call_id": id, "name": name} for id, name, _ in step]
        items += [{"type": "function_call_output", "call_id": id, "output": t} for id, _, t in step]
    return items


def as_messages(steps):
    history = [ModelRequest([UserPromptPart("Go.")])]
    for step in steps:
        history.append(ModelResponse([ToolCallPart(name, ADA, id) for id, name, _ in step]))
        history.append(ModelRequest([ToolReturnPart(name, text, id) for id, name, text in step]))
    return history
