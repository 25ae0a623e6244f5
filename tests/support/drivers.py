"""Makes one tool call through each adapter, and returns all that a model or a client is given."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import agents
import anyio
import fastmcp
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.config import get_stream_writer
from mcp.shared.exceptions import MCPError
from pydantic import TypeAdapter
from pydantic_ai.capabilities import AbstractCapability
from pydantic_core import to_jsonable_python

from modhost.integrations import fastmcp as for_fastmcp
from modhost.integrations import langchain as for_langchain
from modhost.integrations.openai_agents import ModRunner
from modhost.integrations.pydantic_ai import ModCapability
from support import outcomes
from support.scripted import langchain_model, pydantic_model


@dataclass
class Given:
    outcome: object
    failed: bool
    streams: str = ""

    def __post_init__(self):
        self.outcome = _parsed(to_jsonable_python(self.outcome, by_alias=True, bytes_mode="hex"))


def _parsed(value):
    """How JSON text is spaced makes no difference."""
    if isinstance(value, dict):
        return {key: _parsed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_parsed, value))
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            parsed, end = json.JSONDecoder().raw_decode(value)
            return [_parsed(parsed), value[end:].strip()] if value[end:] else _parsed(parsed)
    return value


class Coded(Exception):
    def __init__(self, text, data):
        super().__init__(text)
        self.code, self.data = 32042, data

    def told(self):
        return json.dumps([str(self), self.code, self.data])


def told(error):
    """What a layer outside the mods tells the model of an exception."""
    return error.told() if isinstance(error, Coded) else f"{type(error).__name__}: {error}"


class Plain:
    def data(value):
        return value

    def image(text, data):
        return [text, data]

    def file(text):
        return {"name": "env", "text": text}

    def aside(text, data):
        return (text, data)

    def error(text):
        raise LookupError(text)

    def coded_error(text, data):
        raise Coded(text, data)


def _tools(framework):
    def give(kind: str, edit: str = ""):
        """Give."""
        return outcomes.outcome(kind, framework)

    return [outcomes.push, outcomes.purge, give]


async def own_loop(session, name, arguments):
    [function] = [each for each in _tools(Plain) if each.__name__ == name]
    try:
        answer = await session.call_tool(
            name,
            arguments,
            lambda final: function(**final),
            schema=TypeAdapter(function).json_schema(),
            shown_errors=(Exception,),
        )
    except Exception as error:
        return Given(told(error), True)
    return Given([answer.get("deny") or answer["result"], answer.get("context")], "deny" in answer)


class ForLangChain(Plain):
    def data(value):
        return ToolMessage("found", artifact=value, tool_call_id="call-1")

    def image(text, data):
        image = {
            "type": "image",
            "mime_type": "image/png",
            "base64": base64.b64encode(data).decode(),
        }
        return [{"type": "text", "text": text}, image]

    def aside(text, data):
        return ToolMessage(text, artifact=data, response_metadata=data, tool_call_id="call-1")

    def error(text):
        return ToolMessage(text, status="error", tool_call_id="call-1")


class Follower(BaseCallbackHandler):
    def __init__(self, events):
        self.events = events

    def on_tool_end(self, output, **rest):
        self.events.append(output)

    on_tool_error = on_tool_end


async def langchain(session, name, arguments, blocking=False):
    @tool
    def give(kind: str, runtime: ToolRuntime, edit: str = ""):
        """Give."""
        runtime.emit_output_delta(outcomes.SECRET)
        runtime.stream_writer(outcomes.SECRET)
        get_stream_writer()(outcomes.SECRET)
        return RunnableLambda(lambda kind: outcomes.outcome(kind, ForLangChain)).invoke(kind)

    def agent():
        outer = ToolRetryMiddleware(max_retries=0, on_failure=told)
        middleware = [outer, for_langchain.ModMiddleware(session)]
        tools = [outcomes.push, outcomes.purge, give]
        return create_agent(langchain_model(name, arguments), tools, middleware=middleware)

    events, prompt = [], {"messages": "go"}
    modes = ["messages", "updates", "tools", "debug", "values", "custom"]
    settings = {"stream_mode": modes, "config": {"callbacks": [Follower(events)]}}
    if blocking:
        items = await anyio.to_thread.run_sync(lambda: list(agent().stream(prompt, **settings)))
    else:
        items = [item async for item in agent().astream(prompt, **settings)]
        events += [event async for event in agent().astream_events(prompt, version="v2")]
    message = [data for mode, data in items if mode == "values"][-1]["messages"][2]
    told_of = [data["event"] for mode, data in items if mode == "tools"]
    assert not told_of or told_of[-1] in ("tool-finished", "tool-error")
    assert told_of or name != "give"
    outcome = [message.content, message.artifact, message.response_metadata]
    return Given(outcome, message.status == "error", repr([items, events]))


class ForPydantic(Plain):
    def image(text, data):
        return [text, pydantic_ai.BinaryContent(data, media_type="image/png")]

    def file(text):
        return pydantic_ai.BinaryContent(text.encode(), media_type="text/plain")

    def aside(text, data):
        return pydantic_ai.ToolReturn(text, content=[data["key"]], metadata=data)

    def error(text):
        raise pydantic_ai.ModelRetry(text)


class Outer(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, args, handler, **rest):
        try:
            return await handler(args)
        except (ConnectionError, Coded) as error:
            raise pydantic_ai.exceptions.ToolFailed(told(error)) from None


async def pydantic(session, name, arguments, validated=True):
    def from_schema(function):
        schema = TypeAdapter(function).json_schema()
        return pydantic_ai.Tool.from_schema(function, function.__name__, "A tool.", schema)

    async def follow(ctx, stream):
        events.extend([event async for event in stream])

    events, tools = [], _tools(ForPydantic)
    agent = pydantic_ai.Agent(
        pydantic_model(name, arguments),
        tools=tools if validated else list(map(from_schema, tools)),
        capabilities=[Outer(), ModCapability(session)],
    )
    result = await agent.run("go", event_stream_handler=follow)
    part, *others = result.all_messages()[2].parts
    files = [[each.media_type, each.data.decode("latin-1")] for each in part.files]
    said = part.model_response_str(wrap_if_error=False)
    outcome = [said, files, part.metadata, part.outcome, [each.content for each in others]]
    return Given(outcome, part.outcome != "success", repr(events))


class ForOpenAI(Plain):
    def image(text, data):
        url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
        return [agents.ToolOutputText(text=text), agents.ToolOutputImage(image_url=url)]

    def data(value):
        return value if isinstance(value, list) else Opaque(value.key.get_secret_value())


class Opaque:
    def __init__(self, key):
        self.key = key

    def __str__(self):
        return f"<Login {self.key}>"


async def openai_agents(session, name, arguments):
    tools = [
        agents.function_tool(each, strict_mode=False, failure_error_function=lambda _, e: told(e))
        for each in _tools(ForOpenAI)
    ]
    steps = [function_call(name, arguments, call_id="call-1")], [assistant_message("done")]
    agent = agents.Agent("helper", model=ScriptedModel(steps), tools=tools)
    config = agents.RunConfig(tracing_disabled=True)
    result = await ModRunner(session).run_streamed(agent, "go", run_config=config)
    events = [event async for event in result.stream_events()]
    [item] = [each for each in result.new_items if each.type == "tool_call_output_item"]
    said = item.raw_item["output"]
    shown = [
        (e.item.raw_item, str(getattr(e.item, "output", ""))) for e in events if "item" in e.type
    ]
    # The SDK has no flag for a failure.
    return Given(said, "not called" in said or said == "No force.", repr(shown))


async def over_mcp(call, name, arguments):
    try:
        result = await call(name, arguments)
    except MCPError as error:
        return Given(error.error, True)
    meta = {key: part for key, part in (result.meta or {}).items() if "serverInfo" not in key}
    return Given([result.content, result.structured_content, meta], result.is_error)


async def middleware(session, name, arguments):
    server = outcomes.make_server()
    server.middleware.insert(0, for_fastmcp.ModMiddleware(session))
    async with fastmcp.Client(server) as client:
        return await over_mcp(client.call_tool_mcp, name, arguments)


DRIVERS = {
    "own loop": own_loop,
    "langchain": langchain,
    "langchain, blocking": partial(langchain, blocking=True),
    "pydantic ai": pydantic,
    "pydantic ai, schema tools": partial(pydantic, validated=False),
    "openai agents": openai_agents,
    "fastmcp": middleware,
}
