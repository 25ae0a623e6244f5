"""Puts the host's tool pipeline between the mods' `tool.call` hooks and the test's stub."""

from typing import Any, NamedTuple

import anyio
from msgspec.structs import replace

from modhost._base.records import Trace
from modhost._base.tasks import Tasks
from modhost._dispatch.cores import Cores
from modhost._dispatch.dispatcher import Sender
from modhost._dispatch.host_dispatch import Emit, Findings, Rejected
from modhost._dispatch.tools import Denial
from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.chain.link import Link, NextCall
from modhost_abi.values import Value, encode
from modhost_abi.wire.records import Bypass, Rejection


class PipelineStop(NamedTuple):
    cores: Cores
    tasks: Tasks
    sender: Sender

    def enter(
        self, dispatch: Dispatch, position: int, e: Value, caller: Above, bypass: Bypass | None
    ) -> bool:
        self.tasks.spawn(_PipelineLink(self, dispatch, position, e, caller, bypass).work)
        return True


class _PipelineLink(Link):
    """The links below it are the pipeline's tool."""

    def __init__(self, stop: PipelineStop, *place: Any) -> None:
        super().__init__(*place)
        self._cores = stop.cores
        self._trace = Trace()
        findings = Findings(self._trace)
        self._sender = replace(stop.sender, ancestry=self.dispatch.ancestry, findings=findings)
        self._scope = anyio.CancelScope()
        self._answers: dict[NextCall, anyio.Event] = {}

    async def work(self) -> None:
        with self._scope:
            try:
                outcome = await self._cores.run_tool(self._sender, self.e, self._below, [])
            except Rejected as rejected:
                self.finish(rejected.rejection)
            else:
                self.finish(self._answer(outcome) if isinstance(outcome, Denial) else outcome)

    def hear(self, call: NextCall) -> None:
        self._answers.pop(call).set()

    def abort(self) -> None:
        self._scope.cancel()
        super().abort()

    def _answer(self, denial: Denial) -> Value:
        """Claude Code gives its own calls a denial as the model would hear it."""
        if self._sender.origin is not None:
            return denial.answer()
        text = denial.why
        for link in self._trace.links:  # The innermost refusal is the one that the others relayed.
            if (link.event, link.action) == ("tool.check", "refused"):
                tool = self.e.data.get("tool")
                text = f"Permission to use {tool} denied by plugin {link.mod}: {denial.why}"
        return encode({"result": f"Error: {text}", "text": text, "isError": True})

    async def _below(self, e: Value, emit: Emit | None) -> Value:
        call = NextCall(self.dispatch, self, e)
        self._answers[call] = answered = anyio.Event()
        self.exit(call, self.bypass)
        await answered.wait()
        if isinstance(call.outcome, Rejection):
            raise Rejected(call.outcome)
        assert call.outcome is not None
        return call.outcome
