"""Puts together the parts of one session, from its host's services and the embedder's settings."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from modhost._base.callbacks import Callbacks, Function
from modhost._base.grants import Grants
from modhost._base.recent import Memory
from modhost._base.records import Notice, Question, Restart
from modhost._base.shares import Allowance
from modhost._base.tasks import Tasks
from modhost._calls.calls import Calls, FindAnswerer
from modhost._calls.once import MadeOnce
from modhost._capabilities.capability import Context
from modhost._capabilities.state import State
from modhost._capabilities.table import answerer_for
from modhost._dispatch.chain import StandIn
from modhost._dispatch.classic import Classic
from modhost._dispatch.cores import Cores
from modhost._dispatch.defaults import SessionFacts
from modhost._dispatch.dispatcher import Dispatcher
from modhost._dispatch.drawings import Drawings, PacedRedraws, Redraws
from modhost._dispatch.gateway import Gateway
from modhost._dispatch.mod_order import ModOrder
from modhost._dispatch.panes import Panes
from modhost._dispatch.tools import ToolPipeline
from modhost._dispatch.tracer import Tracer
from modhost._instances.instance import CallServer, Instance
from modhost._instances.program import ModSpec
from modhost._lifecycle.programs import Programs
from modhost._lifecycle.tenants import TenantState
from modhost._store import Space, Store, now_ms
from modhost_abi.events.event import Event
from modhost_abi.limits import Limits
from modhost_abi.values import Value
from modhost_abi.wire.records import Failure

_HIDDEN_FOLDER = "/"
_NO_CONTEXT = Value(b"{}")


def _tool_use_ids() -> Iterator[str]:
    return map(f"toolu_{os.urandom(8).hex()}{{}}".format, count(1))


@dataclass(frozen=True, kw_only=True, slots=True)
class Services:
    """What all the sessions of one host share."""

    limits: Limits
    tasks: Tasks
    store: Store
    programs: Programs
    declared: Mapping[str, Event]  # The embedder's own events.
    providers: Mapping[str, Function]
    tracer: Tracer | None
    restart: Restart | None
    managed_only: bool
    safe_mode: bool
    ids: Iterator[int] = field(default_factory=lambda: count(1))
    environment_numbers: Iterator[int] = field(default_factory=lambda: count(1))
    tool_use_ids: Iterator[str] = field(default_factory=_tool_use_ids)
    shared: dict[type, Any] = field(default_factory=dict)  # See `Context.per_host`.


@dataclass(frozen=True, kw_only=True, slots=True)
class SessionSettings:
    id: str
    cwd: str | None = None  # None is the server's own, which mods learn only if they can use it.
    env: Mapping[str, str] = field(default_factory=dict)
    cores: Mapping[str, Function] = field(default_factory=dict)
    providers: Mapping[str, Function] = field(default_factory=dict)
    ask: Callable[[Question], Any] | None = None
    on_notice: Callable[[Notice], object] | None = None
    raises: frozenset[str] | None = None
    context: Value = _NO_CONTEXT
    surface: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Substitutes:
    """The parts that a session which is not a real conversation, such as a test's, may replace."""

    find_answerer: FindAnswerer = answerer_for
    wrap_calls: Callable[[Instance, CallServer], CallServer] | None = None
    redraws: Redraws | None = None
    stand_in: StandIn | None = None
    space_for: Callable[[ModSpec], Space] | None = None
    limits: Limits | None = None  # In place of its tenant's.


REAL = Substitutes()


class SessionParts:
    """It is also the `Surroundings` of the session's instances."""

    def __init__(
        self,
        services: Services,
        tenant: TenantState,
        settings: SessionSettings,
        substitutes: Substitutes = REAL,
    ) -> None:
        limits, share = services.limits, tenant.share
        self.facts = SessionFacts(
            tenant.name,
            settings.id,
            settings.cwd or _HIDDEN_FOLDER,
            settings.ask is not None,
            services.tool_use_ids,
            settings.context,
            settings.surface,
        )
        self.callbacks = callbacks = Callbacks(
            cores=dict(settings.cores),
            providers=dict(settings.providers),
            host_providers=services.providers,
            ask=settings.ask,
            on_notice=settings.on_notice,
            tasks=services.tasks,
            share=share,
        )
        self.env = dict(settings.env)
        self.clock: Callable[[], int] = now_ms  # By which keys expire in the store.
        self.instances: dict[int, Instance] = {}  # Every open one, by number.
        self.mod_order = ModOrder(services.ids, substitutes.stand_in)
        self.dispatcher = Dispatcher(limits, share.added, services.ids, services.tracer)
        self._held = share.held.child()
        self.drawings = Drawings(self._held)
        self.redraws = substitutes.redraws or PacedRedraws(callbacks, limits.redraws_per_second)
        self.panes = Panes(callbacks)
        self.classic = Classic(self.dispatcher, callbacks, self.facts, self._held)
        tools = ToolPipeline(self.dispatcher, callbacks, self.facts, self.classic)
        self.cores = Cores(limits, callbacks, tools, self.drawings)
        self.gateway = Gateway(
            limits=limits,
            facts=self.facts,
            declared=services.declared,
            callbacks=callbacks,
            mod_order=self.mod_order,
            dispatcher=self.dispatcher,
            cores=self.cores,
            classic=self.classic,
            drawings=self.drawings,
            ids=services.ids,
        )
        self._services = services
        self._tenant = tenant
        self._substitutes = substitutes
        self._real_cwd = settings.cwd or os.getcwd()
        self.remembered = Memory(share.remembered)  # What its turns keep of mods' edits.
        self._env_held = self._held.child()
        self._held_by: dict[int, Allowance] = {}  # By instance.
        self._state = State(limits.state_bytes, self._held)
        self._made_once: dict[str, MadeOnce] = {}  # By mod.

    @property
    def is_real(self) -> bool:
        return self._substitutes is REAL

    @property
    def limits(self) -> Limits:
        """Those with which its mods start."""
        return self._substitutes.limits or self._tenant.limits

    def held_by(self, instance: Instance) -> Allowance:
        """What is taken of it is given back when the instance ends."""
        if (held := self._held_by.get(instance.number)) is None:
            held = self._held_by[instance.number] = self._held.child()
        return held

    def cwd_for(self, grants: Grants) -> str:
        return self._real_cwd if grants.reaches_files else self.facts.cwd

    def space_of(self, spec: ModSpec) -> Space:
        if (space_for := self._substitutes.space_for) is not None:
            return space_for(spec)
        store, tenant = self._services.store, self._tenant
        return store.space(tenant.name, spec.id, tenant, self.clock, revision=spec.revision)

    def known_names(self) -> set[str]:
        """The events and methods that the embedder has added."""
        return self.callbacks.provided_names() | set(self._services.declared)

    def remove(self, name: str) -> None:
        """Take a mod out of the chain, and drop what the session held for it."""
        self.mod_order.remove(name)
        self.drop_held(name)

    def drop_held(self, name: str, *, keeps_calls: bool = False) -> None:
        """`keeps_calls` is for a start that will be tried again, and must repeat no call."""
        self._state.forget(name)
        if not keeps_calls and (once := self._made_once.pop(name, None)):
            once.close()
        self.panes.on_gone(name)
        self.classic.forget(name)

    def close(self) -> None:
        for instance in list(self.instances.values()):
            instance.close()
        self.redraws.close()
        for held in self._held_by.values():
            held.close()
        self._held.close()
        self.remembered.close()
        # These refer back to the session, which should be freed without a full collection.
        self.mod_order.hold = self.dispatcher.watcher = None

    def call_server(self, instance: Instance) -> CallServer:
        services, substitutes, spec = self._services, self._substitutes, instance.spec
        context = Context(
            caller=instance.caller,
            grants=spec.grants,
            scan=None if spec.program.unscanned else spec.program.scan,
            instance=instance,
            reporter=instance.reporter,
            store=instance.store,
            held=self.held_by(instance),
            limits=self.limits,
            facts=self.facts,
            cwd=self.cwd_for(spec.grants),
            env=self.env,
            env_held=self._env_held,
            state=self._state,
            mod_order=self.mod_order,
            redraws=self.redraws,
            panes=self.panes,
            callbacks=self.callbacks,
            dispatcher=self.dispatcher,
            cores=self.cores,
            share=self.callbacks.share,
            shared=services.shared,
        )
        once = self._made_once.setdefault(instance.name, MadeOnce(self._held.child()))
        calls = Calls(
            context, self._tenant.backlog, once, services.tracer, substitutes.find_answerer
        )
        return calls if substitutes.wrap_calls is None else substitutes.wrap_calls(instance, calls)

    def note_refusal(self, dispatch: int, failure: Failure) -> None:
        self.dispatcher.note_refusal(dispatch, failure)

    def forget(self, instance: Instance) -> None:
        self.instances.pop(instance.number, None)
        if held := self._held_by.pop(instance.number, None):
            held.close()
        if self.panes.of(instance.name) and self.mod_order.named(instance.name) is None:
            self.panes.on_gone(instance.name)  # It opened them after it left the chain.
