"""What a copy is made from."""

from dataclasses import dataclass, field
from typing import Any

from modhost._base.errors import LoadError
from modhost._mods.native import Register
from modhost._packages import Package
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value, checked, encode
from modhost_abi.wire.scan import Prepared, Scan


@dataclass
class Program:
    package: Package
    options: dict[str, Any] = field(repr=False)  # Some are secrets.
    register: Register | None = None  # Of a native mod.
    prepared: Prepared | None = None  # Known once it has been scanned.
    emptied: bool = False  # A policy mod took its hooks module out of `provides`.

    @property
    def scan(self) -> Scan:
        assert self.prepared is not None
        return self.prepared.scan

    @property
    def unscanned(self) -> bool:
        """Trusted code and test files have no list of uses to be held to."""
        return self.register is not None or self.package.source.test

    def payload(self, limits: Limits) -> Value:
        """The `program` of SCAN, or of LOAD once it is prepared."""
        package, prepared = self.package, self.prepared
        source = package.source
        try:
            options = checked(self.options, limits.message_bytes, limits.message_depth).data
        except InvalidShape as invalid:
            raise LoadError(f"{package.name}: its options cannot be sent: {invalid}") from None
        program: dict[str, Any] = {
            "name": package.name,
            "root": package.root.encode(errors="replace").decode(),
            "entry": source.entry,
            "options": None if prepared is None else options,
            "calls": [] if prepared is None else prepared.scan.calls,
            "messageBytes": limits.message_bytes,
            "files": {},
        }
        if source.language == "python":
            program["files"] = {path: text.decode() for path, text in source.files.items()}
        elif source.language == "javascript" and prepared is not None:
            program |= {"files": prepared.files, "lines": prepared.lines}
        return encode(program)
