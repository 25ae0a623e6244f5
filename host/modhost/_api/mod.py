"""A loaded mod, as the embedder sees it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from modhost._base.errors import ModhostError
from modhost._base.grants import Grants
from modhost._base.records import Status, Tier, Usage
from modhost._lifecycle.watching import watch_files

if TYPE_CHECKING:  # A host imports the supervisor while its first worker starts.
    from modhost._lifecycle.loaded_mod import LoadedMod
    from modhost._lifecycle.session import SessionState


class Mod:
    """Returned by `Session.load`."""

    def __init__(self, session: SessionState, loaded: LoadedMod) -> None:
        self._session = session
        self._loaded = loaded

    def __repr__(self) -> str:
        return f"<Mod {self.name} of {self.tenant!r}, {self.status}>"

    @property
    def name(self) -> str:
        return self._loaded.spec.name

    @property
    def id(self) -> str:
        """Names its `$.store`, within its tenant."""
        return self._loaded.spec.id

    @property
    def version(self) -> int | None:
        """None unless its tenant has installed it."""
        return self._loaded.spec.version

    @property
    def tenant(self) -> str:
        return self._session.tenant.name

    @property
    def tier(self) -> Tier:
        return self._loaded.spec.tier_name

    @property
    def environment(self) -> int:
        """The number of its sandbox. Each fresh copy gets a new one."""
        return self._loaded.environment

    @property
    def digest(self) -> str:
        """Identifies the content of the version that is loaded."""
        return self._loaded.spec.program.package.digest

    @property
    def status(self) -> Status:
        return self._loaded.status

    @property
    def guard(self) -> bool:
        """Whether a failure of its hooks refuses the event. Otherwise they are skipped."""
        return self._loaded.spec.refuses

    @property
    def refusing(self) -> bool:
        """Whether it is a guard that cannot run, and so refuses all that it might have matched."""
        return self._loaded.refusing

    @property
    def deaf_to(self) -> list[str]:
        """The events that it guards and that the session's integration does not raise."""
        return self._session.integration.deaf_hooks(self.name)

    @property
    def usage(self) -> Usage:
        """Since it was loaded, over all its copies."""
        return self._loaded.tally.usage()

    async def reload(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        grants: Grants | None = None,
    ) -> None:
        """Read it again, or from `source`, and swap it in with no gap. This also revives a mod
        that crashed. If it raises `LoadError`, the old version stays, and so does its store."""
        if (source, options, grants) != (None, None, None):
            self._check_not_standing()
        path = None if source is None else os.path.abspath(source)
        await self._session.reload(self._loaded, path, options and dict(options), grants)

    async def unload(self) -> None:
        """Take it out of the chain. A guard stops refusing; its `$.store` is kept."""
        if self.status != "unloaded":
            self._session.check_open()
            self._check_not_standing()
            self._loaded.unload()

    def _check_not_standing(self) -> None:
        if self._loaded.spec.standing:
            raise ModhostError(
                f"{self.name} is in every session; change it with Host.tenant() or Host(mods=)"
            )


@dataclass(frozen=True, slots=True)
class StatusChange:
    mod: Mod
    status: Status
    reason: str
    restart_in_ms: float | None = None


def public_mod(session: SessionState, loaded: LoadedMod) -> Mod:
    """The same object each time."""
    if not isinstance(loaded.public, Mod):
        loaded.public = Mod(session, loaded)
    return loaded.public


def watch(mod: Mod, path: str, stage: Callable[[str], str]) -> None:
    watch_files(mod._session, mod._loaded, path, stage)


def session_of(mod: Mod) -> SessionState:
    """For modhost's own tools, such as chaos."""
    return mod._session


def describe(mod: Mod) -> dict[str, Any]:
    facts = (
        "name",
        "id",
        "version",
        "tier",
        "environment",
        "digest",
        "status",
        "guard",
        "refusing",
    )
    return {fact: getattr(mod, fact) for fact in facts} | {
        "deaf_to": mod.deaf_to,
        "usage": asdict(mod.usage),
    }
