"""Sessions in which a tenant's mods have no effect outside: trial loads, and shadows."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from modhost._base.errors import CallError, LoadError
from modhost._base.log import log
from modhost._base.records import Caller
from modhost._capabilities.capability import Answerer, ApiCall, Capability, Context, Fields
from modhost._capabilities.table import answerer_for
from modhost._instances.program import ModSpec
from modhost._lifecycle.parts import SessionSettings, Substitutes
from modhost._lifecycle.session import SessionState
from modhost._lifecycle.standing import arrange
from modhost._lifecycle.supervisor import Supervisor
from modhost._lifecycle.tenants import TenantState
from modhost._store import Space
from modhost._tenants.setups import HOSTS_FAULT, Setup
from modhost_abi.events.event import Event
from modhost_abi.limits import Limits
from modhost_abi.values import Value

# The host's own answers to these stay inside the session. A provider's might not.
_CONTAINED = (
    *("store", "state", "clock", "env", "ui", "command", "tool", "session"),
    *("prompt", "audio", "theme", "settings"),
)
_TENANT_WIDE = "tenant_memory_bytes", "calls_per_second"
_NOT_MADE = "a trial load or a shadow makes no call with an outside effect"


class TrialSettings(NamedTuple):
    worker: Hashable | None
    context: Value


def open_inert(
    supervisor: Supervisor,
    tenant: str,
    worker: Hashable | None,
    settings: SessionSettings,
    space_for: Callable[[ModSpec], Space],
    on_blocked: Callable[[Caller, str], None],
    limits: Limits | None = None,
) -> SessionState:
    """`on_blocked` is told of each call that an installed mod was not allowed to make. The
    embedder's own mods may call out, since a policy may need to in order to judge."""

    def find(capability: Capability, context: Context, call: ApiCall, event: Event) -> Answerer:
        spec, name = context.instance.spec, call.name
        owner = None if context.callbacks.provider_of(name) else call.sender.chain.added.get(name)
        # A method that one of the embedder's mods added can do whatever that mod can.
        if spec.version is None or (owner is not None and owner.spec.version is not None):
            return answerer_for(capability, context, call, event)
        if capability.answer and name != "ui.ask" and name.partition(".")[0] in _CONTAINED:
            return capability.answer
        return partial(block, capability)

    def block(capability: Capability, context: Context, call: ApiCall, e: Fields) -> None:
        if capability.check_scope is not None:
            capability.check_scope(context, e)
        on_blocked(context.caller, call.name)
        raise CallError(_NOT_MADE, "unavailable")

    substitutes = Substitutes(find_answerer=find, space_for=space_for, limits=limits)
    return supervisor.open_session(tenant, worker, settings, substitutes)


async def try_out(
    supervisor: Supervisor,
    tenant: str,
    trial: TrialSettings,
    setup: Setup,
    bill: Callable[[TenantState], None],
) -> dict[str, list[str]]:
    """Load the mods as a session would, with their writes held and then dropped, or raise
    `LoadError`. Returns the calls that were blocked, by mod id."""
    store, blocked = supervisor.services.store, dict[str, list[str]]()

    def note(caller: Caller, call: str) -> None:
        if call not in (calls := blocked.setdefault(caller.mod_id, [])):
            calls.append(call)

    # The worker takes these from a tenant's newest mod, and holds its live ones to them too.
    live = supervisor.place(tenant, trial.worker)[0]
    differing = live.limits.changes_from(setup.limits) if live.sessions else {}
    limits = setup.limits.changed({x: differing[x] for x in _TENANT_WIDE if x in differing})
    session = open_inert(
        supervisor,
        tenant,
        trial.worker,
        SessionSettings(id="trial", context=trial.context, on_notice=lambda notice: None),
        lambda spec: store.space(tenant, spec.id, setup).staged(),
        note,
        limits,
    )
    bill(session.tenant)
    try:
        await _arrange_despite_blocks(session, setup.specs, blocked)
    except LoadError as error:
        if not setup.blames_the_host(error):
            raise
        log.warning("trial failed", tenant=tenant, reason=str(error))
        raise LoadError(HOSTS_FAULT) from error
    finally:
        session.close()
    return blocked


async def _arrange_despite_blocks(
    session: SessionState, specs: Sequence[ModSpec], blocked: dict[str, list[str]]
) -> None:
    """A guard whose `session.start` failed of a blocked call may well start in a real session."""
    while True:
        try:
            await arrange(session, specs)
            return
        except LoadError as error:
            stopped = [x for x in specs if x.name == error.mod and x.id in blocked and not x.skips]
            if not stopped or _NOT_MADE not in str(error):
                raise
            specs = [replace(each, skips=True) if each in stopped else each for each in specs]
