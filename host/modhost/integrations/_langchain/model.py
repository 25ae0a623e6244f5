"""Stands between the agent and its chat model, so that a reply reaches no one before the mods."""

import contextvars
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from modhost import ModhostError
from modhost.integrations._langchain import followers, messages
from modhost.integrations._langchain.events import Here
from modhost.integrations._steps import Chunk, Emit, Parts, pulled
from modhost.turns import Turn

# Runs `work(here)` on the host's loop, for a blocking run.
OnLoop = Callable[[Callable[[Here], Awaitable[Any]]], Any]


class ModelCall:
    """One request to the model. `config` is the node's, whose callbacks follow the run."""

    def __init__(
        self, turn: Turn, tools: Sequence[Any], config: RunnableConfig, on_loop: OnLoop | None
    ) -> None:
        self.message: AIMessage | None = None  # The reply as the mods left it.
        self.tools = tools
        self.answers: list[str] = []  # The agent adds tools of these names for structured output.
        self.on_loop = on_loop
        self.followed, self.unseen = _split(config)
        self._turn = turn

    async def run(
        self, model: Any, prompt: list[Any], into: Emit | None, here: Here | None = None
    ) -> AIMessage:
        """The model is asked to stream only if `into` is given."""
        pieces: list[Any] = []
        parts = Parts(self.answers)

        async def ask(e: dict[str, Any], emit: Emit) -> None:
            parts.begin(emit)
            pieces.clear()
            async with aclosing(self._pieces(model, prompt, into is not None, here)) as stream:
                async for piece in stream:
                    pieces.append(piece)
                    await messages.emit_piece(parts, piece)
            if len(pieces) > 1:
                pieces[:] = [add_ai_message_chunks(*pieces)]
            await messages.emit_rest(parts, pieces[0])

        reply = await self._turn.step(ask, into, message_count=len(prompt))
        if len(pieces) > 1:  # A hook stopped reading.
            pieces[:] = [add_ai_message_chunks(*pieces)]
        self.message = messages.rebuilt(pieces[0] if pieces else AIMessage(""), parts, reply)
        return self.message

    async def _pieces(self, model: Any, prompt: list[Any], stream: bool, here: Here | None) -> Any:
        config = self.unseen
        if not stream:
            yield await (
                here(model.invoke, prompt, config) if here else model.ainvoke(prompt, config)
            )
        elif here is None:
            async with aclosing(model.astream(prompt, config)) as pieces:
                async for piece in pieces:
                    yield piece
        else:
            pieces = model.stream(prompt, config)
            while (piece := await here(next, pieces, None)) is not None:
                yield piece


class Intercepted:
    """Passes for `model`, of whose class the agent asks what structured output it has."""

    def __init__(self, model: Any, step: ModelCall) -> None:
        self._model = model
        self._step = step

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> "Intercepted":
        own = set(map(id, self._step.tools))
        added = (tool for tool in tools if id(tool) not in own and isinstance(tool, BaseTool))
        self._step.answers = [tool.name for tool in added]
        return Intercepted(self._model.bind_tools(tools, **settings), self._step)

    def bind(self, **settings: Any) -> "Intercepted":
        return Intercepted(self._model.bind(**settings), self._step)

    def invoke(self, prompt: list[Any]) -> AIMessage:
        with followers.ambient() as found:
            return self._kept(self._relay(found).invoke(prompt, self._step.followed))

    async def ainvoke(self, prompt: list[Any]) -> AIMessage:
        with followers.ambient() as found:
            return self._kept(await self._relay(found).ainvoke(prompt, self._step.followed))

    def _relay(self, callbacks: list[Any]) -> "_Relay":
        """It takes over the model's followers, and the settings that are meant for them."""
        model = followers.without_own(self._model, callbacks)
        name = type(getattr(model, "bound", model)).__name__
        settings = {
            setting: value
            for setting in ("tags", "metadata", "streaming")
            if (value := getattr(model, setting, None))
        }
        return _Relay(
            model=model, step=self._step, name=name, cache=False, callbacks=callbacks, **settings
        )

    def _kept(self, shown: AIMessage) -> AIMessage:
        """Followers know the message by the id that they were shown."""
        assert self._step.message is not None
        self._step.message.id = shown.id
        return self._step.message


class _Relay(BaseChatModel):
    """The model whose run the followers see. It says what the mods let through."""

    model: Any
    step: Any
    streaming: bool = False

    @property
    def _llm_type(self) -> str:
        return "modhost"

    def _get_ls_params(self, *given: Any, **settings: Any) -> Any:
        """Followers tell models apart by this metadata."""
        return self.model._get_ls_params() if hasattr(self.model, "_get_ls_params") else {}

    def _get_invocation_params(self, *given: Any, **settings: Any) -> Any:
        if not hasattr(self.model, "_get_invocation_params"):
            return super()._get_invocation_params(*given, **settings)
        return self.model._get_invocation_params(**getattr(self.model, "kwargs", {}))

    def _generate(self, messages: list[Any], *rest: Any, **settings: Any) -> ChatResult:
        step = self.step
        return _result(step.on_loop(lambda here: step.run(self.model, messages, None, here)))

    async def _agenerate(self, messages: list[Any], *rest: Any, **settings: Any) -> ChatResult:
        return _result(await self.step.run(self.model, messages, None))

    def _stream(
        self, messages: list[Any], *rest: Any, **settings: Any
    ) -> Iterator[ChatGenerationChunk]:
        def push(into: Emit) -> None:
            self.step.on_loop(lambda here: self.step.run(self.model, messages, into, here))

        with closing(_pulled_from_thread(push)) as chunks:
            for chunk in chunks:
                yield from _shown(chunk)
        yield _last(self.step.message)

    async def _astream(
        self, messages: list[Any], *rest: Any, **settings: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(
            pulled(lambda into: self.step.run(self.model, messages, into))
        ) as chunks:
            async for chunk in chunks:
                for shown in _shown(chunk):
                    yield shown
        yield _last(self.step.message)


def _result(message: AIMessage) -> ChatResult:
    """Followers read the model's name and its token counts from `llm_output`."""
    facts = dict(message.response_metadata)
    return ChatResult(generations=[ChatGeneration(message=message)], llm_output=facts)


def _shown(chunk: Chunk) -> list[ChatGenerationChunk]:
    piece = messages.live(chunk)
    return [] if piece is None else [ChatGenerationChunk(message=piece)]


def _last(message: AIMessage) -> ChatGenerationChunk:
    facts = {name: fact for name, fact in message.response_metadata.items() if type(fact) is str}
    last = AIMessageChunk(
        content="",
        usage_metadata=message.usage_metadata,
        response_metadata=facts,
        chunk_position="last",
    )
    return ChatGenerationChunk(message=last)


def _pulled_from_thread(push: Callable[[Emit], None]) -> Any:
    """This thread has to yield the chunks, so another waits for the host and reads the model."""
    chunks: queue.SimpleQueue[Chunk | Exception | None] = queue.SimpleQueue()
    closed = False

    async def into(chunk: Chunk) -> None:
        if closed:
            raise ModhostError("Nobody reads this stream any more")
        chunks.put(chunk)

    def run() -> None:
        try:
            push(into)
        except Exception as error:
            chunks.put(error)
        finally:
            chunks.put(None)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    try:
        while (chunk := chunks.get()) is not None:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk
    finally:
        closed = True


def _split(config: RunnableConfig) -> tuple[RunnableConfig, RunnableConfig]:
    """One config with the callbacks that follow a run, and one with only its tracers."""
    halves = config.copy(), config.copy()
    if isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        for half, tracing in zip(halves, (False, True), strict=True):
            half["callbacks"] = kept = manager.copy()
            kept.handlers = [each for each in kept.handlers if followers.traces(each) == tracing]
            kept.inheritable_handlers = [h for h in kept.inheritable_handlers if h in kept.handlers]
    return halves
