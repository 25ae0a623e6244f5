"""Stands between the agent and its model, so that a reply reaches no one before the mods."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPartDelta,
    ThinkingPartDelta,
    ToolCallPart,
    ToolCallPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from modhost.integrations._pydantic_ai import messages as convert
from modhost.integrations._steps import Chunk, Emit, Parts, pulled
from modhost.turns import Turn

Look = Callable[[list[ModelMessage], ModelRequestParameters], Awaitable[ModelRequestParameters]]


class Intercepted(WrapperModel):
    """`look` reviews a request's messages, and gives the parameters to send."""

    def __init__(self, wrapped: Model, turn: Turn, look: Look) -> None:
        super().__init__(wrapped)
        self._look = look
        self._turn = turn

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        model_request_parameters = await self._look(messages, model_request_parameters)
        parts = _parts(model_request_parameters)
        response = ModelResponse([], model_name=self.model_name)

        async def ask(e: dict[str, Any], emit: Emit) -> None:
            nonlocal response
            parts.begin(emit)
            response = await self.wrapped.request(
                messages, model_settings, model_request_parameters
            )
            await convert.emit_rest(parts, response)

        reply = await self._turn.step(ask, message_count=len(messages))
        return convert.rebuilt(response, parts, reply)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        model_request_parameters = await self._look(messages, model_request_parameters)
        shown = _Stream(model_request_parameters, self.wrapped)
        request = messages, model_settings, model_request_parameters, run_context

        async def ask(e: dict[str, Any], emit: Emit) -> None:
            shown.parts.begin(emit)
            opaque: set[int] = set()
            async with self.wrapped.request_stream(*request) as shown.source:
                async for event in shown.source:
                    await _emit_event(shown.parts, event, opaque)
            await convert.emit_rest(shown.parts, shown.source.get())

        async def step(into: Emit) -> None:
            reply = await self._turn.step(ask, into, message_count=len(messages))
            original = shown.source.get() if shown.source else ModelResponse([])
            shown.final = convert.rebuilt(original, shown.parts, reply)

        async with aclosing(pulled(step)) as shown.chunks:
            # A request that fails outright has to fail here, for another model to be tried.
            shown.first = await anext(shown.chunks, None)
            yield shown


def _parts(parameters: ModelRequestParameters) -> Parts:
    return Parts([tool.name for tool in parameters.output_tools])


async def _emit_event(parts: Parts, event: ModelResponseStreamEvent, opaque: set[int]) -> None:
    """`opaque` collects the places of parts that mods cannot read, such as a native tool's call."""
    match event:
        case PartStartEvent(part=ToolCallPart(args=dict())):
            pass  # It is emitted at the end, when it has its whole JSON.
        case PartStartEvent(index=index, part=part) if found := convert.reading(part):
            await parts.whole(found[0], index, *found[1:])
        case PartStartEvent(index=index):
            opaque.add(index)
            await parts.pass_on(event)
        case PartDeltaEvent(index=index) if index in opaque:
            await parts.pass_on(event)
        case PartDeltaEvent(index=index, delta=TextPartDelta(content_delta=text)):
            await parts.more("text", index, text)
        case PartDeltaEvent(index=index, delta=ThinkingPartDelta(content_delta=str(text))):
            await parts.more("thinking", index, text)
        case PartDeltaEvent(index=index, delta=ToolCallPartDelta(args_delta=str(text))):
            await parts.more("tool", index, text)


class _Stream(StreamedResponse):
    """Says what the mods let through of `source`, the model's own stream."""

    chunks: AsyncGenerator[Chunk, None]

    def __init__(self, parameters: ModelRequestParameters, model: Model) -> None:
        super().__init__(parameters)
        self.parts = _parts(parameters)
        self.source: StreamedResponse | None = None  # None if a mod answers in the model's place.
        self.first: Chunk | None = None
        self.final: ModelResponse | None = None
        self._model = model
        self._began = datetime.now(UTC)

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        chunk = self.first
        while chunk is not None and not self.cancelled:
            for event in self._events(chunk):
                yield event
            chunk = await anext(self.chunks, None)

    def _events(self, chunk: Chunk) -> list[ModelResponseStreamEvent]:
        manager, kind = self._parts_manager, chunk["kind"]
        key = ("tool" if kind == "input" else kind, chunk.get("index"))
        if convert.is_aside(self.parts, chunk):
            return []
        if kind == "text":
            return [*manager.handle_text_delta(vendor_part_id=key, content=chunk["text"])]
        if kind == "thinking":
            return [*manager.handle_thinking_delta(vendor_part_id=key, content=chunk["text"])]
        if kind == "input":
            return [*manager.handle_tool_call_delta_events(vendor_part_id=key, args=chunk["json"])]
        if kind == "tool":
            call = {"tool_name": chunk["name"], "tool_call_id": chunk["id"]}
            return [*manager.handle_tool_call_delta_events(vendor_part_id=key, **call)]
        match self.parts.passed(chunk) if kind == "engine" else None:
            case PartStartEvent(index=index, part=part):
                return [manager.handle_part(vendor_part_id=(kind, index), part=part)]
            case PartDeltaEvent(index=index, delta=ToolCallPartDelta(args_delta=more)):
                key = kind, index
                return [*manager.handle_tool_call_delta_events(vendor_part_id=key, args=more)]
        return []

    def get(self) -> ModelResponse:
        so_far = super().get()
        if self.final is None:
            return so_far
        state = "suspended" if self.final.state == "suspended" else so_far.state
        return replace(self.final, state=state)

    async def close_stream(self) -> None:
        if self.source is not None:
            await self.source.cancel()

    @property
    def usage(self) -> RequestUsage:
        return self.source.usage if self.source else RequestUsage()

    @property
    def model_name(self) -> str:
        return (self.source or self._model).model_name

    @property
    def provider_name(self) -> str | None:
        return self.source.provider_name if self.source else None

    @property
    def provider_url(self) -> str | None:
        return self.source.provider_url if self.source else None

    @property
    def timestamp(self) -> datetime:
        return self.source.timestamp if self.source else self._began
