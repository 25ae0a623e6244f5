"""Runs a tenant's shadow versions on events that have ended, one event at a time.

A shadow has a session of its own beside each real one, so that its variables follow one
conversation. Those sessions belong to a tenant of another name: whatever a shadow uses up or
breaks, the real tenant's limits are untouched.
"""

import random
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import anyio

from modhost._base.errors import CallError, ModhostError
from modhost._base.records import Caller, Trace
from modhost._dispatch.host_dispatch import Bottom, Emit, HostDispatch, Rejected
from modhost._dispatch.witness import Tap
from modhost._instances.program import ModSpec
from modhost._lifecycle.session import SessionState
from modhost._lifecycle.standing import arrange
from modhost._lifecycle.supervisor import Supervisor
from modhost._store import Space
from modhost._tenants.comparing import Heard, Replay, Verdict, difference, replay_for
from modhost._tenants.document import shadow_space
from modhost._tenants.inert import open_inert
from modhost._tenants.metering import Account, Metering
from modhost._tenants.records import Audit, HookRun, Recorder, call_of
from modhost._tenants.setups import Shadow
from modhost_abi.chain.meter import Bucket
from modhost_abi.events.event import Event
from modhost_abi.events.patterns import selects
from modhost_abi.values import Value
from modhost_abi.wire.records import Entry

# It begins with an unprintable separator, which no real tenant's name may hold.
_SUFFIX = "\u2063 (shadow)"
_QUEUED_EVENTS = 256
_QUEUED_BYTES = 16 << 20
_SESSIONS = 64
_DELAY_SECONDS = 0.02  # So that the real conversation's next step goes first.
_WORKER_SHARE = 0.1
_RETRY_SECONDS = 10
_PER_MOD = ("session.start", "engine.create", "plugin.register")


class _Task(NamedTuple):
    session: SessionState  # The real one.
    shadow: Shadow
    heard: Heard
    size: int


class ShadowTap:
    """Notes what reaches the bottom of one real dispatch, for the shadows that are to hear it."""

    __slots__ = ("_bottom", "_e", "_event", "_offer", "_reached", "_result", "_session")

    def __init__(
        self,
        session: SessionState,
        event: Event,
        e: Value,
        bottom: Bottom,
        offer: Callable[[Heard], None],
    ) -> None:
        self._session, self._event, self._e = session, event, e
        self._bottom, self._offer = bottom, offer
        self._reached: list[Value] = []
        self._result: Value | None = None

    async def __call__(self, e: Value, emit: Emit | None) -> Value:
        self._reached.append(e)
        self._result = await self._bottom(e, emit)
        return self._result

    def end(self, dispatch: HostDispatch | None) -> None:
        log: Sequence[Entry] = ()
        may_skip, core_e = False, self._reached[0] if self._reached else None
        if dispatch is not None:
            # A worker that dies takes with it the entries that show what a redactor did.
            if len(self._reached) > 1 or any(x.cause == "lost" for x in dispatch.findings.refusals):
                return
            log = dispatch.log
            for instance in dispatch.route.instances.values():
                spec = instance.spec
                if spec.managed and (spec.program.unscanned or spec.program.scan.next_to):
                    may_skip = True
        call = call_of(dispatch, self._e)
        self._offer(Heard(self._event, call, self._e, log, core_e, self._result, may_skip))


def _listens_to(shadow: Shadow, event: str) -> bool:
    program = shadow.spec.program
    # Until it has been loaded on this host there is no scan, and any event has it loaded.
    patterns = ["*"] if program.prepared is None else program.scan.events
    return event not in _PER_MOD and any(selects(pattern, event) for pattern in patterns)


class Shadows:
    """One tenant's, on this host."""

    def __init__(
        self, supervisor: Supervisor, metering: Metering, account: Account, audit: Audit
    ) -> None:
        self._supervisor = supervisor
        self._metering = metering
        self._account = account
        self._audit = audit
        self._current: tuple[Shadow, ...] = ()
        self._listeners: dict[str, list[Shadow]] = {}  # By event.
        self._rate = Bucket(account.limits.shadow_events_per_second)
        self._queue: deque[_Task] = deque()
        self._queued_bytes = 0
        self._running = False
        # By the real session and the version. The least recently used is first.
        self._sessions: dict[tuple[SessionState, ModSpec], SessionState] = {}
        self._broken_until: dict[ModSpec, float] = {}

    def follow(self, shadows: tuple[Shadow, ...]) -> None:
        self._current, specs = shadows, {shadow.spec for shadow in shadows}
        self._rate = Bucket(self._account.limits.shadow_events_per_second)
        self._broken_until.clear()
        self._listeners.clear()
        for key in [key for key in self._sessions if key[1] not in specs]:
            self._sessions.pop(key).close()

    def listeners(self, event: str) -> list[Shadow]:
        if (found := self._listeners.get(event)) is None:
            found = self._listeners[event] = [x for x in self._current if _listens_to(x, event)]
        return found

    def tap(self, session: SessionState, event: Event, e: Value, bottom: Bottom) -> Tap | None:
        if event.stream or len(self._queue) >= _QUEUED_EVENTS or self._account.out_of_quota:
            return None
        chosen = [
            shadow
            for shadow in self.listeners(event.name)
            if random.random() < shadow.sample and self._rate.take()
        ]
        if not chosen:
            return None
        return ShadowTap(session, event, e, bottom, partial(self._offer, session, chosen))

    def on_session_closed(self) -> None:
        if not self._running:
            self._close_orphans()

    def _offer(self, session: SessionState, shadows: list[Shadow], heard: Heard) -> None:
        size = heard.size
        for shadow in shadows:
            if self._queued_bytes + size <= _QUEUED_BYTES:
                self._queued_bytes += size
                self._enqueue(_Task(session, shadow, heard, size))

    def _close_orphans(self) -> None:
        for key in [key for key in self._sessions if key[0].closed]:
            self._sessions.pop(key).close()

    def _is_current(self, spec: ModSpec) -> bool:
        return any(spec is each.spec for each in self._current)

    def _enqueue(self, task: _Task) -> None:
        self._queue.append(task)
        if not self._running:
            self._running = True
            self._supervisor.services.tasks.spawn(self._work)

    async def _work(self) -> None:
        try:
            await anyio.sleep(_DELAY_SECONDS)
            while self._queue:
                task = self._queue.popleft()
                self._queued_bytes -= task.size
                if self._is_current(task.shadow.spec) and (
                    replay := replay_for(task.shadow, task.heard)
                ):
                    cpu_ms = await self._hear(task, replay)
                    await anyio.sleep(cpu_ms / 1000 * (1 / _WORKER_SHARE - 1))
        finally:
            self._running = False
            self._close_orphans()

    async def _hear(self, task: _Task, replay: Replay) -> float:
        """Returns the CPU time that it took, in milliseconds."""
        spec, event, call = task.shadow.spec, task.heard.event.name, task.heard.call
        recorder = Recorder(self._audit, self._account, task.session.id, shadow=True)
        caller = Caller("", "", spec.name, spec.id, spec.tier_name, spec.version)
        if self._broken_until.get(spec, 0) > anyio.current_time():
            return 0
        try:
            session = await self._session(task, recorder)
            before = _cpu_ms(session)
            verdict, failure = await _run(session, spec, task.heard.event, replay)
        except ModhostError as error:
            if self._is_current(spec):
                self._broken_until[spec] = anyio.current_time() + _RETRY_SECONDS
                recorder.add(caller, "failure", str(error))
            return 0
        if not self._is_current(spec):  # It was stopped in mid-run, which is no fault of its own.
            return 0
        cpu_ms = max(0, _cpu_ms(session) - before)
        facts = (HookRun(event, call, verdict.action, cpu_ms), replay.e, verdict.returned)
        if failure:
            recorder.add(caller, "failure", failure, *facts)
        if text := difference(replay.active, verdict):
            recorder.add(caller, "disagreement", text, *facts)
        else:
            recorder.add(caller, "decision", "", *facts)
        return cpu_ms

    async def _session(self, task: _Task, recorder: Recorder) -> SessionState:
        shadow, key = task.shadow, (task.session, task.shadow.spec)
        if len(self._sessions) >= _SESSIONS and key not in self._sessions:
            self._sessions.pop(next(iter(self._sessions))).close()
        session = self._sessions.pop(key) if key in self._sessions else self._open(task, recorder)
        self._sessions[key] = session
        await arrange(session, (*shadow.dependencies, shadow.spec))
        self._listeners.clear()  # It may just have been scanned.
        return session

    def _open(self, task: _Task, recorder: Recorder) -> SessionState:
        account, store, own = self._account, self._supervisor.services.store, task.shadow.spec

        def space_for(spec: ModSpec) -> Space:
            if spec is own:
                return store.space(account.tenant, shadow_space(spec.id), account)
            return store.space(account.tenant, spec.id, account).staged()

        def note(caller: Caller, call: str) -> None:
            recorder.add(caller, "blocked", call)

        real, name = task.session, account.tenant + _SUFFIX
        settings = replace(real.settings, cores={}, ask=None, on_notice=lambda notice: None)
        worker = [each.worker for each in self._supervisor.workers].index(real.worker)
        session = open_inert(self._supervisor, name, worker, settings, space_for, note)
        session.tenant.limits = account.limits
        session.parts.callbacks.on_say = recorder.said
        self._metering.watch(account, session.tenant, quota=False)
        return session


def _cpu_ms(session: SessionState) -> float:
    return sum(mod.tally.usage().cpu_ms for mod in session.mods)


async def _run(
    session: SessionState, spec: ModSpec, event: Event, replay: Replay
) -> tuple[Verdict, str]:
    """Returns also why its hook failed, if it did."""
    sent = returned = None

    async def bottom(e: Value, emit: Emit | None) -> Value:
        nonlocal sent
        sent = e
        if replay.beneath is None:
            raise CallError("the real event got no answer from below", "unavailable")
        return replay.beneath

    parts, trace = session.parts, Trace()
    alone = [member for member in parts.lineup.chain.members if member.name == spec.name]
    with suppress(CallError, Rejected):
        returned = await parts.dispatcher.raise_among(alone, event, replay.e, bottom, trace)
    link = trace.links[0] if trace.links else None
    action = "passed" if link is None or link.action == "missed" else link.action
    return Verdict(action, sent, returned), link.reason if link else ""
