"""Keeps what mods have not seen from those who follow a run.

LangChain tells its callbacks of a tool's output as the tool returns, which is before any middleware
has it. So the tool runs unseen by them, and the adapter tells them of the call. Tracers, which
record for the operator, still see what really happened.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import (
    AsyncCallbackManager,
    BaseCallbackManager,
    CallbackManager,
    UsageMetadataCallbackHandler,
)
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException

from modhost.integrations._langchain.configs import RUNTIME
from modhost.integrations._langchain.followers import traces, without_own

Here = Callable[..., Awaitable[Any]]
_SUBGRAPH_STREAM = "__pregel_stream"  # A graph that a tool runs writes its events to this.


class ToolEvents:
    """One call's events. `config` is None if no mod hooks the call, which is then left as it is.
    `here` runs a function in the thread of a blocking run."""

    def __init__(self, config: RunnableConfig | None, here: Here | None) -> None:
        self._config = config
        self._here = here
        self._id = uuid4()
        self._run: Any = None
        self._runs = 0
        self._raised = False

    async def begin(self, request: ToolCallRequest) -> ToolCallRequest:
        """Announce the call, and return it with a tool that tells no follower of its output."""
        if (tool := request.tool) is None or self._config is None:
            return request
        manager = self._config.get("callbacks")
        manager = manager if isinstance(manager, BaseCallbackManager) else CallbackManager([])
        followers = [each for each in manager.handlers if not traces(each)]
        tool = without_own(tool, followers)
        if self._run is None and followers:
            self._run = await self._start(tool, request, manager, followers)
        unseen = tool.model_copy()
        vars(unseen).update(
            invoke=partial(self._invoke, tool), ainvoke=partial(self._ainvoke, tool)
        )
        runtime = replace(request.runtime, config=_quiet(self._config), stream_writer=_discard)
        return replace(request, tool=unseen, runtime=runtime)

    async def end(self, output: Any) -> None:
        if self._raised and isinstance(output, ToolMessage) and output.status == "error":
            await self.fail(ToolException(output.text))
        elif self._run is not None:
            await self._tell(self._run.on_tool_end, output)

    async def fail(self, error: BaseException) -> None:
        if self._run is not None:
            await self._tell(self._run.on_tool_error, error)

    async def _tell(self, callback: Callable[[Any], Any], news: object) -> None:
        await (callback(news) if self._here is None else self._here(callback, news))

    async def _start(
        self, tool: BaseTool, request: ToolCallRequest, manager: Any, followers: list[Any]
    ) -> Any:
        config = request.runtime.config
        kind = AsyncCallbackManager if self._here is None else CallbackManager
        announcer = kind(
            list({id(each): each for each in followers}.values()),
            parent_run_id=manager.parent_run_id,
            tags=[*manager.tags, *(tool.tags or ())],
            metadata=manager.metadata | config.get("metadata", {}) | (tool.metadata or {}),
        )
        call = request.tool_call
        start: Callable[[], Any] = partial(
            announcer.on_tool_start,
            {"name": tool.name, "description": tool.description},
            str(call["args"]),
            run_id=self._id,
            inputs=call["args"],
            tool_call_id=call["id"],
        )
        # A callback sets a context variable here, through which the tool could stream its output.
        if self._here is None:
            return await asyncio.create_task(start())
        return await self._here(lambda: contextvars.copy_context().run(start))

    def _invoke(self, tool: BaseTool, call: Any, config: RunnableConfig) -> Any:
        self._raised = True
        output = tool.invoke(call, self._for_the_tool(config))
        self._raised = False
        return output

    async def _ainvoke(self, tool: BaseTool, call: Any, config: RunnableConfig) -> Any:
        self._raised = True
        output = await tool.ainvoke(call, self._for_the_tool(config))
        self._raised = False
        return output

    def _for_the_tool(self, config: RunnableConfig) -> RunnableConfig:
        config = _quiet(config)
        if isinstance(manager := config.get("callbacks"), BaseCallbackManager):
            manager.handlers = list(filter(traces, manager.handlers))
        self._runs += 1
        config["run_id"] = self._id if self._runs == 1 else uuid4()
        return config


def _quiet(config: RunnableConfig) -> RunnableConfig:
    """What a tool runs on the way to its output, such as a chain, would tell of that output too.
    LangChain's own counter of tokens keeps no text, and would otherwise miss a tool's models."""
    config = config.copy()
    if isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        config["callbacks"] = quiet = manager.copy()
        for handler in (*manager.handlers, *manager.inheritable_handlers):
            if not traces(handler) and type(handler) is not UsageMetadataCallbackHandler:
                quiet.remove_handler(handler)
    settings = config.get("configurable", {})
    config["configurable"] = {key: settings[key] for key in settings if key != _SUBGRAPH_STREAM}
    if runtime := settings.get(RUNTIME):
        config["configurable"][RUNTIME] = runtime.override(stream_writer=_discard)
    return config


def _discard(chunk: object) -> None:
    """The `stream_writer` of a tool whose call mods hook."""
