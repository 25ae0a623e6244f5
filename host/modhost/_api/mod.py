"""A loaded mod, as the embedder sees it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from modhost._base.records import Status, Tier, Usage

if TYPE_CHECKING:
    from modhost._mods.resident import Resident


class Mod:
    """Returned by `Session.load`."""

    def __init__(self, resident: "Resident") -> None:
        self._resident = resident

    def __repr__(self) -> str:
        return f"<Mod {self.name} of {self.tenant!r}, {self.status}>"

    @property
    def name(self) -> str:
        return self._resident.name

    @property
    def id(self) -> str:
        """Names its `$.store`, within its tenant."""
        return self._resident.id

    @property
    def tenant(self) -> str:
        return self._resident.household.tenant.name

    @property
    def tier(self) -> Tier:
        return self._resident.tier_name

    @property
    def environment(self) -> int:
        """The number of its sandbox. Each fresh copy gets a new one."""
        return self._resident.successor_number or self._resident.copy.number

    @property
    def digest(self) -> str:
        """Identifies the content of the version that is loaded."""
        return self._resident.copy.program.package.digest

    @property
    def status(self) -> Status:
        return self._resident.status

    @property
    def guard(self) -> bool:
        """Whether a failure of its hooks refuses the event. Otherwise they are skipped."""
        return self._resident.copy.permissions.refuses

    @property
    def refusing(self) -> bool:
        """Whether it is a guard that cannot run, and so refuses all that it might have matched."""
        return self.status != "unloaded" and self.guard and self._resident.copy.down is not None

    @property
    def usage(self) -> Usage:
        """Since it was loaded, over all its copies."""
        resident = self._resident
        return Usage.total([resident.past, *(copy.account() for copy in resident.copies)])

    async def reload(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Read it again, or from `source`, and swap it in with no gap. This also revives a mod
        that crashed. If it raises `LoadError`, the old version stays."""
        await self._resident.reload(source, options)

    async def unload(self) -> None:
        """Take it out of the chain. A guard stops refusing; its `$.store` is kept."""
        if self.status != "unloaded":
            self._resident.household.check_open()
            self._resident.unload()
