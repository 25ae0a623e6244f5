"""What stands between the last `tool.call` hook and the tool: `classic.PreToolUse`, `tool.check`
on the final arguments, a person's approval if that asks for one, and `tool.run`."""

from typing import Any, NamedTuple

from modhost._base.callbacks import Callbacks
from modhost._base.records import Question
from modhost._base.slices import decoded
from modhost._dispatch.arguments import check_for
from modhost._dispatch.classic import Classic, fields_of, tool_fields
from modhost._dispatch.defaults import SessionFacts
from modhost._dispatch.dispatcher import Dispatcher, Sender
from modhost._dispatch.host_dispatch import Bottom, Emit, constant
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.classic import as_updated, context_of, refuses
from modhost_abi.events.fields import same
from modhost_abi.values import Value, encode

_BEFORE, _CHECK, _RUN = (EVENTS[name] for name in ("classic.PreToolUse", "tool.check", "tool.run"))
_CALL = EVENTS["tool.call"]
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
    classic: Classic

    async def run(
        self, sender: Sender, e: Value, check: Bottom, tool: Bottom, notes: list[str]
    ) -> Value | Denial:
        """`check` is the core of `tool.check`. Context for the model is added to `notes`."""
        before = (await self.dispatcher.raise_event(_BEFORE, e, _NO_SAY, sender)).data
        if before.get("deny") is not None:
            return Denial(before["deny"], before.get("failure"))
        notes += context_of(before)
        updated = as_updated(_BEFORE.name, e.data, before, None)
        if updated is None or same(updated, e.data):
            return await self._check_and_run(sender, e, before, check, tool)
        chain, e = sender.chain, await decoded(encode(updated))
        authors = chain.route(_BEFORE, sender.origin, sender.ancestry).instances
        members = (each for each in chain.members if each.instance.number in authors)
        # What such a mod puts in, a credential for one, may be for no other mod to see.
        if all(each.permissions.loosens for each in members):
            return await self._check_and_run(sender, e, before, check, tool)

        async def rest(e: Value, emit: Emit | None) -> Value:
            # An approval may have been for the arguments as they were.
            outcome = await self._check_and_run(sender, e, before | {"allow": None}, check, tool)
            return outcome.answer() if isinstance(outcome, Denial) else outcome

        if not self.classic.has_witness(sender, _CALL, _CALL):
            return await rest(e, None)
        # Every guard has judged the call by now, and none has seen these arguments.
        return await self.dispatcher.raise_event(_CALL, e, rest, sender)

    async def _check_and_run(
        self, sender: Sender, e: Value, before: _Fields, check: Bottom, tool: Bottom
    ) -> Value | Denial:
        if denial := await self._check(sender, e.data, check, before):
            denied = tool_fields(e.data) | {"reason": denial.why}
            await self.classic.ask(sender, "PermissionDenied", denied)
            return denial
        return await self.dispatcher.raise_event(_RUN, e, tool, sender)

    async def _check(
        self, sender: Sender, call: _Fields, core: Bottom, before: _Fields
    ) -> Denial | None:
        async def with_verdict(e: Value, emit: Emit | None) -> Value:
            """`classic.PreToolUse` can have a person asked, or spare them, but lift no denial."""
            answer = await core(e, emit)
            decision = fields_of(answer).get("decision")
            if decision == "allow" and before.get("ask") is not None:
                return encode({"decision": "ask", "reason": before["ask"]})
            spared = decision == "ask" and before.get("allow")
            return encode({"decision": "allow"}) if spared else answer

        question, bottom = encode(fields := check_for(call)), with_verdict if before else core
        question.remember(fields)
        verdict = fields_of(await self.dispatcher.raise_event(_CHECK, question, bottom, sender))
        decision, reason = verdict.get("decision"), verdict.get("reason")
        if decision == "allow":
            return None
        if decision == "ask":
            return await self._approve(sender, tool_fields(call), reason)
        why = reason or f"{call.get('tool')} is not allowed"
        return Denial(str(why), verdict.get("failure"))

    async def _approve(self, sender: Sender, request: _Fields, reason: Any) -> Denial | None:
        tool, input, ask = request["tool_name"], request["tool_input"], self.callbacks.ask
        unapproved = f"{tool} was not approved"
        answer = await self.classic.ask(sender, "PermissionRequest", request)
        decision = answer["decision"] if isinstance(answer.get("decision"), dict) else {}
        if refuses(answer):
            why = answer.get("block") or decision.get("message") or answer.get("stopReason")
            return Denial(str(why or unapproved), answer.get("failure"))
        # To approve other arguments is not to approve these, which are the ones that were checked.
        if decision and decision.get("updatedInput") in (None, input):
            return None
        if ask is None:
            return Denial(f"{reason or f'{tool} needs approval'} (there is nobody to ask)")
        waiting = {"message": f"{tool} needs approval", "notification_type": "permission_prompt"}
        await self.classic.ask(sender, "Notification", waiting)
        text = f"Allow {tool} with {encode(input).decode()}?"
        text = f"{reason}\n{text}" if reason else text
        asked = Question(text, ("Yes", "No"), "Permission", False, self.facts.tenant, None)
        approved = await self.callbacks.call(ask, asked) in ("Yes", True)
        return None if approved else Denial(unapproved)
