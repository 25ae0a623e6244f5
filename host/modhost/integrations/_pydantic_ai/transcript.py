"""Passes each prompt and tool result of a Pydantic AI run through the mods, once.

Parts are changed in place, so that the run's history and its events keep nothing that mods removed.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic_ai import CallToolsNode, RunContext, ToolApproved
from pydantic_ai._tool_status import TOOL_STATUS_TEXTS
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import PydanticSerializationError

from modhost.integrations._pydantic_ai import messages, outputs
from modhost.tools import Shown, as_text
from modhost.turns import PromptDropped, Turn

_NEVER_RAN = ("denied", "interrupted", "skipped")
_PROOFS = "modhost_passed"


def unanswered(history: Sequence[ModelMessage]) -> list[ModelMessage]:
    """The requests at the end, which no model has seen."""
    return list(takewhile(lambda each: isinstance(each, ModelRequest), reversed(history)))[::-1]


def _calls(history: Sequence[ModelMessage]) -> dict[str, ToolCallPart]:
    replies = (message for message in history if isinstance(message, ModelResponse))
    return {call.tool_call_id: call for reply in replies for call in reply.tool_calls}


def _is_a_status(part: ToolReturnPart) -> bool:
    """The framework's own word on a call, which is no tool's output."""
    return part.outcome in _NEVER_RAN or (
        type(part.content) is str and part.content in TOOL_STATUS_TEXTS
    )


def _proof(part: ToolReturnPart) -> str:
    """It needs no secret, since whoever writes a history can as well put a reply after a result."""
    said = repr((part.tool_call_id, messages.result_parts(part)[0]))
    return hashlib.sha256(said.encode()).hexdigest()[:32]


def _results_in(message: ModelMessage) -> list[ToolReturnPart]:
    """A retry in the deprecated form is first put in the one that the model will get."""
    if isinstance(message, ModelRequest) and any(map(_is_an_old_retry, message.parts)):
        message.parts = [_as_a_result(p) if _is_an_old_retry(p) else p for p in message.parts]
    return [part for part in message.parts if isinstance(part, ToolReturnPart)]


def _is_an_old_retry(part: Any) -> bool:
    return bool(part.part_kind == "retry-prompt" and part.tool_name)


def _as_a_result(retry: Any) -> Any:
    """The framework does that as it reads a stored history."""
    stored = ModelMessagesTypeAdapter.dump_python([ModelRequest([retry])])
    return ModelMessagesTypeAdapter.validate_python(stored)[0].parts[0]


class Transcript:
    """One run's."""

    def __init__(self, turn: Turn) -> None:
        self.deferred: dict[str, ToolCallPart] = {}  # Calls whose results come from elsewhere.
        self._turn = turn
        self._judged: dict[int, object] = {}  # By `id()`. It keeps each part, so no id is reused.
        self._settled: set[str] = set()  # The last reply's calls that need no more `tool.call`.
        self._extras: list[Any] = []  # The `content` of tools' returns, which mods have passed.
        self._proofs: set[str] = set()  # Of the unread results that passed in an earlier run.

    def begin(self, history: Sequence[ModelMessage]) -> None:
        """The framework drops the requests' metadata when it joins them."""
        for request in unanswered(history):
            self._proofs.update((request.metadata or {}).get(_PROOFS, ()))

    def expect(self, node: CallToolsNode[Any, Any]) -> None:
        """The run answers these calls, by its tools or with the results that it was given."""
        self._settled, results = set(), node.tool_call_results or {}
        for call in node.model_response.tool_calls:
            given = results.get(id := call.tool_call_id, ToolApproved())
            if isinstance(given, ToolApproved):
                self._settled.add(id)
            elif not (type(given) is str and given == "skip"):  # That is in the history already.
                self.deferred[id] = call

    async def submit(self, history: list[ModelMessage], prompt: Any) -> None:
        """`prompt` is the run's own. Any other that lies beside tool results begins no turn."""
        fresh = unanswered(history)
        await self._review_prompts(history[: len(history) - len(fresh)])
        await self._review_results(history)
        prompts = [p for request in fresh for p in request.parts if isinstance(p, UserPromptPart)]
        for request in fresh:
            results = any(isinstance(part, ToolReturnPart) for part in request.parts)
            for part in request.parts:
                if not isinstance(part, UserPromptPart) or id(part) in self._judged:
                    continue
                if results and part.content != prompt:
                    part.content = await self.extra(part.content)
                else:
                    await self._submit(part, last=part is prompts[-1])
                self._judged[id(part)] = part

    async def review(self, history: Sequence[ModelMessage]) -> None:
        await self._review_results(history)
        await self._review_prompts(history)

    async def end(self, history: Sequence[ModelMessage], guarded: bool) -> None:
        """A run that pauses leaves results that the next must know as passed, in any session.
        `guarded` is whether a mod hooks `tool.call`."""
        for request in unanswered(history) if self._turn.hears_results else ():
            results = [part for part in _results_in(request) if not _is_a_status(part)]
            for part in results:
                await self.result(part)
            if results and guarded:
                request.metadata = (request.metadata or {}) | {_PROOFS: list(map(_proof, results))}

    async def review_queue(self, ctx: RunContext[Any]) -> None:
        """What `enqueue` holds, in whatever voice, before it is delivered and streamed."""
        for pending in list(ctx.pending_messages or ()):
            calls = _calls(pending.messages)
            for message in pending.messages:
                for part in message.parts if isinstance(message, ModelRequest) else ():
                    if isinstance(part, ToolReturnPart):
                        await self.result(part, calls.get(part.tool_call_id))
                    elif isinstance(getattr(part, "content", None), str | list | tuple):
                        await self._review(part)

    def prompt(self, parts: list[Any]) -> UserPromptPart:
        """For a prompt that has been submitted."""
        part = UserPromptPart(messages.content_of(parts))
        self._judged[id(part)] = part
        return part

    async def result(
        self, part: ToolReturnPart, call: ToolCallPart | None = None, old: bool = False
    ) -> None:
        """Most have passed in `output`. This is for those that were made or changed elsewhere."""
        if id(part) in self._judged or not self._turn.hears_results:
            return
        supplied = None if old else self.deferred.pop(part.tool_call_id, None)
        call, said = supplied or call, messages.result_parts(part)
        shown = outputs.shown(ToolReturn(part.content, metadata=part.metadata))

        def rebuild(edited: Any) -> list[Any]:
            nonlocal said
            whole = shown.rebuild(edited)
            part.content, part.metadata = whole.return_value, whole.metadata
            return (said := messages.result_parts(part))

        parts, failed = await self._turn.review_result(
            part.tool_call_id,
            said,
            is_error=part.outcome != "success",
            call=(call.tool_name, call.args_as_dict()) if call else (part.tool_name, {}),
            old=old or self._needs_no_call(part),
            new=supplied is not None and not _is_a_status(part),
            output=Shown(part, shown.form, rebuild),
        )
        if parts != said:
            part.content = (
                messages.content_of(parts) if old else self._content(part.tool_call_id, parts)
            )
            if failed:  # It may be a refusal, which leaves nothing of the result.
                part.metadata = None
        if failed and part.outcome == "success":
            part.outcome = "failed"
        if supplied:
            self._settled.add(part.tool_call_id)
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
        appends = self._turn.hears_results
        try:
            output = outputs.answered(answer)
        except outputs.READ_BY_THE_MODEL as error:
            if not appends:
                raise
            failure = error
        else:
            return await self._appended(call, output) if appends else self._noted(output)
        said = [as_text(outputs.said(failure))]
        new = await self._turn.append_result(id, said, is_error=True)
        raise failure if new == said else outputs.reworded(failure, messages.content_of(new))

    def _needs_no_call(self, part: ToolReturnPart) -> bool:
        if part.tool_call_id in self._settled or _is_a_status(part):
            return True
        return bool(self._proofs) and _proof(part) in self._proofs

    async def _appended(self, call: ToolCallPart, output: Any) -> Any:
        whole = kept = output if isinstance(output, ToolReturn) else ToolReturn(output)
        try:
            said = messages.result_parts(ToolReturnPart(call.tool_name, whole.return_value))
        except PydanticSerializationError:  # Another capability may yet make it fit for a model.
            return output
        if (new := await self._turn.append_result(call.tool_call_id, said)) != said:
            kept = replace(kept, return_value=self._content(call.tool_call_id, new))
        if whole.content:
            said = messages.prompt_parts(UserPromptPart(whole.content))
            if (new := await self._turn.append_result(call.tool_call_id, said)) != said:
                kept = replace(kept, content=messages.content_of(new))
        return self._noted(output if kept is whole else kept)

    def _noted(self, output: Any) -> Any:
        if isinstance(output, ToolReturn) and output.content:
            self._extras.append(output.content)
        return output

    def _content(self, id: str, parts: list[Any]) -> Any:
        """For a result that mods changed. Beside a file, its texts will read as JSON."""
        content = messages.content_of(parts)
        self._turn.note_result(id, messages.result_parts(ToolReturnPart("", content)))
        return content

    async def _review_results(self, history: Sequence[ModelMessage]) -> None:
        if not (history and self._turn.hears_results):
            return
        read = len(history) - len(unanswered(history))
        calls, unread = _calls(history[:read][-1:]), set()
        for place, message in enumerate(history):
            for part in _results_in(message):
                if place < read:
                    await self.result(part, old=True)
                else:
                    await self.result(part, calls.get(part.tool_call_id))
                    unread.add(part.tool_call_id)
        self._settled |= unread  # A history processor may yet shorten them.

    async def _review_prompts(self, history: Sequence[ModelMessage]) -> None:
        for message in history if history and self._turn.hears_prompts else ():
            for part in message.parts:
                if isinstance(part, UserPromptPart):
                    await self._review(part)

    async def _submit(self, part: UserPromptPart, last: bool) -> None:
        said = messages.prompt_parts(part)
        try:
            new = await self._turn.submit(said, last=last)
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
