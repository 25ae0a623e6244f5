"""The line between a running turn and its client: events go out, and answers come back."""

import json
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from modhost import Notice, Question

_BUFFERED_EVENTS = 256
_OPEN_QUESTIONS = 8


class Channel:
    def __init__(self, question_seconds: float) -> None:
        self._question_seconds = question_seconds
        self._into, self._out = anyio.create_memory_object_stream[dict[str, Any]](_BUFFERED_EVENTS)
        self._questions: dict[str, MemoryObjectSendStream[str]] = {}

    async def lines(self) -> AsyncIterator[str]:
        """The body of the response, one JSON object a line."""
        with self._out:
            async for event in self._out:
                yield json.dumps(event) + "\n"

    async def send(self, type: str, **fields: Any) -> bool:
        """Waits for a slow client. Returns False if it has gone, which does not end the turn."""
        try:
            await self._into.send({"type": type, **fields})
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            return False
        return True

    def show(self, notice: Notice) -> None:
        """A mod can print faster than a client reads, so what does not fit is dropped."""
        event = {"type": "notice", "kind": notice.kind, "mod": notice.mod, "text": notice.text}
        with suppress(anyio.WouldBlock, anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._into.send_nowait(event)

    async def ask(self, question: Question) -> str | None:
        """None dismisses the question, which a mod sees as a rejection and never as a yes."""
        if len(self._questions) >= _OPEN_QUESTIONS:
            return None
        id = secrets.token_urlsafe(16)
        self._questions[id], answers = anyio.create_memory_object_stream[str](1)
        with self._questions[id], answers, anyio.move_on_after(self._question_seconds):
            try:
                fields = {"mod": question.mod, "text": question.text, "options": question.options}
                if await self.send("question", id=id, **fields):
                    return await anext(answers, None)
            finally:
                self._questions.pop(id, None)
        return None

    def answer(self, id: str, text: str) -> bool:
        """Returns whether that question was still open."""
        waiting = self._questions.pop(id, None)
        if waiting is not None:
            waiting.send_nowait(text)
        return waiting is not None

    def close(self) -> None:
        self._into.close()
        while self._questions:
            self._questions.popitem()[1].close()
