"""From a tenant's document to the mods that its sessions load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from modhost._base.errors import LoadError
from modhost._base.grants import Grants
from modhost._base.log import log
from modhost._base.records import Tier
from modhost._base.shares import Share
from modhost._dispatch.mod_order import in_chain_order
from modhost._instances.program import ModSpec, Register
from modhost._lifecycle.parts import Services
from modhost._packages import Package
from modhost._packages.uploads import Upload, read_upload
from modhost._store import tenants as tables
from modhost._tenants.document import STARTING_LIMITS, Document, ModVersion, Slot
from modhost._tenants.sealing import Sealer
from modhost_abi.limits import Limits
from modhost_abi.wire.records import TIERS

HOSTS_FAULT = "the host could not load its own mods; its log says why"


@dataclass(frozen=True, kw_only=True, slots=True)
class HostMod:
    """One of the embedder's own, which every session loads first."""

    source: Package | Register
    options: Mapping[str, Any] = field(repr=False)
    grants: Grants
    tier: Tier
    id: str | None
    name: str | None
    skips: bool


@dataclass(frozen=True, slots=True, eq=False)
class Shadow:
    spec: ModSpec
    sample: float
    active: ModSpec | None  # The version that it is compared with.
    above: frozenset[str]  # The names of the mods that would come before it in the chain.
    dependencies: tuple[ModSpec, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Setup:
    """What a tenant's sessions should have, at one revision of its document."""

    limits: Limits
    own: tuple[ModSpec, ...] = ()  # The embedder's.
    installed: tuple[ModSpec, ...] = ()
    shadows: tuple[Shadow, ...] = ()
    by_stamp: Mapping[str, ModSpec] = field(default_factory=dict)

    @property
    def specs(self) -> tuple[ModSpec, ...]:
        return self.own + self.installed

    def blames_the_host(self, error: LoadError) -> bool:
        """Whether one of the embedder's own mods failed. What that says is not for a tenant."""
        return any(spec.name == error.mod for spec in self.own)

    def holds_under(self, limits: Limits) -> bool:
        """Whether mods that started with its limits may go on running under these."""
        return all(getattr(limits, name) == getattr(self.limits, name) for name in STARTING_LIMITS)

    @property
    def size(self) -> int:
        sources = (spec.program.package.source for spec in self.by_stamp.values())
        return sum(len(file) for source in sources for file in source.files.values())


class SetupMaker:
    """One host's."""

    def __init__(
        self, services: Services, host_mods: Sequence[HostMod], sealer: Sealer, skips: bool
    ) -> None:
        self.host_mods = host_mods
        self._services = services
        self._sealer = sealer
        self._skips = skips

    def limits(self, document: Document) -> Limits:
        return self._services.limits.changed(document.limits)

    async def resolve(
        self, share: Share, document: Document, earlier: Setup | None, read: dict[str, Package]
    ) -> Setup:
        """Specs of `earlier` are kept as they are, which tells a session that it has them already.
        `read` holds packages by the digest of their upload, and gains those that are fetched."""
        limits = self.limits(document)
        earlier = earlier if earlier and earlier.holds_under(limits) else None
        own = earlier.own if earlier else [await self._own(share, each) for each in self.host_mods]
        by_stamp: dict[str, ModSpec] = {}

        async def spec_of(slot: Slot, number: int) -> ModSpec:
            version = slot.kept(number)
            known = earlier.by_stamp.get(version.stamp) if earlier else None
            by_stamp[version.stamp] = known or await self._spec(share, slot.id, version, read)
            return by_stamp[version.stamp]

        slots = document.slots
        active = {slot.id: await spec_of(slot, slot.active) for slot in slots if slot.active}
        shadows = []
        for slot in slots:
            try:
                if slot.shadow:
                    chosen = active | {slot.id: await spec_of(slot, slot.shadow)}
                    chain = [*own, *(chosen[each.id] for each in slots if each.id in chosen)]
                    shadows.append(_shadow(chosen[slot.id], slot, active.get(slot.id), chain))
            except LoadError as error:  # A shadow must not be what makes a session refuse.
                log.warning("shadow not loaded", tenant=share.tenant, reason=str(error))
        installed = tuple(active.values())
        return Setup(limits, tuple(own), installed, tuple(shadows), by_stamp)

    async def package(self, share: Share, version: ModVersion, read: dict[str, Package]) -> Package:
        if version.content not in read:
            content = await self.content(share.tenant, version)
            work = partial(read_upload, Upload(version.filename, content), self._services.limits)
            read[version.content] = await self._services.programs.read_with(share, work)
        return read[version.content]

    async def content(self, tenant: str, version: ModVersion) -> bytes:
        store = self._services.store
        content = await store.run(tenant, lambda sql: tables.package(sql, tenant, version.content))
        if content is None:
            raise LoadError(f"{version.name}: version {version.number} has just been deleted")
        return content

    async def _spec(
        self, share: Share, id: str, version: ModVersion, read: dict[str, Package]
    ) -> ModSpec:
        package = await self.package(share, version, read)
        options = version.options | self._sealer.unseal(share.tenant, id, version.sealed)
        grants = Grants(**version.grants)
        return ModSpec(
            program=await self._services.programs.program(share, package, options, grants),
            source=package,
            options=options,
            id=id,
            tier=TIERS.index(version.tier),
            grants=grants,
            skips=self._skips,
            standing=True,
            version=version.number,
            revision=version.revision,
        )

    async def _own(self, share: Share, mod: HostMod) -> ModSpec:
        programs = self._services.programs
        program = await programs.program(share, mod.source, mod.options, mod.grants, mod.name)
        return ModSpec(
            program=program,
            source=mod.source,
            options=mod.options,
            id=mod.id or program.package.name,
            tier=TIERS.index(mod.tier),
            grants=mod.grants,
            skips=mod.skips,
            standing=True,
        )


def _shadow(spec: ModSpec, slot: Slot, active: ModSpec | None, specs: list[ModSpec]) -> Shadow:
    chain = in_chain_order(specs, lambda each: (each.name, each.tier, each.dependencies))
    above = frozenset(each.name for each in chain[: chain.index(spec)])
    needed = set(spec.dependencies)
    for _ in specs:  # Each round finds the dependencies of the last round's.
        needed.update(*(each.dependencies for each in specs if each.name in needed))
    dependencies = tuple(each for each in specs if each.name in needed and each is not spec)
    return Shadow(spec, slot.sample, active, above, dependencies)
