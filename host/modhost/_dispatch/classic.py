"""Raises `classic.*` events from the host's own, and gives their answers their effect.

They hear no prompt and no result before the mods' other hooks have dropped or redacted it, and what
they add passes those hooks too.
"""

from collections.abc import Set
from sys import getsizeof
from typing import Any

from modhost._base.callbacks import Callbacks
from modhost._base.records import Notice
from modhost._base.shares import Allowance
from modhost._base.slices import decoded
from modhost._dispatch.arguments import arguments_of
from modhost._dispatch.defaults import SessionFacts, classic_envelope, completed
from modhost._dispatch.dispatcher import Dispatcher, Sender
from modhost._dispatch.host_dispatch import Bottom, Emit, constant
from modhost._dispatch.member import Member
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.classic import RAISED_BY, context_of, new_output, refuses
from modhost_abi.events.event import Event
from modhost_abi.values import Value, encode

_NO_SAY = constant({})
_SUBMIT, _START = EVENTS["prompt.submit"], EVENTS["classic.SessionStart"]
_CALL, _RUN = EVENTS["tool.call"], EVENTS["tool.run"]
_RAISES: dict[str, list[Event]] = {"prompt.submit": [_START]}  # Its context waits for a prompt.
for _name, _cause in RAISED_BY.items():
    _RAISES.setdefault(_cause, []).append(EVENTS[_name])
_NOBODY: Set[int] = frozenset()
_MOST_FOLLOW_UPS = 8  # In a row, so that no mod keeps an agent working for ever.

_Fields = dict[str, Any]


def tool_fields(call: _Fields) -> _Fields:
    """A `tool.call` event, as the classic events after `PreToolUse` spell it."""
    fields = {"tool_name": call.get("tool"), "tool_input": arguments_of(call)}
    return fields | {"tool_use_id": call.get("tool_use_id")} | _agent(call)


class Classic:
    """One session's."""

    __slots__ = (
        "_callbacks",
        "_dispatcher",
        "_facts",
        "_follow_ups",
        "_held",
        "_opening",
        "_wanted",
    )

    def __init__(
        self, dispatcher: Dispatcher, callbacks: Callbacks, facts: SessionFacts, held: Allowance
    ) -> None:
        self._held = held
        self._callbacks = callbacks
        self._dispatcher = dispatcher
        self._facts = facts
        self._follow_ups = 0
        self._wanted = ""  # The words of the latest follow-up.
        self._opening: dict[str, list[str]] = {}  # By mod, the context for the next prompt.

    def hearers(self, name: str, sender: Sender) -> Set[int]:
        """The environments that hook a classic event which the event `name` raises."""
        chain, events = sender.chain, _RAISES.get(name)
        if events is None or not chain.may_hook_classic:
            return _NOBODY
        routes = (chain.route(event, sender.origin, sender.ancestry) for event in events)
        return {number for route in routes for number in route.instances}

    async def ask(self, sender: Sender, name: str, fields: _Fields) -> _Fields:
        event = EVENTS[f"classic.{name}"]
        if not sender.chain.route(event, sender.origin, sender.ancestry).stops:
            return {}
        e = encode(classic_envelope(self._facts, event.name, fields))
        answer: _Fields = (await self._dispatcher.raise_event(event, e, _NO_SAY, sender)).data
        return answer

    async def start(self, member: Member, *, is_new: bool) -> None:
        """For one mod, after its `session.start`. A fresh instance resumes, and adds no context."""
        source = {"source": "startup" if is_new else "resume"}
        e = encode(classic_envelope(self._facts, _START.name, source))
        answer = await self._dispatcher.raise_among([member], _START, e, _NO_SAY)
        if is_new and (notes := context_of(answer.data)):
            self.forget(member.name)
            self._held.take(sum(map(getsizeof, notes)))
            self._opening[member.name] = notes

    def forget(self, mod: str) -> list[str]:
        """Drop its context for the next prompt, and return that."""
        notes = self._opening.pop(mod, [])
        self._held.take(-sum(map(getsizeof, notes)))
        return notes

    # The bottoms

    async def submit(self, core: Bottom, sender: Sender, e: Value, emit: Emit | None) -> Value:
        answer = await self.ask(sender, "UserPromptSubmit", {"prompt": e.data.get("text", "")})
        if refuses(answer):
            return _refusal("drop", _why(answer), answer)
        notes = context_of(answer)
        if sender.origin is None:
            opening = {mod: self.forget(mod) for mod in list(self._opening)}
            loaded = (each for mod, each in opening.items() if sender.chain.named(mod))
            notes[:0] = [note for each in loaded for note in each]
        if notes and (notes := await self._screened(sender, notes, _SUBMIT)):
            e = encode(e.data | {"context": [*(e.data.get("context") or ()), *notes]})
        return await core(e, emit)

    async def compact(self, core: Bottom, sender: Sender, e: Value, emit: Emit | None) -> Value:
        trigger = {"trigger": "auto" if e.data.get("trigger") == "auto" else "manual"}
        instructions = {"custom_instructions": e.data.get("instructions")}
        if refuses(answer := await self.ask(sender, "PreCompact", trigger | instructions)):
            return _refusal("skip", _why(answer), answer)
        result = await core(e, emit)
        if "messages" in fields_of(result):
            await self.ask(sender, "PostCompact", trigger | {"compact_summary": ""})
        return result

    async def run_tool(self, tool: Bottom, sender: Sender, e: Value) -> Value:
        try:
            result = await tool(e, None)
        except Exception:  # Its text is for no mod.
            fields = tool_fields(e.data) | {"error": "the tool failed"}
            await self.ask(sender, "PostToolUseFailure", fields)
            raise
        if sender.findings is not None and "result" in fields_of(result):
            sender.findings.tool_ran = e
        return result

    # After the chain

    async def after_tool(self, sender: Sender, e: Value, result: Value) -> Value:
        """`e` is the call as it was raised, and `result` is what left the outermost hook."""
        ran = None if sender.findings is None else sender.findings.tool_ran
        if ran is None or not self.hearers(_CALL.name, sender):
            return result
        fields, outcome = tool_fields(ran.data), fields_of(await decoded(result))
        if outcome.get("isError") or "result" not in outcome:
            error = outcome.get("result", outcome.get("deny"))
            fields["error"] = error if isinstance(error, str) else encode(error).decode()
            answer = await self.ask(sender, "PostToolUseFailure", fields)
        else:
            fields["tool_response"] = outcome["result"]
            answer = await self.ask(sender, "PostToolUse", fields)
        if "result" not in outcome:
            return result
        if refuses(answer):
            why = f"{fields['tool_name']} ran, and a mod withheld its result: {_why(answer)}"
            return _refusal("deny", why, answer)
        if (output := new_output(answer)) is not None:
            kept = {name: part for name, part in outcome.items() if name not in ("text", "ref")}
            result = await self._replayed(sender, e, encode(kept | {"result": output}))
        if notes := context_of(answer):
            notes = await self._screened(sender, notes, _CALL)
        return with_context(result, notes)

    async def complete_turn(self, sender: Sender, e: _Fields, result: Value) -> Value:
        """A `Stop` hook that blocks wants the agent to go on, which is the embedder's to do."""
        fields = {"last_assistant_message": e.get("answer", "")} | _agent(e)
        if e.get("reason") == "error":
            await self.ask(sender, "StopFailure", fields | {"error": "unknown"})
        if e.get("isAborted") or e.get("reason") in ("error", "aborted"):
            return result
        fields["stop_hook_active"] = self._follow_ups > 0
        answer = await self.ask(
            sender, name := "SubagentStop" if "agentId" in e else "Stop", fields
        )
        goes_on = answer.get("block") and not answer.get("preventContinuation")
        if not goes_on or "failure" in answer or self._follow_ups >= _MOST_FOLLOW_UPS:
            self._follow_ups = 0
            return result
        self._follow_ups, self._wanted = self._follow_ups + 1, answer["block"]
        hooked = sender.chain.route(EVENTS[f"classic.{name}"], None, sender.ancestry).instances
        mods = ", ".join(instance.name for instance in hooked.values())
        self._callbacks.notify(Notice("followUp", mods, answer["block"]))
        return encode(fields_of(result) | {"followUp": answer["block"]})

    def note_prompt(self, text: str) -> None:
        """A follow-up that the embedder has not made must not disarm the next `Stop` hook."""
        if self._wanted not in text:
            self._follow_ups = 0

    def has_witness(self, sender: Sender, cause: Event, *hooked: Event) -> bool:
        """Whether a mod hooks one of these events, and so has to see what a classic hook made of
        `cause`. A mod that is alone on both need not be shown its own work."""
        routes = (sender.chain.route(event, sender.origin, sender.ancestry) for event in hooked)
        guards = {number for route in routes for number in route.instances}
        return bool(guards) and len({*guards, *self.hearers(cause.name, sender)}) > 1

    async def _replayed(self, sender: Sender, e: Value, result: Value) -> Value:
        """The hooks have run by now, so they get the call again, with this result and no tool."""
        if not self.has_witness(sender, _CALL, _CALL, _RUN):
            return result
        raise_event, answer = self._dispatcher.raise_event, dict(result.data)
        notes = answer.pop("context", None) or []  # The hooks would add theirs a second time.

        async def run(e: Value, emit: Emit | None) -> Value:
            return await raise_event(_RUN, e, constant(answer), sender)

        again = await raise_event(_CALL, e, run, sender)
        known = set(fields_of(again).get("context") or ())
        return with_context(again, [note for note in notes if note not in known])

    async def _screened(self, sender: Sender, notes: list[str], cause: Event) -> list[str]:
        """Context for the model passes the other mods' `prompt.submit` hooks as a prompt of its
        own, which no model is asked."""
        if not self.has_witness(sender, cause, _SUBMIT):
            return notes
        passed: list[str] = []

        async def keep(e: Value, emit: Emit | None) -> Value:
            passed.append(e.data["text"])
            return encode({"text": passed[-1]})

        fields = {"text": "\n\n".join(notes), "origin": {"kind": "plugin"}, "isMeta": True}
        e = encode(completed(self._facts, _SUBMIT.name, fields))
        answer = await self._dispatcher.raise_event(_SUBMIT, e, keep, sender)
        return [] if "drop" in answer.data else list(filter(None, passed[-1:]))


def with_context(result: Value, notes: list[str]) -> Value:
    if not notes or "result" not in fields_of(result):
        return result
    return encode(result.data | {"context": [*(result.data.get("context") or ()), *notes]})


def fields_of(answer: Value) -> _Fields:
    """An embedder's core may answer with anything."""
    return answer.data if isinstance(answer.data, dict) else {}


def _agent(e: _Fields) -> _Fields:
    return {"agent_id": e["agentId"]} if "agentId" in e else {}


def _why(answer: _Fields) -> str:
    return str(answer.get("block") or answer.get("stopReason") or "a mod stopped it")


def _refusal(field: str, why: str, answer: _Fields) -> Value:
    return encode({field: why} | ({"failure": answer["failure"]} if "failure" in answer else {}))
