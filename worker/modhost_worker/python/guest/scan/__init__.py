"""Reads a mod without running it: which events it hooks, and what it calls."""

from typing import TYPE_CHECKING, Any

from .scanner import Scanner

if TYPE_CHECKING:
    from ..sources import Sources


def scan(sources: "Sources") -> dict[str, Any]:
    """Give the fields of a `modhost_abi.wire.scan.Scan`."""
    return Scanner(sources).run()
