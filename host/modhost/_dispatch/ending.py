"""The one deadline that all the hooks on `session.end` and `classic.SessionEnd` share."""

from collections.abc import Iterator, Sequence

import anyio
import anyio.lowlevel

from modhost._base.log import log
from modhost._base.tasks import Tasks
from modhost._dispatch.classic import Classic
from modhost._dispatch.defaults import SessionFacts
from modhost._dispatch.dispatcher import Dispatcher, Sender
from modhost._dispatch.host_dispatch import Bottom, Emit
from modhost._instances.instance import Instance
from modhost_abi.chain.meter import CPU
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.values import Value, encode

_END = EVENTS["session.end"]
ENDINGS = (_END, EVENTS["classic.SessionEnd"])
_SECONDS = 1.5
_TICK_SECONDS = 0.25
_MOST_TICKS = 240  # A tenant that always has work queued must not keep its sessions open for ever.


class Ending:
    """The deadline counts the mods' own time. Standing in line for the worker, the store or the
    loop is not theirs, or closing many sessions at once would lose what they all save. Core is
    not held to it, and runs even if the hooks miss it."""

    def __init__(
        self, facts: SessionFacts, classic: Classic, bottom: Bottom, ids: Iterator[int]
    ) -> None:
        self._classic = classic
        self._facts = facts
        self._bottom = bottom
        self._ids = ids
        self._results: list[Value] = []
        self._in_core = False

    async def run(self, dispatcher: Dispatcher, tasks: Tasks, e: Value, sender: Sender) -> Value:
        routes = [sender.chain.route(event, None, sender.ancestry) for event in ENDINGS]
        instances = list({each: 0 for route in routes for each in route.instances.values()})
        hooks, timer = anyio.CancelScope(), anyio.CancelScope()

        async def keep_time() -> None:
            with timer:
                await self._use_up_time(instances)
                hooks.cancel()

        if instances:
            tasks.spawn(keep_time)
        try:
            with hooks:
                self._results.append(await dispatcher.raise_event(_END, e, self._core, sender))
                await self._classic.ask(sender, "SessionEnd", {"reason": e.data.get("reason")})
                return self._results[-1]
        finally:
            timer.cancel()
        names = [instance.name for instance in instances]
        log.warning("session.end ran out of time", tenant=self._facts.tenant, mods=names)
        return self._results[-1] if self._results else await self._bottom(e, None)

    async def _core(self, e: Value, emit: Emit | None) -> Value:
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._results.append(encode({"sessionId": self._facts.id}))  # In case core raises.
        self._in_core = True
        try:
            self._results.append(await self._bottom(e, emit))
        finally:
            self._in_core = False
        return self._results[-1]

    async def _use_up_time(self, instances: Sequence[Instance]) -> None:
        process = next((each.process for each in instances if each.process), None)
        spent, ticks, cpu = 0.0, 0, _cpu_seconds(instances)
        drained: anyio.Event | None = None
        while self._in_core or (spent < _SECONDS and ticks < _MOST_TICKS):
            began = anyio.current_time()
            await anyio.sleep(_TICK_SECONDS)
            before, cpu = cpu, _cpu_seconds(instances)
            if self._in_core:
                continue
            loop_was_late = anyio.current_time() > began + 2 * _TICK_SECONDS
            worker_is_behind = drained is not None and not drained.is_set()
            queued = loop_was_late or worker_is_behind or any(i.waits_in_line for i in instances)
            spent += cpu - before if queued else _TICK_SECONDS
            ticks += 1
            if process is not None and not worker_is_behind:
                drained = process.drained(self._facts.tenant, next(self._ids))


def _cpu_seconds(instances: Sequence[Instance]) -> float:
    return sum(each.account()[CPU] for each in instances if each.death is None) / 1e9
