"""One turn of an agent, from a prompt to its answer, raised as events."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any, Self

import anyio

from modhost._base.errors import ModhostError
from modhost._tools.failures import reworded
from modhost._tools.views import Shown, View
from modhost._turns import rows
from modhost._turns.answers import Answers
from modhost._turns.appending import appended
from modhost._turns.call_log import Call
from modhost._turns.conversation import TOKENS, Conversation, History, rows_in
from modhost._turns.history import last_calls, review_rows
from modhost._turns.reply import Reply
from modhost._turns.results import Result
from modhost._turns.step import Ask, Into, Mods, Step
from modhost._turns.system import composed

_ENDING_SECONDS = 5
_DROPPED = "[This message was withheld.]"


class PromptDropped(ModhostError):
    """A mod refused a prompt, and no model has seen it. `reason` is the mod's own text."""

    def __init__(self, reason: str, failure: Mapping[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.failure = failure  # As in any refusal, if it comes of a guard's failure.


class Turn:
    """Made by `Session.turn`. Leaving `async with` completes it.

    Go on with what each method returns, since that is what the mods allowed. A method whose event
    no mod hooks raises nothing, and returns what it was given.
    """

    def __init__(
        self,
        mods: Mods,
        conversation: Conversation,
        answers: Answers,
        id: str,
        on_end: Callable[[], object],
        subagent: bool,
    ) -> None:
        self.id = id
        self.answer = ""  # The latest step's text.
        self.follow_up: str | None = None  # Once complete: what a `classic.Stop` hook asks for.
        self._mods = mods
        self._judged = conversation.judged
        self._answers = answers
        self._conversation = conversation.of_subagent() if subagent else conversation
        self._subagent = subagent
        self._turn_id = id  # What mods know it by. Each follow-up has its own.
        self._on_end = on_end
        self._began = time.monotonic()
        self._added = 0  # The values that mods have added to its calls, follow-ups included.
        self._started = False
        self._running = False
        self._steps = 0
        self._usage: Counter[str] = Counter()
        self._composed: tuple[object, str] | None = None
        self._model = ""
        self._history: History = []
        self._reviewed: dict[int, rows.Row] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            await self.complete()
        else:
            await self.fail(error)

    def update(
        self,
        *,
        model: str | None = None,
        history: History | None = None,
        context_window: int | None = None,
    ) -> None:
        """Say what `$.session.model`, `.messages`, `.turns` and `.usage` are to answer from."""
        conversation = self._conversation
        if model is not None:
            self._model = conversation.model_name = model
        if history is not None:
            self._history = conversation.history = history
        if context_window is not None:
            conversation.context_window = context_window

    async def submit(
        self, prompt: str | Sequence[Any], *, origin: str = "composer", last: bool = True
    ) -> list[Any]:
        """Raise `prompt.submit` and `turn.start`, and append the row. Raises `PromptDropped`.

        `prompt` is a text, or a list of texts and of other objects, such as images. So is what
        comes back, which ends with the mods' context. `origin` is a person's by default.
        One that is not the `last` before a reply is withheld if it is dropped, since a history may
        hold it for good.
        """
        parts = given = rows.given_parts(prompt)
        heard = self.hears_prompts
        await self._review_history()
        text, context = _text_of(parts), list[str]()
        try:
            if self._mods.hears("prompt.submit"):
                text, parts, context = await self._submitted(parts, origin)
        except PromptDropped as dropped:
            if last or dropped.failure is not None:
                raise
            parts = [_DROPPED]
        else:
            self._conversation.count_prompt(_text_of(given))
            await self._start(text)
            parts = await self._append_prompt([*parts, *context], origin)
        if heard:
            self._judged.add(given, parts)
        as_given = parts == given and isinstance(prompt, list)  # Its blocks may have more fields.
        self._keep("user", rows.blocks_of(prompt if as_given else parts))
        return parts

    @property
    def hears_prompts(self) -> bool:
        """If false, `review` would change nothing."""
        return self._mods.hears("prompt.submit") or self._mods.hears("session.append")

    async def review(self, prompt: str | Sequence[Any]) -> list[Any]:
        """What a model may get of an earlier prompt, which a client may have sent again as typed.

        One that this session's mods have judged comes back as they left it. Any other passes them
        now, and starts no turn. `submit` and `step` do this for a `history` that is a list.
        """
        parts = given = rows.given_parts(prompt)
        if not self.hears_prompts:
            return parts
        if (known := self._judged.outcome(given)) is not None:
            return known
        try:
            if self._mods.hears("prompt.submit"):
                # Context is for the turn that a prompt begins, and a stored prompt has its own.
                _, parts, _ = await self._submitted(parts, "composer")
        except PromptDropped as dropped:
            if dropped.failure is not None:  # That is no verdict, so the prompt is not replaced.
                raise
            parts = [_DROPPED]
        else:
            parts = await self._append_prompt(parts, "composer")
        self._judged.add(given, parts)
        return parts

    async def system(self, prompt: str | Mapping[str, str], tools: Sequence[str] = ()) -> str:
        """Raise `prompt.compose`, `prompt.section` and `prompt.context` for the system prompt, or
        for its sections by name. They are raised again only if the arguments change."""
        sections = {"system": prompt} if isinstance(prompt, str) else dict(prompt)
        key = (sections, list(tools), self._model)
        if self._composed is None or self._composed[0] != key:
            self._composed = key, await composed(self._mods, sections, tools, self._model)
        return self._composed[1]

    @property
    def hears_steps(self) -> bool:
        """If false, an adapter may call its model in its own way, and then call `note_step`."""
        return self._mods.hears("turn.step") or self._mods.hears("session.append")

    async def step(
        self, ask: Ask, into: Into | None = None, *, message_count: int | None = None
    ) -> Reply:
        """Raise `turn.step` around one request to the model, and append the reply's row.

        `ask(e, emit)` makes the request and awaits `emit(chunk)` for each chunk. `into` gets the
        chunks that may be shown.
        """
        await self._start("")
        await self._review_history()
        self._answers.begin_step()
        if message_count is None:
            message_count = len(rows_in(self._history))
        e = {"model": self._model, "turnId": self._turn_id, "index": self._steps}
        e["messageCount"] = message_count
        self._steps += 1
        step = Step(ask, into, self._count, self._added)
        reply = await (
            step.through(self._mods, e) if self._mods.hears("turn.step") else step.direct(e)
        )
        self._added = step.added
        await self._record(reply)
        self.answer = reply.text
        calls = {call.id: (call.name, call.input or {}) for call in reply.calls}
        self._answers.end_step(calls, reply.calls, step.added_calls)
        return reply

    async def note_step(
        self, answer: str, usage: Mapping[str, Any] | None, calls: Mapping[str, Call] | None = None
    ) -> None:
        """Count a step that was made without `step`. `calls` are the reply's, by id. Give them if a
        result may come back without its call."""
        await self._start("")
        self._answers.begin_step()
        self._answers.end_step(calls or {})
        self._steps += 1
        self.answer = answer
        self._count(usage)

    async def append_result(
        self, id: str, content: str | Sequence[Any] | Mapping[str, Any], *, is_error: bool = False
    ) -> list[Any]:
        """Append the row that answers a tool call. `content` is like a prompt, or is the answer of
        `Session.call_tool`. If that has not made the call, the result passes `tool.call` first."""
        refused = isinstance(content, Mapping) and "deny" in content
        if isinstance(content, Mapping):
            is_error = is_error or refused or bool(content.get("isError"))
            content = await self._answers.parts_of_answer(content)
        given = Result(rows.given_parts(content), is_error)
        final = await self._answers.append(id, given, refused, partial(self._in_history, id))
        self._keep("user", [final.block(id)])
        return final.parts

    @property
    def hears_results(self) -> bool:
        """If false, `review_result` would change nothing."""
        return self._answers.heard

    def note_result(self, id: str, content: str | Sequence[Any]) -> None:
        """Say that a result has passed the mods, in the form that a history will have it in.
        `append_result` says so of its own."""
        self._answers.note(id, Result(rows.given_parts(content), False))

    async def review_result(
        self,
        id: str,
        content: str | Sequence[Any],
        *,
        is_error: bool = False,
        call: Call | None = None,
        old: bool = False,
        new: bool = False,
        output: Shown | None = None,
    ) -> Result:
        """What a model may get of a result in a history, which the embedder may have written.

        Returns its parts, and whether it is an error. One that this session's mods have judged
        comes back as they left it. Any other passes `tool.call` as the output of `call`, a tool's
        name and arguments, where a refusal takes its place, and then `session.append`. One that is
        `old`, with a reply after it, passes `history.result` in place of the first, and so does one
        that was changed after its call passed in this step. `submit` and `step` do this for a
        `history` that is a list.
        One that is `new` has only just been made, and passes both even if its like has before.
        Without `call`, it is of the call that a step in this session asked for, or is withheld.

        There mods see its text, or its blocks. To show them something else, give `output`:
        they see its `form`, and if they change that, its `rebuild` gives the parts.
        """
        given = Result(rows.given_parts(content), is_error)
        return await self._answers.review(id, given, call, old, new, output)

    async def append_error(self, id: str, error: Exception) -> Exception:
        """`append_result`, for an exception whose text a model or a client may come to read.
        Returns one of the same class that says what the mods left."""
        said = [str(error)]
        parts = await self.append_result(id, said, is_error=True)
        return error if parts == said else reworded(error, _text_of(parts))

    @property
    def hears_stop(self) -> bool:
        """If false, `go_on` would only complete the turn."""
        return self._mods.hears("classic.SubagentStop" if self._subagent else "classic.Stop")

    async def go_on(self) -> list[Any] | None:
        """Complete the turn, and return None. If a `classic.Stop` hook asks for more, begin again
        with its words as the prompt, and return that as `submit` does."""
        await self._complete(self.answer, "answer")
        if self.follow_up is not None:
            asked, self.follow_up = self.follow_up, None
            self._turn_id, self._began = f"{self._turn_id}+", time.monotonic()
            self._started, self._steps, self._usage = False, 0, Counter()
            with suppress(PromptDropped):  # The person's own prompt has had its answer.
                return await self.submit(asked, origin="plugin")
        self._end()
        return None

    async def complete(self, answer: str | None = None, *, reason: str = "answer") -> str:
        """Raise `turn.complete`, once. Returns the text for the person: the answer, unless a mod
        gave another to show under it."""
        self._end()
        return await self._complete(self.answer if answer is None else answer, reason)

    async def fail(self, error: BaseException) -> None:
        """Complete a turn that `error` ends. Mods have a moment to hear of a cancelled one."""
        with anyio.move_on_after(_ENDING_SECONDS, shield=True):
            try:
                await self.complete(reason="error" if isinstance(error, Exception) else "aborted")
            except ModhostError as late:
                error.add_note(f"turn.complete could not be raised: {late}")

    def _end(self) -> None:
        self._answers.end_turn()
        self._on_end()

    async def _complete(self, answer: str, reason: str) -> str:
        running, self._running = self._running, False
        if not (running and self._mods.hears("turn.complete")):
            return answer
        e = {
            "answer": View(answer).shown,
            "durationMs": round((time.monotonic() - self._began) * 1000),
            "isAborted": reason == "aborted",
            "turnId": self._turn_id,
            "reason": reason,
        }
        if self._subagent:
            e["agentId"] = self.id
        if self._usage:
            e["usage"] = {name: self._usage[name] for name in TOKENS} | {"model": self._model}
        result = await self._mods.dispatch("turn.complete", e)
        self.follow_up = result.get("followUp")
        return str(result["text"])

    async def _review_history(self) -> None:
        history = self._history
        if history and not callable(history) and (self.hears_prompts or self.hears_results):
            await review_rows(self, history, self._reviewed)

    def _in_history(self, id: str) -> Call | None:
        return None if callable(self._history) else last_calls(self._history).get(id)

    async def _append_prompt(self, parts: list[Any], origin: str) -> list[Any]:
        blocks = rows.blocks_of(parts)
        edited = await appended(self._mods, "prompt", "user", blocks, origin)
        return parts if edited is None else rows.parts_of(edited, blocks)

    async def _submitted(self, parts: list[Any], origin: str) -> tuple[str, list[Any], list[str]]:
        """The prompt's text, its parts and the mods' context. What counts is the prompt that
        reaches the bottom, since every guard has seen that."""
        text = View(_text_of(parts)).shown
        arrived: list[dict[str, Any]] = []

        def core(e: dict[str, Any]) -> dict[str, Any]:
            arrived.append(e)
            return {name: e[name] for name in ("text", "context", "origin") if name in e}

        others = rows.files_of(parts)
        e: dict[str, Any] = {"text": text, "origin": {"kind": origin}}
        if others:
            e["attachments"] = rows.shown_blocks(others)
        answer = await self._mods.dispatch("prompt.submit", e, core)
        if "drop" in answer:
            raise PromptDropped(answer["drop"], answer.get("failure"))
        if not arrived or (final := arrived[-1])["text"] != answer["text"]:
            raise PromptDropped("A mod answered with a prompt that it did not pass to next")
        kept = parts if final["text"] == text else [final["text"], *others]
        return final["text"], kept, list(final.get("context") or ())

    async def _start(self, text: str) -> None:
        self._running = True
        if not self._started:
            self._started = True
            if self._mods.hears("turn.start"):
                e = {"text": View(text).shown, "turnId": self._turn_id}
                await self._mods.dispatch("turn.start", e, lambda e: {"turnId": self._turn_id})

    async def _record(self, reply: Reply) -> None:
        if callable(self._history) and not self._mods.hears("session.append"):
            return
        blocks = _content(reply)
        if (edited := await appended(self._mods, "response", "assistant", blocks)) is not None:
            reply.reword([part for part in rows.parts_of(edited, blocks) if isinstance(part, str)])
            blocks = _content(reply)
        self._keep("assistant", blocks)

    def _keep(self, role: str, blocks: list[Any]) -> None:
        if not callable(self._history):
            self._history.append({"role": role, "content": blocks})

    def _count(self, usage: Mapping[str, Any] | None) -> None:
        if usage:
            counts = {name: usage.get(name) or 0 for name in TOKENS}
            self._usage.update(counts)
            self._conversation.tokens = sum(counts.values())


def _text_of(parts: Sequence[Any]) -> str:
    return "\n".join(part for part in parts if isinstance(part, str))


def _content(reply: Reply) -> list[Any]:
    return [
        {"type": "text", "text": block.text}
        if block.kind == "text"
        else {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input or {}}
        for block in reply.blocks
        if block.kind == "tool" or (block.kind == "text" and block.text)
    ]
