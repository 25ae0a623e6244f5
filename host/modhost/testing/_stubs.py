"""Canned answers. They are the hooks of a native mod, beneath the mods under test."""

import copy
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from modhost._base.tasks import awaited
from modhost.types import Api, Next, On, Result
from modhost_abi.events.catalogue import EVENTS

Answer = Result | Callable[[dict[str, Any]], Any]

_OUTSIDE = ("http.fetch", "process.run", "process.spawn")


@dataclass
class Stub:
    event: str
    answer: Answer
    matcher: Mapping[str, Any]
    chunks: Sequence[Mapping[str, Any]] = ()
    heard: list[dict[str, Any]] = field(default_factory=list)

    def register(self, on: On) -> None:
        streams = self.event in EVENTS and EVENTS[self.event].stream
        # A tool is stubbed where it runs, so that `tool.check` is still asked first.
        event = "tool.run" if self.event == "tool.call" else self.event
        on(event, self.matcher, self._stream if streams else self._answer)

    async def _answer(self, api: Api, e: Any, next: Next) -> Any:
        self.heard.append(e := copy.deepcopy(e))
        answer = self.answer(e) if callable(self.answer) else self.answer
        return await awaited(answer)

    async def _stream(self, api: Api, e: Any, next: Next) -> AsyncIterator[Any]:
        next.finish(await self._answer(api, e, next))
        for chunk in self.chunks:
            yield chunk


def closed_doors() -> list[Stub]:
    """No test reaches the network or starts a program."""
    return [
        Stub(name, {"deny": f'no stub answers it; add stub("{name}", ...)'}, {})
        for name in _OUTSIDE
    ]
