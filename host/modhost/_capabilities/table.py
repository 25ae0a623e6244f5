"""Finds who answers each `$` call, and what the call resolves to."""

from collections.abc import Iterable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from modhost._base.errors import CallError, ModhostError
from modhost._base.shares import Share
from modhost._capabilities.capability import (
    Answerer,
    ApiCall,
    AskEmbedder,
    Capability,
    Context,
    Fields,
)
from modhost._capabilities.embedder import embedder_for
from modhost_abi.events.catalogue import NOUNS
from modhost_abi.events.event import Event
from modhost_abi.values import InvalidShape, Value, encode
from modhost_abi.wire.kinds import INVOKE
from modhost_abi.wire.records import Ancestry, Rejection

_PLAIN = Capability()  # Whoever provides it gets the call as it was made.
_imported: dict[str, Mapping[str, Capability]] = {}


def capability_named(name: str) -> Capability:
    noun, _, method = name.partition(".")
    if noun not in NOUNS:
        return _PLAIN
    if noun not in _imported:
        module = f"{__package__}.nouns.{noun}"
        _imported[noun] = import_module(module).CAPABILITIES if find_spec(module) else {}
    return _imported[noun].get(method, _PLAIN)


def has_answer(name: str) -> bool:
    """Whether the host can answer a call by itself."""
    return name == "http.fetch" or capability_named(name).answer is not None  # See `import_ahead`.


async def import_ahead(calls: Iterable[str], share: Share) -> None:
    """Importing httpx at a mod's first fetch would hold up the loop."""
    if "http.fetch" in calls and "http" not in _imported:
        await share.in_thread(capability_named, "http.fetch")


def answerer_for(capability: Capability, context: Context, call: ApiCall, event: Event) -> Answerer:
    if capability.sealed and capability.answer is not None:
        return capability.answer
    if not event.op:
        if capability.answer is not None and event.name not in context.callbacks.cores:
            return capability.answer
        return partial(_engine_event, capability, event)
    # A mod needs no grant for a method of its own, so that must never lead to the embedder's core.
    if call.name in call.sender.chain.added and not context.callbacks.provider_of(call.name):
        return _added
    if embedder := embedder_for(context, call.name):
        return partial(_provided, capability, embedder)
    return capability.answer or _unserved


def resolution(
    capability: Capability, context: Context, event: Event, e: Fields, result: Value
) -> Value | None:
    """What the call resolves to, given what its chain answered."""
    if capability.resolve is None and not event.op:
        return result
    answer = result.data
    if answer.get("deny") is not None:
        raise CallError(answer["deny"], "denied")
    return (capability.resolve or value_in)(context, e, answer)


def value_in(context: Context, e: Fields, answer: Fields) -> Value | None:
    absent = answer.get("isAbsent") and answer["value"] is None
    return None if absent else encode(answer["value"])


async def _engine_event(
    capability: Capability, event: Event, context: Context, call: ApiCall, e: Fields
) -> Value:
    if capability.recheck is not None:
        try:
            capability.recheck(e)
        except InvalidShape as invalid:
            raise CallError(str(invalid), "invalid") from None
    return await context.cores.bottom_for(event, None, call.sender)(encode(e), None)


async def _provided(
    capability: Capability, embedder: AskEmbedder, context: Context, call: ApiCall, e: Fields
) -> Value | None:
    if capability.provided is not None:
        return context.value(await capability.provided(embedder, e, context.limits))
    return context.value(await embedder(e))


async def _added(context: Context, call: ApiCall, e: Fields) -> Value | None:
    """A method that a mod added runs in that mod, and its own calls are that mod's."""
    owner, above = call.sender.chain.added[call.name], call.sender.ancestry
    ancestry = Ancestry(0, above.depth, above.managed)
    outcome = await owner.invoke(INVOKE, encode([e]), ancestry, owner.methods[call.name])
    if isinstance(outcome, Rejection):
        if owner.native is not None and outcome.name != CallError.__name__:
            # It is the embedder's exception, so like a provider's it goes only to the log.
            raise ModhostError(owner.reporter.hide(f"{owner.name} {outcome.failure}"))
        raise CallError(owner.reporter.hide(outcome.message), "failed")
    answer = outcome.data if outcome else None
    if not isinstance(answer, dict) or "value" not in answer:
        raise CallError(f"{owner.name} gave no value", "failed")
    return None if answer.get("isAbsent") else encode(answer["value"])


def _unserved(context: Context, call: ApiCall, e: Fields) -> None:
    raise CallError(f'this host does not serve it; see Host.provide("{call.name}")', "unserved")
