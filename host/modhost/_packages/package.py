"""A mod as it was read."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from modhost._base.errors import LoadError
from modhost._base.text import Pieces, pieces_of, printable
from modhost._packages.manifest import Manifest, check_name
from modhost._packages.options import secrets_in
from modhost._packages.shipping import python_files
from modhost_abi.wire.scan import Source

_SECRET_BYTES = 16 << 10  # Each copy of a mod keeps an index of them.


@dataclass(frozen=True, kw_only=True)
class Package:
    root: str  # The mod's folder or zip; for a single file, the folder that it is in.
    manifest: Manifest = field(repr=False)
    source: Source = field(repr=False)
    types: str | None = field(default=None, repr=False)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def name(self) -> str:
        return self.manifest.name

    @property
    def version(self) -> str | None:
        return self.manifest.version

    @cached_property
    def dependencies(self) -> tuple[str, ...]:
        names = (
            entry.partition("@")[0] if isinstance(entry, str) else entry.name
            for entry in self.manifest.dependencies
        )
        return tuple(dict.fromkeys(names))

    @cached_property
    def digest(self) -> str:
        """The same for the same content, wherever and whenever it was read."""
        content = (self.source, self.manifest, self.types)
        return hashlib.sha256(msgspec.msgpack.encode(content, order="deterministic")).hexdigest()

    @cached_property
    def python_files(self) -> dict[str, Any]:
        return python_files(self.source) if self.source.language == "python" else {}

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that `register` gets, or `LoadError`. Undeclared keys pass through."""
        declared = self.manifest.user_config
        values = {key: option.settle(given.get(key)) for key, option in declared.items()}
        faults = [
            f"{printable(option.title[:80])} {fault} (option {key})"
            for key, option in declared.items()
            if (fault := option.fault(values[key]))
        ]
        if len("".join(secrets_in(declared, values)).encode(errors="replace")) > _SECRET_BYTES:
            faults.append(f"the sensitive values are over {_SECRET_BYTES:,} bytes together")
        if faults:
            raise LoadError(
                f"{self.name}: hooks module did not load: "
                f"options do not fit plugin.json userConfig: {'; '.join(faults):.2000}"
            )
        return values | {key: value for key, value in given.items() if key not in declared}

    def secrets(self, options: Mapping[str, Any]) -> Pieces:
        """What of `options` must stay out of logs and traces."""
        return pieces_of(secrets_in(self.manifest.user_config, options))


def inline_package(name: str, source: Source) -> Package:
    """A package for code that has no files. Its root is the working directory."""
    check_name(name)
    return Package(root=os.getcwd(), manifest=Manifest(name), source=source)
