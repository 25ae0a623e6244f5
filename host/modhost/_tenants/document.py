"""All that a tenant has installed, as the store keeps it, and the rules for changing that.

Nothing here does I/O. The JSON of `Document` is part of the store's schema.
"""

import re
from typing import Any

import msgspec

from modhost._base.errors import LoadError
from modhost._base.records import Tier
from modhost_abi.limits import Limits

_ID = re.compile(r"\w[\w.-]{0,127}")
_ALL_OPTIONS_BYTES = 1 << 20  # Every host decodes the whole document at each change.
# The limits that can differ by tenant. A mod is given the first kind when it starts.
STARTING_LIMITS = (
    *("hook_ms", "handler_ms", "memory_bytes", "tenant_memory_bytes"),
    *("calls_per_hook", "calls_per_second", "pending_calls", "timers", "hooks", "registrations"),
    *("fs_bytes", "http_ms", "http_bytes", "process_ms", "processes", "model_tokens"),
)
PLAN_LIMITS = (
    *STARTING_LIMITS,
    *("cpu_quota_ms", "cpu_quota_period_ms", "queued_dispatches", "tenant_environments"),
    *("installed_mods", "installed_bytes", "kept_versions", "kept_records"),
    *("shadow_events_per_second", "store_bytes", "store_queue_bytes"),
)


class ModVersion(msgspec.Struct, kw_only=True, frozen=True):
    """Code with its options and grants. It never changes, so a rollback restores all three."""

    number: int
    stamp: str  # Random. Unlike the number, it differs after a removal and a new install.
    created_ms: int
    revision: int = 0  # That of the document to which it was added.
    name: str
    dependencies: tuple[str, ...]
    filename: str
    content: str  # The digest under which the upload is kept.
    size: int
    tier: Tier
    grants: dict[str, Any]
    options: dict[str, Any]  # All but the sensitive ones.
    sensitive: tuple[str, ...]  # The names of those, whose values are in `sealed`.
    sealed: bytes
    warnings: tuple[str, ...] = ()


class Slot(msgspec.Struct, kw_only=True):
    """One id's place in the chain."""

    id: str
    versions: list[ModVersion] = []  # Oldest first.
    latest: int = 0  # The highest number ever given.
    active: int | None = None
    shadow: int | None = None
    sample: float = 1  # The share of events that the shadow hears.

    def find(self, number: int | None) -> ModVersion | None:
        return next((each for each in self.versions if each.number == number), None)

    def kept(self, number: int) -> ModVersion:
        if (version := self.find(number)) is None:
            numbers = ", ".join(str(each.number) for each in self.versions)
            raise LoadError(f"{self.id} has no version {number!r:.20}; it has {numbers}")
        return version

    @property
    def serving(self) -> ModVersion:
        if self.active is None:
            raise LoadError(f"{self.id} has no active version; activate one, or install it again")
        return self.kept(self.active)

    @property
    def current(self) -> ModVersion | None:
        """The version from which a new one takes what it is not given."""
        return self.find(self.active) or (self.versions[-1] if self.versions else None)

    def activate(self, number: int) -> None:
        self.active = self.kept(number).number
        if self.shadow == number:
            self.shadow = None

    def start_shadow(self, number: int, sample: float) -> None:
        if number == self.active:
            raise LoadError(f"version {number} of {self.id} is active, so it cannot be its shadow")
        self.shadow, self.sample = self.kept(number).number, sample


class Document(msgspec.Struct):
    slots: list[Slot] = []  # Within a tier, in the order of the chain.
    limits: dict[str, int | float] = {}  # Those that differ from the host's.

    def find(self, id: str) -> Slot | None:
        return next((slot for slot in self.slots if slot.id == id), None)

    def installed(self, id: str) -> Slot:
        if (slot := self.find(id)) is None:
            raise LoadError(f"no mod is installed with the id {id!r:.140}")
        return slot

    def slot_for(self, id: str, limits: Limits) -> Slot:
        """A new id goes last."""
        if (slot := self.find(id)) is None:
            if len(self.slots) >= (most := limits.installed_mods):
                raise LoadError(f"{id}: Limits.installed_mods is {most}; remove a mod first")
            self.slots.append(slot := Slot(id=id))
        return slot

    def remove(self, id: str) -> None:
        slot = self.installed(id)
        self.slots.remove(slot)
        if removed := slot.find(slot.active):
            for other in self.slots:
                if (version := other.find(other.active)) and removed.name in version.dependencies:
                    raise LoadError(f"{other.id} depends on {id}; remove that first")

    def order(self, ids: list[str]) -> None:
        """An id whose only shadow has ended is in no listing, so it may be left out."""
        every = sorted(s.id for s in self.slots if s.active or s.shadow or s.id in ids)
        if sorted(ids, key=str) != every:
            raise LoadError(f"the order must name each installed id once: {', '.join(every)}")
        self.slots.sort(key=lambda slot: ids.index(slot.id) if slot.id in ids else len(ids))

    def contents(self) -> dict[str, int]:
        """The size of each upload that some version needs."""
        return {each.content: each.size for slot in self.slots for each in slot.versions}

    def prune(self, limits: Limits) -> None:
        """Make room by dropping the oldest versions that are neither active nor a shadow."""
        kept = [(slot, version) for slot in self.slots for version in slot.versions]
        sizes = {each.stamp: len(msgspec.json.encode(each.options)) for _, each in kept}
        for slot, version in sorted(kept, key=lambda pair: pair[1].created_ms):
            if version.number not in (slot.active, slot.shadow) and (
                len(slot.versions) > limits.kept_versions
                or sum(self.contents().values()) > limits.installed_bytes
                or sum(sizes.values()) > _ALL_OPTIONS_BYTES
            ):
                slot.versions.remove(version)
                del sizes[version.stamp]
        if (size := sum(self.contents().values())) > limits.installed_bytes:
            raise LoadError(
                f"the installed mods would take {size:,} bytes, and Limits.installed_bytes is "
                f"{limits.installed_bytes:,}; remove one, or make it smaller"
            )
        if sum(sizes.values()) > _ALL_OPTIONS_BYTES:
            raise LoadError(
                f"the installed mods' options would be over {_ALL_OPTIONS_BYTES:,} bytes together; "
                "put large data in a file of the mod"
            )


def check_id(id: object) -> None:
    if not isinstance(id, str) or not _ID.fullmatch(id):
        raise ValueError(
            f"id must be 1 to 128 letters, digits, dots, hyphens and underscores, not {id!r:.140}"
        )


def shadow_space(id: str) -> str:
    """The mod id under which a shadow's store is kept. No installed id holds an @."""
    return f"{id}@shadow"


def decode(text: bytes | None) -> Document:
    return Document() if text is None else msgspec.json.decode(text, type=Document)
