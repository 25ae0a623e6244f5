"""A mod's largest answers on their way through each agent framework, whose model is scripted."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import httpx

from modhost import Host, Session

Call = Callable[[], Awaitable[int]]  # Has the tool called, and gives the size of what came of it.

# Each is near the most that the default limits let through.
ANSWERS = {
    "values": "{'rows': [{'id': n} for n in range(160_000)]}",
    "structure": "{'rows': [{'id': n} for n in range(24_000)]}",
    "text": "{'rows': ['x' * 7_000_000]}",
    "block": "[{'type': 'text', 'text': 'x' * 7_000_000}]",
}
_MOD = """
def register(on):
    calls = []

    @on("tool.call")
    async def grow(api, e, next):
        calls.append(answer := await next(e))
        return answer if len(calls) == 1 else {"result": ANSWER}
"""
_LEAST_BYTES = 200_000


async def rows() -> dict[str, Any]:
    """List the rows."""
    return {"rows": []}


@asynccontextmanager
async def _langchain(session: Session, answer: str) -> AsyncIterator[Call]:
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from modhost.integrations.langchain import create_agent

    class Model(GenericFakeChatModel):
        def bind_tools(self, *given: Any, **named: Any) -> Any:
            return self

    def replies() -> Any:
        while True:
            yield AIMessage("", tool_calls=[{"name": "rows", "args": {}, "id": "call"}])
            yield "Done."

    agent = create_agent(Model(messages=replies()), [rows], mods=session)

    async def call() -> int:
        return len((await agent.ainvoke({"messages": "Go."}))["messages"][2].content)

    yield call


@asynccontextmanager
async def _pydantic_ai(session: Session, answer: str) -> AsyncIterator[Call]:
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from modhost.integrations.pydantic_ai import ModCapability

    async def model(messages: Any, info: object) -> ModelResponse:
        part: Any = ToolCallPart("rows", {})
        if len(messages) > 1:
            part = TextPart(str(len(messages[-1].parts[0].model_response_str())))
        # Without a usage, the test model would count the words of the whole history.
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    agent = Agent(FunctionModel(model), tools=[rows], capabilities=[ModCapability(session)])

    async def call() -> int:
        return int((await agent.run("Go.")).output)

    yield call


@asynccontextmanager
async def _openai_agents(session: Session, answer: str) -> AsyncIterator[Call]:
    from agents import Agent, RunConfig, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from modhost.integrations.openai_agents import ModRunner

    tools: Any = [function_tool(rows)]

    async def call() -> int:
        steps = [[function_call("rows", {}, call_id="call")], [assistant_message("Done.")]]
        agent = Agent("bench", model=ScriptedModel(steps), tools=tools)
        config = RunConfig(tracing_disabled=True)
        result: Any = await ModRunner(session).run(agent, "Go.", run_config=config)
        output = result.new_items[1].raw_item["output"]
        return len(output if isinstance(output, str) else output[0]["text"])

    yield call


@asynccontextmanager
async def _fastmcp(session: Session, answer: str) -> AsyncIterator[Call]:
    """The reply is left as bytes, since a client would read it in another process."""
    from fastmcp import FastMCP

    from modhost.integrations.fastmcp import ModMiddleware

    server = FastMCP("bench", middleware=[ModMiddleware(session)])
    if answer == "structure":
        server.tool(rows)
    else:
        server.tool(lambda: "No rows.", name="rows", output_schema=None)
    app = server.http_app(stateless_http=True, json_response=True)
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "rows"}}
    headers = {"accept": "application/json, text/event-stream"}
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=headers) as client,
    ):

        async def call() -> int:
            return len((await client.post("http://localhost/mcp", json=request)).content)

        yield call


FRAMEWORKS: dict[str, Callable[[Session, str], AbstractAsyncContextManager[Call]]] = {
    "LangChain": _langchain,
    "Pydantic AI": _pydantic_ai,
    "OpenAI Agents": _openai_agents,
    "FastMCP": _fastmcp,
}


@asynccontextmanager
async def large_answer(
    host: Host, folder: Path, framework: str, answer: str
) -> AsyncIterator[Callable[[], Awaitable[int]]]:
    """Yields a call that is like `Glutton.indulge`, once a small one has warmed the framework."""
    (path := folder / "grow.py").write_text(_MOD.replace("ANSWER", ANSWERS[answer]))
    async with host.session("grower") as session, FRAMEWORKS[framework](session, answer) as call:
        await session.load(path)
        await call()

        async def checked() -> int:
            if (size := await call()) < _LEAST_BYTES:  # A refusal would cost far less.
                raise AssertionError(f"{framework} got only {size} bytes")
            return 0

        yield checked
