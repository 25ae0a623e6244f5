"""A tenant's installed mods, as the embedder manages them."""

import base64
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

import anyio.lowlevel
import msgspec

from modhost._base.choices import check_choice
from modhost._base.grants import Grants
from modhost._base.records import Record, Tier, Usage
from modhost._dispatch.mod_order import in_chain_order
from modhost._packages import Package
from modhost._packages.marketplace import find_plugin
from modhost._packages.uploads import Upload, upload_of_bytes, upload_of_path
from modhost._store import tenants as tables
from modhost._store.database import Sql, digest
from modhost._tenants.document import (
    PLAN_LIMITS,
    STARTING_LIMITS,
    Document,
    ModVersion,
    Slot,
    check_id,
    shadow_space,
)
from modhost._tenants.editing import Change, ReadUpload, change
from modhost._tenants.following import TenantMods
from modhost._tenants.inert import TrialSettings
from modhost._tenants.registry import Registry
from modhost_abi.limits import Limits
from modhost_abi.wire.records import TIERS

_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True, slots=True)
class InstalledMod:
    """One version of an installed mod. Its text is the tenant's, so escape it where it goes."""

    id: str
    name: str
    version: int
    active: bool
    shadow: bool
    tier: Tier
    filename: str
    created: float  # Seconds since the epoch.
    options: dict[str, Any] = field(hash=False)  # All but the sensitive ones.
    sensitive: tuple[str, ...]  # The names of those that are set.
    grants: Grants
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class TenantUsage(Usage):
    """Over all hosts and restarts."""

    period_cpu_ms: float = 0  # What counts against `Limits.cpu_quota_ms` now.


class Tenant:
    """Made by `Host.tenant`. A method that raises `LoadError` has changed nothing, and its message
    may be shown to the tenant. One that returns has reached this host's open sessions."""

    def __init__(self, name: str, trial: TrialSettings, registry: Callable[[], Registry]) -> None:
        self.name = name
        self._trial = trial
        self._registry = registry

    def __repr__(self) -> str:
        return f"<Tenant {self.name!r}>"

    async def install(
        self,
        source: bytes | str | os.PathLike[str],
        *,
        id: str,
        filename: str | None = None,
        plugin: str | None = None,
        options: Mapping[str, Any] | None = None,
        grants: Grants | None = None,
        tier: Tier | None = None,
        shadow: bool = False,
        sample: float = 1,
    ) -> InstalledMod:
        """Add a version of the mod with this `id`, if it passes a trial load, and make it active.

        `source` is a path, as for `Session.load`, or a file's bytes with its `filename`, or a
        marketplace's folder with the name of a `plugin`. `id` names the mod's store and its place
        in the chain. Options, grants and tier that are left out stay as they are. With `shadow`
        it only hears a `sample` of the events, beside the active version.
        """
        check_id(id)
        _check_sample(sample)
        _check_settings(options, grants)
        if tier is not None:
            check_choice("tier", tier, Tier)
        services = self._registry().supervisor.services
        get = _reader(source, filename, plugin, services.limits)
        with self._mods() as mods:
            code = await services.programs.read_with(
                mods.share, lambda: ReadUpload(get(), services.limits)
            )

        async def add(edit: Change) -> InstalledMod:
            slot = edit.document.slot_for(id, edit.limits)
            number = await edit.add_version(slot, code, options, grants, tier)
            return await _promote(edit, slot, number, sample if shadow else None)

        return await self._change(add)

    async def configure(
        self, id: str, *, options: Mapping[str, Any] | None = None, grants: Grants | None = None
    ) -> InstalledMod:
        """Make a new version of the active code, with other options or grants. `options` replace
        all the old ones, except that a sensitive one stays unless it is given, or set to None."""
        _check_settings(options, grants)

        async def add(edit: Change) -> InstalledMod:
            slot = edit.document.installed(id)
            number = await edit.add_version(slot, slot.serving, options, grants, None)
            return await _promote(edit, slot, number, None)

        return await self._change(add)

    async def activate(self, id: str, version: int) -> InstalledMod:
        """Promote a shadow, or roll back. The version brings its own options and grants."""
        return await self._change(
            lambda edit: _promote(edit, edit.document.installed(id), version, None)
        )

    async def shadow(self, id: str, version: int | None, *, sample: float = 1) -> None:
        """Make a kept version the shadow, or with None have no shadow."""
        _check_sample(sample)

        async def choose(edit: Change) -> None:
            slot = edit.document.installed(id)
            if version is None:
                slot.shadow = None
            else:
                await _promote(edit, slot, version, sample)

        await self._change(choose)

    async def order(self, ids: Iterable[str]) -> None:
        """Give the ids of `mods()`, outermost first. Tiers and dependencies still come first."""
        listed = list(ids)

        async def reorder(edit: Change) -> None:
            edit.document.order(listed)
            await edit.try_out()

        await self._change(reorder)

    async def remove(self, id: str, *, erase: bool = False) -> None:
        """Delete all its versions. Its `$.store` is kept, unless `erase` is set. Raises
        `LoadError` if another of the tenant's mods would no longer load."""

        async def remove(edit: Change) -> int:
            edit.document.remove(id)
            await edit.check_harmless(f"without {id}")
            return edit.based_on

        revision = await self._change(remove)
        if erase:
            await self._registry().store.erase_removed(self.name, [id, shadow_space(id)], revision)

    async def mods(self) -> list[InstalledMod]:
        """The active versions in the order of the chain, each followed by its shadow, if any."""
        placed = [(slot, slot.current) for slot in (await self._document()).slots]
        ordered = in_chain_order(
            [(slot, version) for slot, version in placed if version],
            lambda pair: (pair[1].name, TIERS.index(pair[1].tier), pair[1].dependencies),
        )
        running = [(slot, slot.find(n)) for slot, _ in ordered for n in (slot.active, slot.shadow)]
        return [_describe(slot, version) for slot, version in running if version]

    async def versions(self, id: str) -> list[InstalledMod]:
        """Those that are kept, oldest first. Empty if the id is not installed."""
        slot = (await self._document()).find(id)
        return [_describe(slot, version) for version in slot.versions] if slot else []

    async def limits(self) -> Limits:
        return self._registry().resolver.limits(await self._document())

    async def set_limits(self, /, **limits: float | None) -> None:
        """Give the tenant other values than the host's for some `Limits`. None takes one back.
        Raises `LoadError` if one of its mods would no longer load."""
        if fixed := sorted(limits.keys() - PLAN_LIMITS):
            raise ValueError(
                f"{fixed[0]} is not a limit that can differ by tenant; "
                f"those are {', '.join(PLAN_LIMITS)}"
            )

        async def revise(edit: Change) -> None:
            merged = edit.document.limits | limits
            edit.document.limits = {key: each for key, each in merged.items() if each is not None}
            new = self._registry().resolver.limits(edit.document)  # Raises for a wrong value.
            if new.changes_from(edit.limits).keys() & STARTING_LIMITS:
                await edit.check_harmless("under these limits")

        await self._change(revise)

    async def usage(self) -> TenantUsage:
        """What other hosts have counted is a second or two behind."""
        limits = await self.limits()
        with self._mods() as mods:
            account = mods.account
            account.set_limits(limits)
            await self._registry().metering.settle(account)
            cpu, awaited, idle = (microseconds / 1000 for microseconds in account.saved[:3])
            return TenantUsage(cpu, awaited, idle, account.period_cpu_ms)

    async def records(self) -> list[Record]:
        """The latest from all hosts, oldest first, for the tenant to read. Plain passes, the
        records of the embedder's own mods and the contents of events are left out."""
        registry, name, most = self._registry(), self.name, (await self.limits()).kept_records

        def read(sql: Sql) -> list[Record]:
            batches = tables.recent_records(sql, name)
            found = [x for each in batches for x in msgspec.json.decode(each, type=list[Record])]
            return sorted(found, key=lambda record: record.time)[-most:]

        with self._mods() as mods:
            await registry.metering.settle(mods.account)
        return await registry.store.run(name, read)

    async def export(self) -> dict[str, Any]:
        """All that the store holds of the tenant, as JSON-shaped data, except the values of
        sensitive options. `files` has each upload in base64, under its versions' `file`."""
        registry, document = self._registry(), await self._document()
        mods, files = [], {}
        for slot in document.slots:
            for version in slot.versions:
                mods.append(
                    msgspec.to_builtins(_describe(slot, version)) | {"file": version.content}
                )
                if version.content not in files:
                    content = await registry.resolver.content(self.name, version)
                    files[version.content] = await _in_base64(content)
        return {
            "mods": mods,
            "files": files,
            "limits": document.limits,
            "store": await registry.store.export(self.name),
            "usage": asdict(await self.usage()),
            "records": [asdict(record) for record in await self.records()],
        }

    async def erase(self) -> None:
        """Delete all of that. Close the tenant's sessions first: they go on without its mods."""
        registry, name = self._registry(), self.name

        def erase(sql: Sql) -> int:
            with sql.transaction():
                return tables.erase(sql, name)

        with self._mods() as mods:
            async with mods.changing:
                await registry.metering.forget(mods.account)
                registry.note_change(digest(name), await registry.store.run(name, erase))
            await mods.update_newest()
            mods.latest = replace(mods.latest, by_stamp={}) if mods.latest else None
        await registry.store.erase(name)

    async def _active_package(self, id: str) -> Package:
        slot = (await self._document()).installed(id)
        with self._mods() as mods:
            return await self._registry().resolver.package(mods.share, slot.serving, {})

    def _mods(self) -> AbstractContextManager[TenantMods]:
        return self._registry().tenant(self.name)

    async def _document(self) -> Document:
        with self._mods() as mods:
            return (await mods.read())[1]

    async def _change(self, make: Callable[[Change], Awaitable[_Result]]) -> _Result:
        with self._mods() as mods:
            return await change(self._registry(), mods, self._trial, make)


async def _promote(edit: Change, slot: Slot, number: int, sample: float | None) -> InstalledMod:
    """Make a version active, or with a `sample` the shadow."""
    if sample is None:
        slot.activate(number)
    else:
        slot.start_shadow(number, sample)
    await edit.try_out(slot, number)
    return _describe(slot, slot.kept(number))


def _reader(
    source: bytes | str | os.PathLike[str], filename: str | None, plugin: str | None, limits: Limits
) -> Callable[[], Upload]:
    if not isinstance(filename, str | None):
        raise TypeError(f"filename must be text, not {type(filename).__name__}")
    if isinstance(source, bytes | bytearray | memoryview):
        if plugin is not None:
            raise ValueError("plugin= needs a marketplace's folder, not bytes")
        given = upload_of_bytes(filename, bytes(source))
        return lambda: given

    def read() -> Upload:
        upload = upload_of_path(find_plugin(path, plugin, limits) if plugin else path, limits)
        return upload if filename is None else upload_of_bytes(filename, upload.content)

    path = os.path.abspath(source)
    return read


def _describe(slot: Slot, version: ModVersion) -> InstalledMod:
    return InstalledMod(
        id=slot.id,
        name=version.name,
        version=version.number,
        active=version.number == slot.active,
        shadow=version.number == slot.shadow,
        tier=version.tier,
        filename=version.filename,
        created=version.created_ms / 1000,
        options=msgspec.to_builtins(version.options),
        sensitive=version.sensitive,
        grants=Grants(**version.grants),
        warnings=version.warnings,
    )


def _check_settings(options: object, grants: object) -> None:
    if not isinstance(options, Mapping | None):
        raise TypeError(f"options must be a dict, not {type(options).__name__}")
    if not isinstance(grants, Grants | None):
        raise TypeError(f"grants must be a modhost.Grants, not {type(grants).__name__}")


def _check_sample(sample: float) -> None:
    if not isinstance(sample, int | float) or not 0 < sample <= 1:
        raise ValueError(f"sample is a share of the events, above 0 and at most 1, not {sample!r}")


async def _in_base64(content: bytes) -> str:
    """In parts, since encoding holds the interpreter's lock even in a thread."""
    parts, step = [], 3 << 18
    for at in range(0, len(content), step):
        parts.append(base64.b64encode(content[at : at + step]).decode())
        await anyio.lowlevel.checkpoint()
    return "".join(parts)
