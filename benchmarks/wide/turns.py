"""One streamed turn in each framework: alone, with a mod that hooks no event of it, and with one
that hears every chunk. The model answers at once, so all of the time is the agent's."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.harness import Bench
from benchmarks.peers import save
from benchmarks.wide import Series, timed
from modhost import Host, Session

Say = Callable[[], Awaitable[str]]  # Runs one turn, and returns the text that it streamed.

_WORD = "word "
_MODS = {
    "with a mod that hooks only tools": """
def register(on):
    @on("tool.call")
    async def guard(api, e, next):
        return await next(e)
""",
    "with a mod that hears each chunk": """
def register(on):
    @on("turn.step")
    async def step(api, e, next):
        async for chunk in next(e):
            yield chunk
""",
}


def own_loop(session: Session | None, chunks: int) -> Say:
    async def ask(e: Any, emit: Any) -> None:
        for _ in range(chunks):
            await emit({"kind": "text", "index": 0, "text": _WORD})

    async def say() -> str:
        pieces = []

        async def show(chunk: Any) -> None:
            pieces.append(chunk["text"])

        if session is None:
            await ask({}, show)
        else:
            async with session.turn(model="small", history=[]) as turn:
                await turn.submit("go")
                await turn.system("Be brief.", [t.name for t in await session.offer_tools([])])
                await turn.step(ask, show)
        return "".join(pieces)

    return say


def langchain(session: Session | None, chunks: int) -> Say:
    from langchain import agents
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessageChunk
    from langchain_core.outputs import ChatGenerationChunk

    from modhost.integrations.langchain import create_agent

    class Model(GenericFakeChatModel):
        async def _astream(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
            for _ in range(chunks):
                yield ChatGenerationChunk(message=AIMessageChunk(content=_WORD))

    model = Model(messages=iter(()))
    agent = create_agent(model, mods=session) if session else agents.create_agent(model)

    async def say() -> str:
        stream = agent.astream({"messages": "go"}, stream_mode="messages")
        return "".join([message.text async for message, _ in stream])

    return say


def pydantic_ai(session: Session | None, chunks: int) -> Say:
    from pydantic_ai import Agent
    from pydantic_ai.models.function import FunctionModel

    from modhost.integrations.pydantic_ai import ModCapability

    async def model(messages: Any, info: object) -> AsyncIterator[str]:
        for _ in range(chunks):
            yield _WORD

    capabilities = [ModCapability(session)] if session else []
    agent = Agent(FunctionModel(stream_function=model), capabilities=capabilities)

    async def say() -> str:
        async with agent.run_stream("go") as result:
            return "".join(
                [each async for each in result.stream_text(delta=True, debounce_by=None)]
            )

    return say


def openai_agents(session: Session | None, chunks: int) -> Say:
    from agents import Agent, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message
    from openai.types.responses import Response, ResponseCompletedEvent, ResponseTextDeltaEvent

    from modhost.integrations.openai_agents import ModRunner

    class Model(ScriptedModel):
        async def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
            at = {"item_id": "m", "output_index": 0, "content_index": 0, "logprobs": []}
            for n in range(chunks):
                kind = "response.output_text.delta"
                yield ResponseTextDeltaEvent(type=kind, delta=_WORD, sequence_number=n, **at)
            output = [assistant_message(_WORD * chunks)]
            whole = Response.model_construct(id="r", output=output, usage=None)
            yield ResponseCompletedEvent(
                type="response.completed", response=whole, sequence_number=0
            )

    agent, config = Agent("bench", model=Model([])), RunConfig(tracing_disabled=True)

    async def say() -> str:
        if session is None:
            result = Runner.run_streamed(agent, "go", run_config=config)
        else:
            result = await ModRunner(session).run_streamed(agent, "go", run_config=config)
        events = [getattr(event, "data", None) async for event in result.stream_events()]
        return "".join(getattr(event, "delta", "") for event in events)

    return say


async def _measure(
    agent: Callable[[Session | None, int], Say], source: str | None, bench: Bench, chunks: float
) -> list[float]:
    def check(_: object, said: str) -> None:
        assert said == _WORD * int(chunks), said[:100]

    async with Host(store="sqlite://") as host, host.session("bench") as session:
        if source is not None:
            await session.load(save(bench.folder / "turns", ".py", source))
        say = agent(None if source is None else session, int(chunks))
        return await timed(bench, lambda _: say(), itertools.count(), check)


def turns() -> Iterator[Series]:
    agents = {
        "An own loop": own_loop,
        "LangChain": langchain,
        "Pydantic AI": pydantic_ai,
        "OpenAI Agents": openai_agents,
    }
    for name, agent in agents.items():
        for how, source in {"alone": None, **_MODS}.items():
            yield Series(
                f"{name}, a turn {how}", "chunks", (1, 1_000), partial(_measure, agent, source)
            )
