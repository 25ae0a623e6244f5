"""What stands between the last `tool.call` hook and the tool: `classic.PreToolUse`, `tool.check`
on the final arguments, a person's approval if that asks for one, and `tool.run`."""

from typing import Any, NamedTuple

from modhost._base.callbacks import Callbacks
from modhost._base.records import Question, Trace
from modhost._base.slices import decoded
from modhost._dispatch.arguments import IDENTITY, check_for
from modhost._dispatch.defaults import SessionFacts, classic_envelope
from modhost._dispatch.dispatcher import Dispatcher, Sender
from modhost._dispatch.host_dispatch import Bottom, Emit, Findings, constant
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.values import Value, encode

_BEFORE, _CHECK, _RUN = (EVENTS[name] for name in ("classic.PreToolUse", "tool.check", "tool.run"))
_REQUEST = EVENTS["classic.PermissionRequest"]
_NO_SAY = constant({})

_Fields = dict[str, Any]


class Denial(NamedTuple):
    why: str
    failure: Any = None  # The stamp of a guard that failed.

    def answer(self) -> Value:
        return encode({"deny": self.why} | ({"failure": self.failure} if self.failure else {}))


class ToolPipeline(NamedTuple):
    dispatcher: Dispatcher
    callbacks: Callbacks
    facts: SessionFacts

    async def run(self, sender: Sender, e: Value, check: Bottom, tool: Bottom) -> Value | Denial:
        """`check` is the core of `tool.check`."""
        before = (await self.dispatcher.raise_event(_BEFORE, e, _NO_SAY, sender)).data
        if before.get("deny") is not None:
            return Denial(before["deny"], before.get("failure"))
        if before.get("updatedInput") is not None:
            identity = {name: e.data[name] for name in IDENTITY if name in e.data}
            e = await decoded(encode(before["updatedInput"] | identity))
        if denial := await self._check(sender, check_for(e.data), check, before.get("ask")):
            return denial
        return await self.dispatcher.raise_event(_RUN, e, tool, sender)

    async def _check(
        self, sender: Sender, question: _Fields, core: Bottom, asked: str | None
    ) -> Denial | None:
        async def at_least_ask(e: Value, emit: Emit | None) -> Value:
            answer = await core(e, emit)
            allows = _fields(answer).get("decision") == "allow"
            return encode({"decision": "ask", "reason": asked}) if allows else answer

        bottom = core if asked is None else at_least_ask
        e = encode(question)
        e.remember(question)
        answer = await self.dispatcher.raise_event(_CHECK, e, bottom, sender)
        verdict = _fields(answer)
        decision, reason = verdict.get("decision"), verdict.get("reason")
        if decision == "allow":
            return None
        if decision == "ask":
            return await self._approve(sender, question, reason)
        why = reason or f"{question.get('tool')} is not allowed"
        return Denial(str(why), verdict.get("failure"))

    async def _approve(self, sender: Sender, question: _Fields, reason: Any) -> Denial | None:
        tool, ask = question.get("tool"), self.callbacks.ask
        unapproved = f"{tool} was not approved"
        answer, may_allow = await self._request(sender, question)
        if answer.get("block") is not None:
            return Denial(answer["block"], answer.get("failure"))
        if isinstance(decision := answer.get("decision"), dict):
            if decision.get("behavior") != "allow":
                return Denial(str(decision.get("message") or unapproved))
            if may_allow:
                return None
        if ask is None:
            return Denial(f"{reason or f'{tool} needs approval'} (there is nobody to ask)")
        text = f"Allow {tool} with {encode(question['input']).decode()}?"
        text = f"{reason}\n{text}" if reason else text
        asked = Question(text, ("Yes", "No"), "Permission", False, self.facts.tenant, None)
        approved = await self.callbacks.call(ask, asked) in ("Yes", True)
        return None if approved else Denial(unapproved)

    async def _request(self, sender: Sender, question: _Fields) -> tuple[_Fields, bool]:
        """The answer to `classic.PermissionRequest`, and whether all who had a hand in it may
        loosen a decision. To approve in a person's place is to loosen one."""
        request = {"tool_name": question.get("tool"), "tool_input": question["input"]}
        e, trace = encode(classic_envelope(self.facts, _REQUEST.name, request)), Trace()
        traced = sender._replace(findings=Findings(trace))
        answer = await self.dispatcher.raise_event(_REQUEST, e, _NO_SAY, traced)
        loosening = {each.name for each in sender.chain.members if each.permissions.loosens}
        authors = {link.mod for link in trace.links if link.action not in ("passed", "missed")}
        return answer.data, authors <= loosening


def _fields(answer: Value) -> _Fields:
    """An embedder's core may answer with anything."""
    return answer.data if isinstance(answer.data, dict) else {}
