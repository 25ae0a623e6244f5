"""What an instance is made from."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from modhost._base.grants import Grants
from modhost._base.locks import SmallLock
from modhost._base.records import Tier
from modhost._base.text import Pieces
from modhost._packages import Package
from modhost._packages.shipping import in_ascii
from modhost_abi.limits import Limits
from modhost_abi.values import Value, encode
from modhost_abi.wire.records import APPEND, PREPEND, TIERS
from modhost_abi.wire.scan import Prepared, Scan

Register = Callable[..., object]
ModSource = str | os.PathLike[str] | Register | Package


@dataclass(eq=False)
class Program:
    """A mod's code with its options. All of a tenant's sessions that load it share one."""

    package: Package
    options: dict[str, Any] = field(repr=False)  # JSON-shaped. Some are secrets.
    register: Register | None = None  # Of a native mod.
    prepared: Prepared | None = None  # Known once it has been scanned.
    knows_folder: bool = False  # Only a mod with a use for the server's paths is told its own.
    # Held by whoever scans it, so that sessions which open together do that once.
    preparing: SmallLock = field(default_factory=SmallLock)
    # The latest tier and grants, and table of hooks, with which it passed the checks of a load.
    cleared_for: tuple[int, Grants] | None = None
    cleared_hooks: Callable[[], object] | None = None  # A weak reference.

    @property
    def scan(self) -> Scan:
        assert self.prepared is not None
        return self.prepared.scan

    @property
    def root(self) -> str:
        root = self.package.root if self.knows_folder else f"/mods/{self.package.name}"
        return root.encode(errors="replace").decode()

    @property
    def unscanned(self) -> bool:
        """Trusted code and test files have no list of uses to be held to."""
        return self.register is not None or self.package.source.test

    def is_guard(self, tier: int) -> bool:
        """No scan can tell a logger from a check, so only a mod that says so is an observer."""
        declared = self.package.manifest.modhost
        observer = declared.observer or self.scan.observer
        return declared.guard or tier in (PREPEND, APPEND) or not observer

    @cached_property
    def secrets(self) -> Pieces:
        return self.package.secrets(self.options)

    def payload(self, limits: Limits) -> Value:
        """The `program` of SCAN, or of LOAD once it is prepared."""
        package, prepared = self.package, self.prepared
        source = package.source
        program: dict[str, Any] = {
            "name": package.name,
            "root": self.root,
            "entry": source.entry,
            "options": None if prepared is None else self.options,
            "calls": [] if prepared is None else prepared.scan.calls,
            "messageBytes": limits.message_bytes,
            "files": {},
        }
        if source.language == "python":
            program = in_ascii(program) | package.python_files
        elif source.language == "javascript" and prepared is not None:
            program |= {"files": prepared.files, "lines": prepared.lines, "maps": prepared.maps}
        return encode(program)


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class ModSpec:
    """A program, and the terms on which it is loaded."""

    program: Program
    source: ModSource  # These two are as the embedder gave them, to be read again by a reload.
    options: Mapping[str, Any] = field(repr=False)
    id: str
    tier: int
    grants: Grants
    skips: bool = False  # on_failure="skip".
    reference: bool = False  # Its hooks have Claude Code's quirks, which published tests rely on.
    standing: bool = False  # The session has it from the host or its tenant, not from `load`.
    version: int | None = None  # Of an installed mod.
    revision: int | None = None  # Of its tenant's document, when that version was added.

    @property
    def is_the_hosts(self) -> bool:
        return self.standing and self.version is None

    @property
    def dependencies(self) -> tuple[str, ...]:
        return self.program.package.dependencies

    @property
    def name(self) -> str:
        return self.program.package.name

    @property
    def tier_name(self) -> Tier:
        return cast(Tier, TIERS[self.tier])

    @property
    def managed(self) -> bool:
        return self.tier in (PREPEND, APPEND)

    @property
    def refuses(self) -> bool:
        """Whether a failure of its hooks refuses the event. Known once it has been scanned."""
        return not self.skips and self.program.is_guard(self.tier)
