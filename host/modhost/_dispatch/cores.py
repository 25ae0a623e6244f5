"""What happens at the bottom of an engine event's chain: the embedder's core, or the host's."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from types import CoroutineType
from typing import Any

import anyio.lowlevel
from msgspec.structs import replace

from modhost._base.callbacks import Callbacks, Function
from modhost._base.errors import CallError, InvalidValue, ModhostError
from modhost._base.slices import AT_ONCE_BYTES, copied
from modhost._dispatch.arguments import check_for
from modhost._dispatch.classic import with_context
from modhost._dispatch.dispatcher import Sender
from modhost._dispatch.drawings import Drawings
from modhost._dispatch.host_dispatch import Bottom, Emit, Findings
from modhost._dispatch.tools import Denial, ToolPipeline
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.event import Event
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value, checked, encode

_CHECK, _RUN = EVENTS["tool.check"], EVENTS["tool.run"]
# With no core, any other event answers with itself, which is what those that only inform expect.
_NEED_A_CORE = ("tool.call", "tool.run", "turn.step")


def from_embedder(limits: Limits, data: object, name: str, what: str) -> Value:
    try:
        return checked(data, limits.message_bytes, limits.message_depth)
    except InvalidShape as invalid:
        raise InvalidValue(f"the {name} {what} cannot be sent to mods: {invalid}") from None


class Cores:
    """One session's."""

    __slots__ = ("_callbacks", "_drawings", "_limits", "_tools")

    def __init__(
        self, limits: Limits, callbacks: Callbacks, tools: ToolPipeline, drawings: Drawings
    ) -> None:
        self._limits = limits
        self._callbacks = callbacks
        self._tools = tools
        self._drawings = drawings

    def bottom_for(self, event: Event, core: Function | None, sender: Sender) -> Bottom:
        core = core or self._callbacks.cores.get(event.name)
        if core is not None:
            bottom: Bottom = partial(self._run_core, event, core, sender)
        else:
            bottom = partial(self._host_core, event, sender)
        classic = self._tools.classic
        around: Callable[[Bottom, Sender, Value, Emit | None], Awaitable[Value]]
        if event.name == "tool.call" and self.checks_tools(sender):
            around = self._checked_tool
        elif event.name == "prompt.submit" and classic.hearers(event.name, sender):
            around = classic.submit
        elif event.name == "session.compact" and classic.hearers(event.name, sender):
            around = classic.compact
        else:
            return bottom
        if sender.findings is not None:
            sender.findings.checks_first = True
        return partial(around, bottom, sender)

    def checks_tools(self, sender: Sender) -> bool:
        """Whether anything stands between the end of `tool.call`'s chain and the tool."""
        return self._checks_any_call(sender) or sender.chain.hooks_before_tools(
            sender.origin, sender.ancestry
        )

    def may_check(self, sender: Sender, call: dict[str, Any]) -> bool:
        """`checks_tools`, for one call."""
        if self._checks_any_call(sender):
            return True
        return any(
            sender.chain.route(event, sender.origin, sender.ancestry).matchers.may_match(e)
            for event, e in ((_CHECK, check_for(call)), (_RUN, call))
        )

    def _checks_any_call(self, sender: Sender) -> bool:
        tools = self._tools
        if "tool.check" in self._callbacks.cores or tools.dispatcher.is_watched("tool.check"):
            return True
        return bool(tools.classic.hearers("tool.call", sender))

    async def run_tool(
        self, sender: Sender, e: Value, tool: Bottom, notes: list[str]
    ) -> Value | Denial:
        # The check's core is not the tool's: it does not count as a run, and may be cancelled.
        check = self.bottom_for(_CHECK, None, replace(sender, findings=Findings()))
        return await self._tools.run(sender, e, check, tool, notes)

    async def after_tool(self, sender: Sender, e: Value, result: Value) -> Value:
        """For whoever raised `tool.call`, once its chain has answered."""
        return await self._tools.classic.after_tool(sender, e, result)

    async def _checked_tool(
        self, tool: Bottom, sender: Sender, e: Value, emit: Emit | None
    ) -> Value:
        ran = False

        async def once(e: Value, emit: Emit | None) -> Value:
            nonlocal ran
            if ran:  # What was checked, and perhaps approved, was one run.
                return Denial("the tool has already run for this call").answer()
            ran = True
            await anyio.lowlevel.checkpoint_if_cancelled()  # A hook may have given up meanwhile.
            return await self._tools.classic.run_tool(tool, sender, e)

        notes: list[str] = []
        outcome = await self.run_tool(sender, e, once, notes)
        return outcome.answer() if isinstance(outcome, Denial) else with_context(outcome, notes)

    async def _run_core(
        self, event: Event, core: Function, sender: Sender, e: Value, emit: Emit | None
    ) -> Value:
        findings, limits = sender.findings or Findings(), self._limits
        fields = e.copy() if len(e) <= AT_ONCE_BYTES else await copied(e)
        findings.core_runs += 1
        if emit is not None:

            async def send(chunk: object) -> None:
                if not isinstance(chunk, dict):
                    raise InvalidValue(f"a {event.name} chunk must be a dict")
                await emit(from_embedder(limits, chunk, event.name, "chunk"))

            result = await core(fields, send)
        elif sender.origin is not None:
            result = await self._callbacks.call(core, fields)
        else:
            findings.in_core = True
            try:
                if type(result := core(fields)) is CoroutineType or inspect.isawaitable(result):
                    result = await result
            finally:
                findings.in_core = False
        return from_embedder(limits, result, event.name, "result")

    async def _host_core(self, event: Event, sender: Sender, e: Value, emit: Emit | None) -> Value:
        name = event.name
        if name == "tool.check":
            return encode({"decision": "allow"})
        if name == "ui.render":
            return encode({"type": "engine", "ref": 0})
        fields = e.data
        if name in ("ui.press", "ui.input", "ui.select"):
            return await self._drawings.act(sender.chain, name, fields)
        if (unanswered := _unanswered(name, fields, sender)) is not None:
            return encode(unanswered)
        if name == "command.run" and sender.origin is None:
            return encode({"text": f"/{fields.get('command')} is not a command", "exitCode": 1})
        if sender.origin is not None:
            why = f"this host has no core for {name}; see Host.session(cores=...)"
            raise CallError(why, "unserved")
        if name in _NEED_A_CORE or event.op:
            raise ModhostError(f"{name} reached the bottom of its chain, but was given no core")
        if name == "turn.complete":
            return encode({"text": fields.get("answer", "")})
        if name == "prompt.compose":
            return encode({"sections": []})
        return encode({"isOffered": True}) if name.endswith(".offer") else e


def _unanswered(name: str, e: dict[str, Any], sender: Sender) -> dict[str, Any] | None:
    """The answer for a mod's own command or tool, which has no core."""
    hint = "" if sender.origin is None else "; see Grants.intercept if it is another mod's"
    for member in sender.chain.members:
        if name == "command.run" and (command := e.get("command")) in member.instance.commands:
            text = f"{member.name} registered /{command} but no command.run hook answered it"
            return {"text": text + hint, "exitCode": 1}
        if name == "tool.call" and (tool := e.get("tool")) in member.instance.tools:
            return {"deny": f"{member.name} registered {tool} but no hook answered it{hint}"}
    return None
