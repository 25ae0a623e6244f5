"""Passes each prompt and tool result of a Pydantic AI run through the mods, once.

Parts are changed in place, so that the run's history and its events keep nothing that mods removed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)

from modhost import Session
from modhost.integrations._pydantic_ai import messages, outputs
from modhost.tools import as_text
from modhost.turns import PromptDropped, Turn


def unanswered(history: Sequence[ModelMessage]) -> list[ModelMessage]:
    """The requests at the end, which no model has seen."""
    return list(takewhile(lambda each: isinstance(each, ModelRequest), reversed(history)))[::-1]


class Transcript:
    """One run's."""

    def __init__(self, session: Session, turn: Turn) -> None:
        self.deferred: dict[str, ToolCallPart] = {}  # Calls whose results come from elsewhere.
        self._session = session
        self._turn = turn
        self._judged: dict[int, object] = {}  # By `id()`. It keeps each part, so no id is reused.
        self._results: dict[str, list[Any]] = {}  # By call, the row that mods have passed.
        self._extras: list[Any] = []  # The `content` of tools' returns, which mods have passed.

    @property
    def hears_results(self) -> bool:
        return self._session.hears("tool.call") or self._session.hears("session.append")

    async def submit(self, fresh: list[ModelMessage], prompt: Any) -> None:
        """`prompt` is the run's own. Any other that lies beside tool results begins no turn."""
        for request in fresh:
            results = [part for part in request.parts if isinstance(part, ToolReturnPart)]
            for result in results:
                await self.result(result)
            for part in request.parts:
                if not isinstance(part, UserPromptPart) or id(part) in self._judged:
                    continue
                if results and part.content != prompt:
                    part.content = await self.extra(part.content)
                else:
                    await self._submit(part)
                self._judged[id(part)] = part

    async def review(self, history: Iterable[ModelMessage]) -> None:
        for message in history if self._turn.hears_prompts else ():
            for part in message.parts:
                if isinstance(part, UserPromptPart):
                    await self._review(part)

    async def review_queue(self, ctx: RunContext[Any]) -> None:
        """What `enqueue` holds, in whatever voice, before it is delivered and streamed."""
        for pending in list(ctx.pending_messages or ()):
            for message in pending.messages:
                for part in message.parts if isinstance(message, ModelRequest) else ():
                    if isinstance(part, ToolReturnPart):
                        await self.result(part)
                    elif isinstance(getattr(part, "content", None), str | list | tuple):
                        await self._review(part)

    def prompt(self, parts: list[Any]) -> UserPromptPart:
        """For a prompt that has been submitted."""
        part = UserPromptPart(messages.content_of(parts))
        self._judged[id(part)] = part
        return part

    async def result(self, part: ToolReturnPart) -> None:
        """Most have passed in `output`. This is for those that were made or changed elsewhere."""
        if id(part) in self._judged:
            return
        if (call := self.deferred.get(part.tool_call_id)) and part.outcome != "denied":
            await self._supplied(call, part)
        if self._session.hears("session.append"):
            said, failed = messages.result_parts(part), part.outcome != "success"
            if said != self._results.get(part.tool_call_id):
                if (new := await self._append(part.tool_call_id, said, failed)) != said:
                    part.content = messages.content_of(new)
        self._judged[id(part)] = part

    async def extra(self, content: Any) -> Any:
        """What lies beside a tool's result. If it did not pass with that, it is like a prompt."""
        if not content or any(content is each for each in self._extras):
            return content
        await self._review(part := UserPromptPart(content))
        return part.content

    async def output(self, call: ToolCallPart, answer: dict[str, Any]) -> Any:
        """The tool's output for the mods' answer. A failure is raised."""
        self.deferred.pop(id := call.tool_call_id, None)
        appends = self._session.hears("session.append")
        try:
            output = outputs.answered(answer)
        except outputs.READ_BY_THE_MODEL as error:
            if not appends:
                raise
            failure = error
        else:
            return await self._appended(call, output) if appends else self._noted(output)
        said = [as_text(outputs.said(failure))]
        new = await self._append(id, said, failed=True)
        raise failure if new == said else outputs.reworded(failure, messages.content_of(new))

    async def _appended(self, call: ToolCallPart, output: Any) -> Any:
        whole = kept = output if isinstance(output, ToolReturn) else ToolReturn(output)
        said = messages.result_parts(ToolReturnPart(call.tool_name, whole.return_value))
        if (new := await self._append(call.tool_call_id, said, failed=False)) != said:
            kept = replace(kept, return_value=messages.content_of(new))
        if whole.content:
            said = messages.prompt_parts(UserPromptPart(whole.content))
            if (new := await self._turn.append_result(call.tool_call_id, said)) != said:
                kept = replace(kept, content=messages.content_of(new))
        return self._noted(output if kept is whole else kept)

    def _noted(self, output: Any) -> Any:
        if isinstance(output, ToolReturn) and output.content:
            self._extras.append(output.content)
        return output

    async def _append(self, id: str, said: list[Any], failed: bool) -> list[Any]:
        new = await self._turn.append_result(id, said, is_error=failed)
        self._results[id] = messages.result_parts(ToolReturnPart("", messages.content_of(new)))
        return new

    async def _supplied(self, call: ToolCallPart, part: ToolReturnPart) -> None:
        """A deferred call passes the mods again, with the result that it was given."""
        given = outputs.shown(ToolReturn(part.content, metadata=part.metadata))
        given = replace(given, is_error=part.outcome != "success")
        answer = await self._session.call_tool(
            call.tool_name, call.args_as_dict(), lambda _: given, id=call.tool_call_id
        )
        notes = answer.pop("context", None)
        try:
            output = outputs.answered(answer)
        except ToolFailed as failure:
            output = failure.message
            part.outcome = "failed" if part.outcome == "success" else part.outcome
        whole = output if isinstance(output, ToolReturn) else ToolReturn(output)
        part.content, part.metadata = whole.return_value, whole.metadata
        if notes:
            part.content = messages.content_of([*messages.result_parts(part), *notes])

    async def _submit(self, part: UserPromptPart) -> None:
        said = messages.prompt_parts(part)
        try:
            new = await self._turn.submit(said)
        except PromptDropped:
            part.content = ""
            raise
        if new != said:
            part.content = messages.content_of(new)

    async def _review(self, part: Any) -> None:
        if id(part) not in self._judged:
            said = messages.prompt_parts(part)
            if (new := await self._turn.review(said)) != said:
                part.content = messages.content_of(new)
            self._judged[id(part)] = part
