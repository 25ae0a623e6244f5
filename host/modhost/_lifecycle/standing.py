"""Gives a session the mods that it does not load itself: the host's own, and its tenant's."""

from collections import Counter
from collections.abc import Iterator, Sequence

from modhost._base.errors import LoadError
from modhost._instances.program import ModSpec
from modhost._lifecycle.session import SessionState


async def arrange(session: SessionState, specs: Sequence[ModSpec]) -> None:
    """Make these its standing mods, in this order, or raise `LoadError` part of the way. No mod
    leaves before all the others are there, so a dispatch meanwhile meets the old or the new."""
    await session.ready()
    process, kills = session.worker.process, session.tenant.worker_kills
    try:
        await _arrange(session, specs)
    except LoadError:
        if process.alive or session.tenant.worker_kills > kills:
            raise
        await session.ready()  # The worker died, through no fault of these mods.
        await _arrange(session, specs)


async def _arrange(session: SessionState, specs: Sequence[ModSpec]) -> None:
    present = {mod.spec.name: mod for mod in session.loaded if mod.spec.standing}
    names = _distinct_names(specs)
    leaving = [name for name in present if name not in names]
    mod_order = session.parts.mod_order
    mod_order.put_first([*names, *leaving])
    mod_order.outgoing = outgoing = {name for name, mod in present.items() if mod.spec not in specs}
    for spec in _in_load_order(specs):
        outgoing.discard(spec.name)
        try:
            if (mod := present.get(spec.name)) is None:
                await session.add(spec)
            elif mod.spec is not spec:
                await mod.replace(spec)
        except LoadError as error:
            error.mod = spec.name
            raise
    for name in leaving:
        present[name].retire()
    mod_order.outgoing = ()


def _distinct_names(specs: Sequence[ModSpec]) -> list[str]:
    names, ids = [spec.name for spec in specs], [spec.id for spec in specs]
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise LoadError(f"{name}: another plugin of that name loads first")
    if len(set(ids)) < len(ids):
        id = Counter(ids).most_common(1)[0][0]
        raise LoadError(f"another mod here has the id {id!r}, and so its store")
    return names


def _in_load_order(specs: Sequence[ModSpec]) -> Iterator[ModSpec]:
    """Mods come before those whose loading or calls they may judge, since a `session.start` can
    make calls. A dependency comes before its dependents."""
    waiting = sorted(specs, key=lambda x: (not x.is_the_hosts, not x.managed, not _oversees(x)))
    while waiting:
        first, absent = waiting[0], {spec.name: spec for spec in waiting}
        # Only what the next mod needs may pass it. Each name is followed once, in case of a circle.
        while needed := [name for name in first.dependencies if name in absent]:
            first = absent.pop(needed[0])
        waiting.remove(first)
        yield first


def _oversees(spec: ModSpec) -> bool:
    return spec.grants.intercept or spec.grants.allows_event("plugin.register", True)
