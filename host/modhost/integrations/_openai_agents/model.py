"""Stands between the runner and its model, so that a reply reaches no one before the mods."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse, Usage

from modhost.integrations._openai_agents import handoffs, items, replies
from modhost.integrations._openai_agents.runs import this_run
from modhost.integrations._openai_agents.writing import Writer
from modhost.integrations._steps import Emit, Parts, pulled
from modhost.turns import Turn

# The parameters of a model's two methods, which the SDK gives by place or by name.
_PARAMETERS = (
    *("system_instructions", "input", "model_settings", "tools"),
    *("output_schema", "handoffs", "tracing"),
)


class Provider(ModelProvider):
    """`owned` is whether `wrapped` was made for this run, and so is closed with it."""

    def __init__(self, wrapped: ModelProvider, owned: bool) -> None:
        self._wrapped = wrapped
        self._owned = owned

    def get_model(self, model_name: str | None) -> Any:
        return intercepted(self._wrapped.get_model(model_name))

    async def aclose(self) -> None:
        if self._owned:
            await self._wrapped.aclose()


def intercepted(model: Any) -> Any:
    """A model's name is left for the provider."""
    if isinstance(model, _Intercepted) or not isinstance(model, Model):
        return model
    return _Intercepted(model)


@Model.register
class _Intercepted:
    """It has no base, so that all else that the SDK asks of a model reaches the real one."""

    def __init__(self, wrapped: Model) -> None:
        self._wrapped: Any = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    async def get_response(self, *given: Any, **named: Any) -> Any:
        turn, request = await self._prepared(given, named)
        response, parts = ModelResponse([], Usage(), None), Parts()
        if not turn.hears_steps:
            response = await self._wrapped.get_response(**request)
            await _note_step(turn, response)
            return response

        async def ask(e: dict[str, Any], emit: Emit) -> None:
            nonlocal response
            parts.begin(emit)
            response = await self._wrapped.get_response(**request)
            await replies.emit_rest(parts, response.output)
            await parts.stop(None, replies.usage_of(response.usage))

        reply = await turn.step(ask, message_count=_count(request))
        response.output = replies.rebuilt(response.output, parts, reply)
        this_run().results.expect(response.output)
        return response

    async def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
        turn, request = await self._prepared(given, named)
        if turn.hears_steps:
            async with aclosing(self._through_mods(turn, request)) as events:
                async for event in events:
                    yield event
            return
        async with aclosing(self._wrapped.stream_response(**request)) as events:
            async for event in events:
                if event.type == "response.completed":
                    await _note_step(turn, event.response)
                yield event

    async def _through_mods(self, turn: Turn, request: dict[str, Any]) -> Any:
        reader, writer = replies.Reader(parts := Parts()), Writer(parts)
        output: list[Any] = []

        async def ask(e: dict[str, Any], emit: Emit) -> None:
            nonlocal reader
            parts.begin(emit)
            reader = replies.Reader(parts)
            writer.firsts = reader.firsts
            async with aclosing(self._wrapped.stream_response(**request)) as events:
                async for event in events:
                    await reader.read(event)
            if reader.last is None:
                raise ModelBehaviorError("The model's stream ended before its response did")
            await replies.emit_rest(parts, reader.output)
            whole = reader.last.response
            reason = getattr(whole.incomplete_details, "reason", None)
            await parts.stop(reason, replies.usage_of(whole.usage))

        async def step(into: Emit) -> None:
            reply = await turn.step(ask, into, message_count=_count(request))
            if reader.last is None:  # A hook stopped reading, so the reply is all that there is.
                parts.begin(into)
            output.extend(replies.rebuilt(reader.output if reader.last else [], parts, reply))

        async with aclosing(pulled(step)) as chunks:
            async for chunk in chunks:
                for event in writer.events(chunk):
                    yield event
        this_run().results.expect(output)
        for event in writer.ending(reader.last, output, self._name()):
            yield event

    async def _prepared(self, given: Any, named: dict[str, Any]) -> tuple[Turn, dict[str, Any]]:
        _, turn, results, _ = this_run()
        request = dict(zip(_PARAMETERS, given, strict=False)) | named
        # An agent that is used as a tool, a saved state and the run's callbacks bring prompts too.
        request["input"] = await items.reviewed(turn, await results.reviewed(request["input"]))
        request["handoffs"] = list(map(handoffs.described, request["handoffs"]))
        turn.update(model=self._name(), history=partial(items.rows, request["input"]))
        old = request["system_instructions"] or ""
        if (text := await turn.system(old, [tool.name for tool in request["tools"]])) != old:
            request["system_instructions"] = text or None
        return turn, request

    def _name(self) -> str:
        return str(getattr(self._wrapped, "model", type(self._wrapped).__name__))


async def _note_step(turn: Turn, response: Any) -> None:
    calls = this_run().results.expect(response.output)
    await turn.note_step(replies.text_of(response.output), replies.usage_of(response.usage), calls)


def _count(request: dict[str, Any]) -> int:
    return 1 if isinstance(request["input"], str) else len(request["input"])
