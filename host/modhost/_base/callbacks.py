"""The functions that the embedder gave one session, and how the host calls them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from modhost._base.records import Caller, Notice, Question
from modhost._base.shares import Share
from modhost._base.tasks import Tasks, awaited

Function = Callable[..., Any]


@dataclass(kw_only=True, slots=True)
class Callbacks:
    cores: dict[str, Function]
    providers: dict[str, Function]
    host_providers: Mapping[str, Function]
    ask: Callable[[Question], Any] | None
    on_notice: Callable[[Notice], object] | None
    tasks: Tasks
    share: Share
    on_say: Callable[[Caller, str, str], None] | None = None  # For records: a kind, and the text.

    def provider_of(self, name: str) -> Function | None:
        return self.providers.get(name) or self.host_providers.get(name)

    def provided_names(self) -> set[str]:
        return {*self.providers, *self.host_providers}

    def notify(self, notice: Notice) -> None:
        self.tasks.notify(self.on_notice, notice)

    async def call(self, function: Function, *arguments: object) -> Any:
        """A plain function runs in a thread, so that it holds up nobody else."""
        if _is_async(function):
            return await function(*arguments)
        return await awaited(await self.share.in_thread(function, *arguments))


def _is_async(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )
