"""The same agent in each framework and in a loop of its own. Each function runs one turn."""

import json
from dataclasses import dataclass
from functools import partial

import agents
import anyio
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from modhost.integrations.langchain import ModMiddleware
from modhost.integrations.openai_agents import ModRunner
from modhost.integrations.pydantic_ai import ModCapability
from modhost.tools import Tool, as_text
from support.model_server import SECRET

SYSTEM = "Be brief."


@dataclass
class Ran:
    answer: str
    history: object  # What the embedder would store.
    pieces: list[str] | None = None  # The text that was streamed.
    events: object = None  # All else that followers were shown.


def lookup(user: str) -> str:
    """Find a user."""
    return f"{user} has {SECRET}"


def wipe() -> str:
    """Wipe."""
    return "wiped"


async def own_loop(session, url, prompt):
    client, history, pieces = openai.AsyncOpenAI(base_url=url, api_key="none"), [], []
    schema = {"type": "object", "properties": {"user": {"type": "string"}}}
    own = [Tool("lookup", "Find a user.", schema), Tool("wipe", "Wipe.", {"type": "object"})]

    async def ask(e, emit):
        specs = [
            {"name": t.name, "description": t.description, "parameters": t.schema} for t in tools
        ]
        async for chunk in await client.chat.completions.create(
            model="small",
            messages=[{"role": "system", "content": system}, *map(_chat_message, history)],
            tools=[{"type": "function", "function": spec} for spec in specs],
            stream=True,
        ):
            for made in _chunks(chunk):
                await emit(made)

    async def show(chunk):
        pieces.append(chunk["text"] if chunk["kind"] == "text" else "")

    async with client, session.turn(model="small", history=history) as turn:
        await turn.submit(prompt)
        while True:
            tools = await session.offer_tools(own)
            system = await turn.system(SYSTEM, [tool.name for tool in tools])
            reply = await turn.step(ask, show)
            if not reply.calls and not await turn.go_on():
                return Ran(reply.text, history, pieces)
            for call in reply.calls:
                answer = await session.call_tool(
                    call.name, call.input, lambda final: lookup(**final), schema=schema, id=call.id
                )
                await turn.append_result(call.id, as_text(answer.get("deny") or answer["result"]))


def _chat_message(row):
    [first, *_] = blocks = row["content"]
    if first["type"] == "tool_result":
        text = first["content"][0]["text"]
        return {"role": "tool", "tool_call_id": first["tool_use_id"], "content": text}
    calls = [
        {"id": b["id"], "function": {"name": b["name"], "arguments": json.dumps(b["input"])}}
        for b in blocks
        if b["type"] == "tool_use"
    ]
    text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
    return {"role": row["role"], "content": text} | ({"tool_calls": calls} if calls else {})


def _chunks(chunk):
    if used := chunk.usage:
        usage = {"input_tokens": used.prompt_tokens, "output_tokens": used.completion_tokens}
        yield {"kind": "stop", "stopReason": "end_turn", "usage": usage}
    for delta in (choice.delta for choice in chunk.choices):
        if delta.content:
            yield {"kind": "text", "index": 0, "text": delta.content}
        for call in delta.tool_calls or ():
            if call.id:
                yield {"kind": "tool", "index": 1, "id": call.id, "name": call.function.name}
            yield {"kind": "input", "index": 1, "json": call.function.arguments}


def langchain_agent(session, url, **settings):
    model = ChatOpenAI(model="small", base_url=url, api_key="none", stream_usage=True)
    middleware = [*settings.pop("middleware", ()), ModMiddleware(session)]
    return create_agent(
        model, [lookup, wipe], system_prompt=SYSTEM, middleware=middleware, **settings
    )


async def langchain(session, url, prompt, how):
    agent = langchain_agent(session, url)
    given = {"messages": prompt}
    modes = {"stream_mode": ["messages", "updates", "tools", "values"]}
    if how == "ainvoke":
        messages = (await agent.ainvoke(given))["messages"]
        return Ran(messages[-1].text, messages)
    if how == "v3":
        events = [event async for event in await agent.astream_events(given, version="v3")]
        states = [e["params"]["data"] for e in events if e["method"] == "values"]
        said = [e["params"]["data"][0] for e in events if e["method"] == "messages"]
        pieces = [each.get("delta", {}).get("text", "") for each in said if isinstance(each, dict)]
        messages = states[-1]["messages"]
        return Ran(messages[-1].text, messages, pieces, [states, said])
    if how == "stream":
        items = await anyio.to_thread.run_sync(lambda: list(agent.stream(given, **modes)))
    else:
        items = [item async for item in agent.astream(given, **modes)]
    said = [data[0] for mode, data in items if mode == "messages"]
    pieces = [each.text for each in said if isinstance(each, AIMessageChunk)]
    messages = [data for mode, data in items if mode == "values"][-1]["messages"]
    return Ran(messages[-1].text, messages, pieces, items)


def pydantic_agent(session, url, **settings):
    model = OpenAIChatModel("small", provider=OpenAIProvider(base_url=url, api_key="none"))
    return pydantic_ai.Agent(
        model,
        system_prompt=SYSTEM,
        tools=[lookup, wipe],
        capabilities=[ModCapability(session)],
        **settings,
    )


async def pydantic(session, url, prompt, how):
    agent, events = pydantic_agent(session, url), []

    async def follow(ctx, stream):
        events.extend([event async for event in stream])

    result = await agent.run(prompt, event_stream_handler=follow if how == "stream" else None)
    pieces = [
        event.part.content if event.event_kind == "part_start" else event.delta.content_delta
        for event in events
        if (event.event_kind == "part_start" and event.part.part_kind == "text")
        or (event.event_kind == "part_delta" and event.delta.part_delta_kind == "text")
    ]
    return Ran(result.output, result.all_messages(), pieces if events else None, events)


def openai_agent(url, **settings):
    client = openai.AsyncOpenAI(base_url=url, api_key="none")
    usual = {
        "name": "helper",
        "instructions": SYSTEM,
        "model": agents.OpenAIChatCompletionsModel("small", client),
        "tools": [agents.function_tool(lookup), agents.function_tool(wipe)],
    }
    return agents.Agent(**usual | settings)


async def openai_agents(session, url, prompt, how):
    runner, memory = ModRunner(session), agents.SQLiteSession("one")
    settings = {"session": memory, "run_config": agents.RunConfig(tracing_disabled=True)}
    try:
        if how == "run":
            result = await runner.run(openai_agent(url), prompt, **settings)
            return Ran(result.final_output, [await memory.get_items(), result.raw_responses])
        result = await runner.run_streamed(openai_agent(url), prompt, **settings)
        events = [event async for event in result.stream_events()]
        raw = [event.data for event in events if event.type == "raw_response_event"]
        pieces = [each.delta for each in raw if each.type == "response.output_text.delta"]
        items = [event.item.raw_item for event in events if event.type == "run_item_stream_event"]
        return Ran(result.final_output, await memory.get_items(), pieces, [raw, items])
    finally:
        memory.close()


AGENTS = {
    "own loop": own_loop,
    **{
        f"langchain {how}": partial(langchain, how=how)
        for how in ("ainvoke", "astream", "stream", "v3")
    },
    **{f"pydantic ai {how}": partial(pydantic, how=how) for how in ("run", "stream")},
    **{f"openai agents {how}": partial(openai_agents, how=how) for how in ("run", "stream")},
}
