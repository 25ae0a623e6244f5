"""Small LangChain agents, and ways to see what they stream and store."""

import anyio
import pytest
from langchain import agents
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt

from modhost.integrations.langchain import ModMiddleware, create_agent
from support.scripted import ChatModel

THREAD = {"configurable": {"thread_id": "1"}}
MODES = ["values", "updates", "messages", "checkpoints", "tasks", "debug"]


class Reader(ChatModel):
    read: list = []  # noqa: RUF012

    def _generate(self, messages, *rest, **settings):
        self.read.append([message.text for message in messages])
        return super()._generate(messages, *rest, **settings)


def reader():
    return Reader(messages=iter(["Yes."] * 9))


def stored(saver):
    return repr(list(saver.list(None)))


def beginning_with(agent):
    return StateGraph(MessagesState).add_node("agent", agent).set_entry_point("agent")


def ask() -> str:
    """Ask a person."""
    return interrupt("Well?")


async def run(agent, blocking, *given, **settings):
    if blocking:
        return await anyio.to_thread.run_sync(lambda: agent.invoke(*given, **settings))
    return await agent.ainvoke(*given, **settings)


@pytest.fixture
async def heard(session):
    heard = []

    def watcher(on):
        @on("prompt.submit")
        async def submit(api, e, next):
            heard.append(e["text"])
            return await next({**e, "text": e["text"].replace("1234", "[pin]")})

        @on("turn.complete")
        async def complete(api, e, next):
            heard.append(e["reason"])
            return await next(e)

    await session.load(watcher)
    return heard


def listing(model, tools=(), *, mods, middleware=(), **settings):
    middleware = [*middleware, ModMiddleware(mods)]
    return agents.create_agent(model, list(tools), middleware=middleware, **settings)


either_way = pytest.mark.parametrize("create_agent", [create_agent, listing])
