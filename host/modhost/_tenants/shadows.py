"""Runs a tenant's shadow versions on events that have ended, one event at a time.

A shadow has a session of its own beside each real one, so that its variables follow one
conversation. Those sessions belong to a tenant of another name: whatever a shadow uses up or
breaks, the real tenant's limits are untouched.
"""

import math
import random
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import anyio

from modhost._base.errors import CallError, ModhostError
from modhost._base.records import Caller, Trace, TracedLink
from modhost._dispatch.host_dispatch import Bottom, Emit, Rejected
from modhost._dispatch.watcher import Tap
from modhost._instances.program import ModSpec
from modhost._lifecycle.session import SessionState
from modhost._lifecycle.standing import arrange
from modhost._lifecycle.supervisor import Supervisor
from modhost._store import Space
from modhost._tenants.comparing import Heard, Replay, Verdict, difference, replay_for
from modhost._tenants.document import shadow_space
from modhost._tenants.inert import open_inert
from modhost._tenants.metering import Metering, TenantMeter
from modhost._tenants.records import Audit, Recorder, RunFacts
from modhost._tenants.setups import Shadow
from modhost._tenants.tap import ShadowTap
from modhost_abi.chain.meter import Bucket
from modhost_abi.events.event import Event
from modhost_abi.events.patterns import selects
from modhost_abi.values import Value

# It begins with an unprintable separator, which no real tenant's name may hold.
_SUFFIX = "\u2063 (shadow)"
_QUEUED_EVENTS = 256
_QUEUED_BYTES = 16 << 20
_SESSIONS = 64
_DELAY_SECONDS = 0.02  # So that the real conversation's next step goes first.
_WORKER_SHARE = 0.1
_RETRY_SECONDS = 10
_CHECK_SECONDS = 2
_PER_MOD = ("session.start", "engine.create", "plugin.register")


class _Task(NamedTuple):
    session: SessionState  # The real one.
    shadow: Shadow
    heard: Heard
    size: int


def _listens_to(shadow: Shadow, event: str) -> bool:
    program = shadow.spec.program
    # Until it has been loaded on this host there is no scan, and any event has it loaded.
    patterns = ["*"] if program.prepared is None else program.scan.events
    return event not in _PER_MOD and any(selects(pattern, event) for pattern in patterns)


class Shadows:
    """One tenant's, on this host."""

    def __init__(
        self, supervisor: Supervisor, metering: Metering, account: TenantMeter, audit: Audit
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
        self._woken = anyio.Event()
        self._checked = anyio.current_time()
        self._busy_seconds = 0.0  # Of CPU used between events, since that check.
        # By the real session and the version. The least recently used is first.
        self._sessions: dict[tuple[SessionState, ModSpec], SessionState] = {}
        self._broken_until: dict[ModSpec, float] = {}

    def follow(self, shadows: tuple[Shadow, ...]) -> None:
        self._current, specs = shadows, {shadow.spec for shadow in shadows}
        self._rate = Bucket(self._account.limits.shadow_events_per_second)
        self._broken_until.clear()
        self._listeners.clear()
        self._close_sessions(lambda real, spec: spec not in specs)
        self._woken.set()

    def suspend(self) -> None:
        """Until `follow` says which shadows there are now."""
        self._current = ()
        self._listeners.clear()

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
        return ShadowTap(event, e, bottom, partial(self._offer, session, chosen))

    def on_session_closed(self) -> None:
        if self._sessions:
            self._woken.set()

    def _offer(self, session: SessionState, shadows: list[Shadow], heard: Heard) -> None:
        size = heard.size
        for shadow in shadows:
            if self._queued_bytes + size <= _QUEUED_BYTES:
                self._queued_bytes += size
                self._enqueue(_Task(session, shadow, heard, size))

    def _close_sessions(self, chosen: Callable[[SessionState, ModSpec], bool]) -> None:
        for key in [key for key in self._sessions if chosen(*key)]:
            self._sessions.pop(key).close()

    def _is_current(self, spec: ModSpec) -> bool:
        return any(spec is each.spec for each in self._current)

    def _enqueue(self, task: _Task) -> None:
        self._queue.append(task)
        self._woken.set()
        if not self._running:
            self._running = True
            self._supervisor.services.tasks.spawn(self._work)

    async def _work(self) -> None:
        self._checked, self._busy_seconds = anyio.current_time(), 0
        try:
            while self._queue or self._sessions:
                await self._rest(_DELAY_SECONDS, anyio.Event())
                while self._queue:
                    task, before = self._queue.popleft(), self._cpu_seconds()
                    self._queued_bytes -= task.size
                    replay = replay_for(task.shadow, task.heard)
                    if replay and self._is_current(task.shadow.spec):
                        await self._hear(task, replay)
                        spent = self._cpu_seconds() - before
                        await self._rest(spent * (1 / _WORKER_SHARE - 1), anyio.Event())
                self._close_sessions(lambda real, spec: real.closed)
                if self._sessions:
                    self._woken = anyio.Event()
                    await self._rest(math.inf, self._woken)
        finally:
            self._running = False

    async def _rest(self, seconds: float, woken: anyio.Event) -> None:
        """No quota stops a shadow, so one that keeps working between events is stopped here."""
        end = anyio.current_time() + seconds
        while not woken.is_set() and (left := end - anyio.current_time()) > 0:
            before = self._cpu_seconds()
            with anyio.move_on_after(min(left, _CHECK_SECONDS)):
                await woken.wait()
            self._busy_seconds += self._cpu_seconds() - before
            if anyio.current_time() > self._checked + _CHECK_SECONDS:
                if self._busy_seconds > _WORKER_SHARE * (anyio.current_time() - self._checked):
                    self._stop_all("it was stopped, since it kept working between events")
                self._checked, self._busy_seconds = anyio.current_time(), 0

    def _stop_all(self, why: str) -> None:
        for spec, real in {spec: real for real, spec in self._sessions}.items():
            self._give_up(spec, self._recorder(real), why)
        self._close_sessions(lambda real, spec: True)
        self._woken.set()

    def _give_up(self, spec: ModSpec, recorder: Recorder, why: str) -> None:
        self._broken_until[spec] = anyio.current_time() + _RETRY_SECONDS
        recorder.add(_caller(spec), "failure", why)

    def _cpu_seconds(self) -> float:
        tenant = self._supervisor.tenants.find(self._account.tenant + _SUFFIX)
        return 0 if tenant is None else tenant.usage.cpu_ms / 1000

    def _recorder(self, real: SessionState) -> Recorder:
        return Recorder(self._audit, self._account, real.id, shadow=True)

    async def _hear(self, task: _Task, replay: Replay) -> None:
        spec, heard, recorder = task.shadow.spec, task.heard, self._recorder(task.session)
        if self._broken_until.get(spec, 0) > anyio.current_time():
            return
        try:
            session = await self._session(task, recorder)
        except ModhostError as error:
            if self._is_current(spec):
                self._give_up(spec, recorder, str(error))
            return
        process = session.worker.process
        verdict, link = await _run(session, spec, heard.event, replay)
        if session.closed or not process.alive:  # What it did then was none of its own doing.
            return
        run = RunFacts(heard.event.name, heard.call, verdict.action, link.cpu_ms if link else 0)
        add, values = partial(recorder.add, _caller(spec)), (replay.e, verdict.returned)
        if link and link.reason:
            add("failure", link.reason, run, *values)
        text = difference(replay.active, verdict)
        add("disagreement" if text else "decision", text or "", run, *values)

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
                return store.space(account.tenant, shadow_space(spec.id), account, shadow=True)
            return store.space(account.tenant, spec.id, account, shadow=True).staged()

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


def _caller(spec: ModSpec) -> Caller:
    """A record takes its tenant and session from its recorder."""
    return Caller("", "", spec.name, spec.id, spec.tier_name, spec.version)


async def _run(
    session: SessionState, spec: ModSpec, event: Event, replay: Replay
) -> tuple[Verdict, TracedLink | None]:
    sent = returned = None

    async def bottom(e: Value, emit: Emit | None) -> Value:
        nonlocal sent
        sent = e
        if replay.beneath is None:
            raise CallError("the real event got no answer from below", "unavailable")
        return replay.beneath

    parts, trace = session.parts, Trace()
    alone = [member for member in parts.mod_order.chain.members if member.name == spec.name]
    with suppress(CallError, Rejected):
        returned = await parts.dispatcher.raise_among(alone, event, replay.e, bottom, trace)
    link = trace.links[0] if trace.links else None
    action = "passed" if link is None or link.action == "missed" else link.action
    return Verdict(action, sent, returned), link
