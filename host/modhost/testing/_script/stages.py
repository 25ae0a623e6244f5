"""The stages of a tool call, which lie between the mods' `tool.call` hooks and the test's stub."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import anyio

from modhost._dispatch.arguments import IDENTITY, check_for
from modhost._dispatch.flight import Emit, Rejected
from modhost._dispatch.raising import ROOT, Cause, raise_event
from modhost._dispatch.roster import Plan, Roster
from modhost._dispatch.segment import Barred, Member
from modhost._dispatch.sieve import Sieve
from modhost._mods.copy import Copy
from modhost._mods.household import Household
from modhost.testing._script.bottoms import classic_envelope
from modhost.testing._script.records import TEST_MOD
from modhost_abi.chain.dispatch import Above, Dispatch, Stop
from modhost_abi.chain.link import Link, NextCall
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event
from modhost_abi.values import Value, encode
from modhost_abi.wire.records import Bypass, ChainHook, Rejection

_STAGES = ("classic.PreToolUse", "tool.check", "tool.run")
_EVERY_CALL = Sieve([ChainHook(0, None, False, False)])

_Fields = dict[str, Any]


class StagedRoster(Roster):
    """The stages are a stop in the chain of `tool.call`, but only if somebody hooks one of them."""

    def __init__(self, household: Household, copies: Sequence[Copy]) -> None:
        super().__init__(copies, household.supervisor.ids)
        self.household = household

    def _is_staged(self, event: Event) -> bool:
        plans = (self.plan(EVENTS[name], None, ROOT) for name in _STAGES)
        return event.name == "tool.call" and any(plan.stops for plan in plans)

    def _build(self, event: Event, *circumstances: Any) -> Plan:
        plan = super()._build(event, *circumstances)
        return plan._replace(sieve=_EVERY_CALL) if self._is_staged(event) else plan

    def _stops(
        self, parts: list[Member | Barred], event: Event, origin: dict[str, str]
    ) -> Iterator[Stop]:
        if self._is_staged(event):
            stubs = [each for each in parts[-1:] if _is_the_stubs(each)]
            yield from super()._stops(parts[: len(parts) - len(stubs)], event, origin)
            yield _Stages(self, next((each for each in self.copies if each.origin is origin), None))
            parts = stubs
        yield from super()._stops(parts, event, origin)


def _is_the_stubs(part: Member | Barred) -> bool:
    return isinstance(part, Member) and part.copy.name == TEST_MOD


class _Stages(NamedTuple):
    roster: StagedRoster
    origin: Copy | None

    def enter(
        self, dispatch: Dispatch, position: int, e: Value, caller: Above, bypass: Bypass | None
    ) -> bool:
        link = _StagesLink(self, dispatch, position, e, caller, bypass)
        self.roster.household.tasks.spawn(link.work)
        return True


class _StagesLink(Link):
    def __init__(self, stop: _Stages, *place: Any) -> None:
        super().__init__(*place)
        self.household = stop.roster.household
        self.cause = Cause(stop.roster, stop.origin, self.dispatch.ancestry)
        self.scope = anyio.CancelScope()
        self.answers: dict[NextCall, anyio.Event] = {}

    async def work(self) -> None:
        with self.scope:
            try:
                self.finish(await self._result(self.e.data))
            except Rejected as rejected:
                self.finish(rejected.rejection)

    def hear(self, call: NextCall) -> None:
        self.answers.pop(call).set()

    def abort(self) -> None:
        self.scope.cancel()
        super().abort()

    async def _result(self, call: _Fields) -> Value:
        before = await self._ask("classic.PreToolUse", call, {})
        if before.get("updatedInput") is not None:
            call = before["updatedInput"] | {name: call[name] for name in IDENTITY if name in call}
        why = before.get("deny")
        if why is None:
            why = await self._why_denied(check_for(call), before.get("ask"))
        if why is None:
            run = EVENTS["tool.run"]
            return await raise_event(self.household, run, encode(call), self._below, self.cause)
        error = {"result": why, "text": why, "isError": True}
        return encode({"deny": why} if self.cause.origin else error)

    async def _below(self, e: Value, emit: Emit | None) -> Value:
        call = NextCall(self.dispatch, self, e)
        self.answers[call] = answered = anyio.Event()
        self.exit(call, self.bypass)
        await answered.wait()
        if isinstance(call.outcome, Rejection):
            raise Rejected(call.outcome)
        assert call.outcome is not None
        return call.outcome

    async def _why_denied(self, question: _Fields, asked: str | None) -> str | None:
        """No test plays a person, so only `classic.PermissionRequest` can settle an ask."""
        default = {"decision": "allow"} if asked is None else {"decision": "ask", "reason": asked}
        verdict = await self._ask("tool.check", question, default)
        tool, name = question.get("tool"), "classic.PermissionRequest"
        if verdict["decision"] == "allow":
            return None
        if verdict["decision"] == "deny":
            return str(verdict.get("reason") or f"{tool} is not allowed")
        request = {"tool_name": tool, "tool_input": question["input"]}
        answer = await self._ask(name, classic_envelope(self.household, name, request), {})
        if not isinstance(decision := answer.get("decision"), dict):
            return f"{verdict.get('reason') or f'{tool} needs approval'} (there is nobody to ask)"
        if decision.get("behavior") == "allow":
            return None
        return str(decision.get("message") or f"{tool} was not approved")

    async def _ask(self, name: str, e: _Fields, default: _Fields) -> Any:
        async def core(e: Value, emit: Emit | None) -> Value:
            return encode(default)

        return (await raise_event(self.household, EVENTS[name], encode(e), core, self.cause)).data
