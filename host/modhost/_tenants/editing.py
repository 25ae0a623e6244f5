"""Changes a tenant's document: edit a copy, load the result on trial, and only then save it."""

import copy
import hashlib
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import msgspec

from modhost._base.errors import CallError, LoadError
from modhost._base.grants import Grants
from modhost._base.raised import ADAPTER_EVENTS, unraised
from modhost._base.records import Tier
from modhost._instances.program import ModSpec
from modhost._packages import Package
from modhost._packages.uploads import Upload, read_upload
from modhost._store import now_ms
from modhost._store import tenants as tables
from modhost._store.database import Sql, digest
from modhost._tenants.document import Document, ModVersion, Slot, shadow_space
from modhost._tenants.following import TenantMods
from modhost._tenants.inert import TrialSettings, try_out
from modhost._tenants.registry import Registry
from modhost._tenants.setups import Setup
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, checked

_Result = TypeVar("_Result")
_ATTEMPTS = 20
_OPTION_BYTES = 256 << 10
_MOST_WARNINGS = 20


class Change:
    """One attempt at a change."""

    def __init__(
        self,
        registry: Registry,
        mods: TenantMods,
        document: Document,
        based_on: int,
        trial: TrialSettings,
    ) -> None:
        self.document = document
        self.based_on = based_on  # That document's revision.
        self.limits = registry.resolver.limits(document)
        self.added: dict[str, bytes] = {}
        self.tried: Setup | None = None
        self._registry = registry
        self._mods = mods
        self._trial = trial
        self._read: dict[str, Package] = {}

    async def add_version(
        self,
        slot: Slot,
        code: "ReadUpload | ModVersion",
        options: Mapping[str, Any] | None,
        grants: Grants | None,
        tier: Tier | None,
    ) -> int:
        """What is None is taken from the current version. Returns the new one's number."""
        if isinstance(code, ReadUpload):
            self._read[code.content], self.added[code.content] = code.package, code.upload.content
            package, filename, size = code.package, code.upload.filename, len(code.upload.content)
        else:
            package = await self._registry.resolver.package(self._mods.share, code, self._read)
            filename, size = code.filename, code.size
        base, tenant = slot.current, self._mods.name
        plain, secret = self._options(slot, package, options)
        slot.latest += 1
        version = ModVersion(
            number=slot.latest,
            stamp=os.urandom(12).hex(),
            created_ms=now_ms(),
            revision=self.based_on,
            name=package.name,
            dependencies=package.dependencies,
            filename=filename,
            content=code.content,
            size=size,
            tier=tier or (base.tier if base else "user"),
            grants=base.grants if base and grants is None else asdict(grants or Grants()),
            options=plain,
            sensitive=tuple(secret),
            sealed=self._registry.sealer.seal(tenant, slot.id, secret),
        )
        slot.versions.append(version)
        return version.number

    async def try_out(self, slot: Slot | None = None, number: int = 0) -> None:
        """Raise `LoadError` unless all the mods load, with that version as its id's active one."""
        self.document.prune(self.limits)  # What cannot fit is not worth loading.
        slots = [copy.copy(each) for each in self.document.slots]
        for each in slots:
            each.shadow = None
            if slot is not None and each.id == slot.id:
                each.active = number
        setup, blocked = await self._load(Document(slots, self.document.limits))
        mods = self._mods
        kept = dict(setup.by_stamp)
        if mods.latest and mods.latest.holds_under(setup.limits):
            kept |= mods.latest.by_stamp
        self.tried = Setup(setup.limits, setup.own, by_stamp=kept)
        if slot is not None:
            version = slot.kept(number)
            warnings = _warnings(setup.by_stamp[version.stamp], blocked.get(slot.id, []))
            noted = tuple(text[:500] for text in islice(warnings, _MOST_WARNINGS))
            slot.versions[slot.versions.index(version)] = msgspec.structs.replace(
                version, warnings=noted
            )

    async def check_harmless(self, when: str) -> None:
        """Raise `LoadError` if mods that load now would not load after this change. Where they do
        not load now either, the change may be a step towards mending that."""
        if not any(slot.active for slot in self.document.slots):
            return
        try:
            await self._load(self.document)
        except LoadError as error:
            try:
                await self._load((await self._mods.read())[1])
            except LoadError:
                return
            raise LoadError(f"{when}, sessions would refuse: {error}") from error.__cause__

    async def _load(self, document: Document) -> tuple[Setup, dict[str, list[str]]]:
        """Also returns the calls that were blocked, by mod id."""
        registry, mods = self._registry, self._mods
        setup = await registry.resolver.resolve(mods.share, document, mods.latest, self._read)
        bill = partial(registry.metering.watch, mods.account)
        return setup, await try_out(registry.supervisor, mods.name, self._trial, setup, bill)

    def _options(
        self, slot: Slot, package: Package, given: Mapping[str, Any] | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The plain ones and the sensitive ones. A settings form is never shown a secret, so one
        that is left out is kept, for as long as the code still declares it sensitive."""
        base, declared = slot.current, package.manifest.user_config
        sensitive = {key for key, option in declared.items() if option.sensitive}
        options = dict(base.options if base and given is None else given or {})
        if base and (omitted := sensitive.intersection(base.sensitive) - options.keys()):
            earlier = self._registry.sealer.unseal(self._mods.name, slot.id, base.sealed)
            options |= {key: earlier[key] for key in omitted}
        try:
            options = checked(options, _OPTION_BYTES).copy()
        except InvalidShape as invalid:
            why = str(invalid).replace("Limits.message_bytes", "the most")
            raise LoadError(f"{slot.id}: its options cannot be kept: {why}") from None
        return (
            {key: value for key, value in options.items() if key not in sensitive},
            {key: options[key] for key in sorted(sensitive) if options.get(key) not in (None, "")},
        )


def _warnings(spec: ModSpec, blocked: list[str]) -> Iterator[str]:
    scan = spec.program.scan
    for call in blocked:
        yield f"the trial did not make its call of $.{call}"
    raised = [*ADAPTER_EVENTS, *(["command.run"] if scan.commands else [])]
    for event in unraised(scan.events if spec.refuses else [], raised):
        yield f"no adapter raises {event}, so its guard runs only where the server dispatches that"
    yield from (str(problem) for problem in scan.problems if problem.warning)
    yield from spec.program.package.warnings


class ReadUpload:
    """An upload that has been read. Making one blocks."""

    def __init__(self, upload: Upload, limits: Limits) -> None:
        self.upload = upload
        self.package = read_upload(upload, limits)
        # The name is part of it, since that can decide a mod's language and its own name.
        hashed = hashlib.sha256(upload.filename.encode() + b"\0")
        hashed.update(upload.content)
        self.content = hashed.hexdigest()


async def change(
    registry: Registry,
    mods: TenantMods,
    trial: TrialSettings,
    make: Callable[[Change], Awaitable[_Result]],
) -> _Result:
    """`make` is run again, on the newer document, if another host saves one first."""
    async with mods.changing:
        for _ in range(_ATTEMPTS):
            based_on, document = await mods.read()
            shadows = {slot.id: slot.shadow for slot in document.slots if slot.shadow}
            edit = Change(registry, mods, document, based_on, trial)
            result = await make(edit)
            # Each trial of a shadow begins with an empty store.
            now = {slot.id: slot.shadow for slot in document.slots}
            ended = [shadow_space(id) for id in shadows if now.get(id) != shadows[id]]
            try:
                revision = await _save(registry, mods.name, edit)
            except tables.Conflict:
                continue
            registry.note_change(digest(mods.name), revision, edit.tried)
            break
        else:
            raise LoadError("other servers keep changing this tenant's mods; try again")
    await mods.update_newest()
    if ended:
        with suppress(CallError):  # The change is made, and must not seem to have failed.
            await registry.store.erase(mods.name, ended)
    return result


async def _save(registry: Registry, tenant: str, edit: Change) -> int:
    def save(sql: Sql) -> int:
        text, kept = msgspec.json.encode(edit.document), edit.document.contents()
        with sql.transaction():
            return tables.save(sql, tenant, edit.based_on, text, edit.added, kept)

    return await registry.store.run(tenant, save)
