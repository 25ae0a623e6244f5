"""One tool in each agent framework, with mods or, given no session, without.

Each is imported only when it is measured, so that one that is missing fails only its own rows.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from modhost import Session

Send = Callable[[str], Awaitable[str]]  # From a command to the tool's output, or the refusal.


async def bash(command: str) -> str:
    """Pretend to run a command."""
    return f"ran {command}"


@asynccontextmanager
async def langgraph(session: Session | None) -> AsyncIterator[Send]:
    from langchain_core.messages import AIMessage
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    from modhost.integrations.langchain import ModMiddleware

    wrapper = ModMiddleware(session).awrap_tool_call if session else None
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([bash], awrap_tool_call=wrapper))
    graph = builder.set_entry_point("tools").compile()

    async def send(command: str) -> str:
        call = {"name": "bash", "args": {"command": command}, "id": "call"}
        state = await graph.ainvoke({"messages": [AIMessage("", tool_calls=[call])]})
        return str(state["messages"][-1].content)

    yield send


@asynccontextmanager
async def fastmcp(session: Session | None) -> AsyncIterator[Send]:
    from fastmcp import Client, FastMCP

    from modhost.integrations.fastmcp import ModMiddleware

    server = FastMCP("bench", tools=[bash], middleware=[ModMiddleware(session)] if session else [])
    async with Client(server) as client:

        async def send(command: str) -> str:
            result: Any = await client.call_tool("bash", {"command": command}, raise_on_error=False)
            return str(result.content[0].text)

        yield send


@asynccontextmanager
async def pydantic_ai(session: Session | None) -> AsyncIterator[Send]:
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from modhost.integrations.pydantic_ai import ModCapability

    async def model(messages: Any, info: object) -> ModelResponse:
        text = messages[-1].parts[-1].content
        first = len(messages) == 1
        return ModelResponse([ToolCallPart("bash", {"command": text}) if first else TextPart(text)])

    capabilities = [ModCapability(session)] if session else []
    agent = Agent(FunctionModel(model), tools=[bash], capabilities=capabilities)

    async def send(command: str) -> str:
        return (await agent.run(command)).output

    yield send
