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
from time import thread_time
from typing import NamedTuple

import anyio

from modhost._base.errors import CallError, LoadError, ModhostError
from modhost._base.log import log
from modhost._base.records import Caller, Trace, TracedLink
from modhost._dispatch.dispatcher import Sender
from modhost._dispatch.host_dispatch import Bottom, Emit, Findings, Rejected
from modhost._dispatch.watcher import Tap
from modhost._instances.program import ModSpec
from modhost._lifecycle.session import SessionState
from modhost._lifecycle.standing import arrange
from modhost._lifecycle.supervisor import Supervisor
from modhost._store import Space
from modhost._tenants.comparing import Conduct, Heard, Replay, difference, replay_for
from modhost._tenants.document import shadow_space
from modhost._tenants.inert import open_inert
from modhost._tenants.metering import Metering, TenantMeter
from modhost._tenants.records import Audit, Recorder, RunFacts, call_of
from modhost._tenants.setups import HOSTS_FAULT, Shadow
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
_BURST_SECONDS = 0.01  # Working in bursts disturbs fewer real calls than working evenly would.
_RETRY_SECONDS = 10
_CHECK_SECONDS = 2
_PER_MOD = ("session.start", "engine.create", "plugin.register")


class _Hearing(NamedTuple):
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
        self._queue: deque[_Hearing] = deque()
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
        return (
            ShadowTap(event, e, bottom, partial(self._offer, session, chosen)) if chosen else None
        )

    def on_session_closed(self) -> None:
        if self._sessions:
            self._woken.set()

    def _offer(self, session: SessionState, shadows: list[Shadow], heard: Heard) -> None:
        size = heard.size
        for shadow in shadows:
            if self._queued_bytes + size <= _QUEUED_BYTES:
                self._queued_bytes += size
                self._enqueue(_Hearing(session, shadow, heard, size))

    def _close_sessions(self, chosen: Callable[[SessionState, ModSpec], bool]) -> None:
        for key in [key for key in self._sessions if chosen(*key)]:
            self._sessions.pop(key).close()

    def _is_current(self, spec: ModSpec) -> bool:
        return any(spec is each.spec for each in self._current)

    def _enqueue(self, hearing: _Hearing) -> None:
        self._queue.append(hearing)
        if len(self._queue) == 1:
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
                    await self._rest(await self._burst() * (1 / _WORKER_SHARE - 1), anyio.Event())
                self._close_sessions(lambda real, spec: real.closed)
                if self._sessions:
                    self._woken = anyio.Event()
                    await self._rest(math.inf, self._woken)
        finally:
            self._running = False

    async def _burst(self) -> float:
        """Hear some of the queue. Returns the time that this took of both processes."""
        spent = 0.0
        while self._queue and spent < _BURST_SECONDS:
            hearing, in_worker, here = self._queue.popleft(), self._cpu_seconds(), thread_time()
            self._queued_bytes -= hearing.size
            replay = replay_for(hearing.shadow, hearing.heard)
            if replay and self._is_current(hearing.shadow.spec):
                await self._hear(hearing, replay)
            # While a shadow waits, this thread's time is that of other work.
            spent += self._cpu_seconds() - in_worker + min(thread_time() - here, _BURST_SECONDS)
        return spent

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

    async def _hear(self, hearing: _Hearing, replay: Replay) -> None:
        spec, heard, recorder = hearing.shadow.spec, hearing.heard, self._recorder(hearing.session)
        if self._broken_until.get(spec, 0) > anyio.current_time():
            return
        own = [each for each in hearing.shadow.dependencies if each.is_the_hosts]
        recorder.private = frozenset(each.id for each in own)
        try:
            session = await self._session(hearing, recorder)
        except ModhostError as error:
            if self._is_current(spec):
                hosts = isinstance(error, LoadError) and any(x.name == error.mod for x in own)
                if hosts:
                    log.warning("shadow not loaded", tenant=self._account.tenant, reason=str(error))
                self._give_up(spec, recorder, HOSTS_FAULT if hosts else str(error))
            return
        process = session.worker.process
        conduct, link = await _run(session, spec, heard.event, replay)
        if session.closed or not process.alive:  # What it did then was none of its own doing.
            return
        call = call_of(heard.event, heard.e, heard.dispatch)
        run = RunFacts(heard.event.name, call, conduct.action, link.cpu_ms if link else 0)
        add, values = partial(recorder.add, _caller(spec)), (replay.e, conduct.returned)
        if link and link.reason:
            add("failure", link.reason, run, *values)
        text = difference(replay.active, conduct)
        add("disagreement" if text else "decision", text or "", run, *values)

    async def _session(self, hearing: _Hearing, recorder: Recorder) -> SessionState:
        shadow, key = hearing.shadow, (hearing.session, hearing.shadow.spec)
        if len(self._sessions) >= _SESSIONS and key not in self._sessions:
            self._sessions.pop(next(iter(self._sessions))).close()
        session = (
            self._sessions.pop(key) if key in self._sessions else self._open(hearing, recorder)
        )
        self._sessions[key] = session
        if [mod.spec for mod in session.loaded] == [shadow.spec] and not shadow.dependencies:
            await session.ready()
        else:
            await arrange(session, (*shadow.dependencies, shadow.spec))
            self._listeners.clear()  # It may just have been scanned.
        return session

    def _open(self, hearing: _Hearing, recorder: Recorder) -> SessionState:
        account, store, own = self._account, self._supervisor.services.store, hearing.shadow.spec

        def space_for(spec: ModSpec) -> Space:
            if spec is own:
                id = shadow_space(spec.id)
                return store.space(account.tenant, id, account, shadow=True, revision=spec.revision)
            return store.space(account.tenant, spec.id, account, shadow=True).staged()

        def note(caller: Caller, call: str) -> None:
            recorder.add(caller, "blocked", call)

        real, name = hearing.session, account.tenant + _SUFFIX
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
) -> tuple[Conduct, TracedLink | None]:
    sent = returned = None

    async def bottom(e: Value, emit: Emit | None) -> Value:
        nonlocal sent
        sent = e
        if replay.beneath is None:
            raise CallError("the real event got no answer from below", "unavailable")
        return replay.beneath

    parts, trace = session.parts, Trace()
    chain = parts.mod_order.chain
    with suppress(CallError, Rejected):
        if len(chain.members) == 1:  # Its routes are then kept from one event to the next.
            sender = Sender(chain, findings=Findings(trace))
            returned = await parts.dispatcher.raise_event(event, replay.e, bottom, sender)
        else:
            alone = [member for member in chain.members if member.name == spec.name]
            returned = await parts.dispatcher.raise_among(alone, event, replay.e, bottom, trace)
    link = trace.links[0] if trace.links else None
    action = "passed" if link is None or link.action == "missed" else link.action
    return Conduct(action, sent, returned), link
