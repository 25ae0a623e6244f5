"""A graph of the embedder's own that holds an agent."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from modhost import blocking
from modhost.integrations._langchain import graphs
from modhost.integrations._langchain.entering import Entry
from modhost.integrations._langchain.graphs import Config, ModGraph, Steps


class OuterGraph(ModGraph):
    def stream(self, input: Any, config: Config = None, **settings: Any) -> Iterator[Any]:
        entry, failure = Entry(self, config, settings.get("context")), None
        input = entry.judged(input)
        try:
            yield from super().stream(input, entry.config, **settings)
        except BaseException as error:
            failure = error
            raise
        finally:
            if entry.handed:
                end = partial(entry.handed.end, failure)
                blocking.on_loop(entry.handed.session, lambda *_: end())

    def astream(self, input: Any, config: Config = None, **settings: Any) -> AsyncIterator[Any]:
        return self._judged(super().astream, input, config, settings)

    def astream_events(self, input: Any, config: Config = None, **settings: Any) -> Any:
        """Before version 3, the first event holds the very object that it was called with."""
        if settings.get("version") == "v3":
            return super().astream_events(input, config, **settings)
        return self._judged(self._plain().astream_events, input, config, settings)

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Steps, *, context: Any = None
    ) -> RunnableConfig:
        entry = Entry(self, config, context, runs=False)
        with graphs.waiting_for_mods():
            final = entry.judged(graphs.as_commands(supersteps))
        return self._plain().bulk_update_state(entry.config, graphs.as_steps(supersteps, final))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Steps, *, context: Any = None
    ) -> RunnableConfig:
        entry = Entry(self, config, context, runs=False)
        steps = graphs.as_steps(supersteps, await entry.ajudged(graphs.as_commands(supersteps)))
        return await self._plain().abulk_update_state(entry.config, steps)

    async def _judged(
        self, stream: Callable[..., Any], input: Any, config: Config, settings: dict[str, Any]
    ) -> AsyncIterator[Any]:
        entry, failure = Entry(self, config, settings.get("context")), None
        input = await entry.ajudged(input)
        try:
            async with aclosing(stream(input, entry.config, **settings)) as items:
                async for item in items:
                    yield item
        except BaseException as error:
            failure = error
            raise
        finally:
            if entry.handed:
                await entry.handed.end(failure)
