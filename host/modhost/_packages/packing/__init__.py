"""Gathers a mod's files and its dependencies. This runs the author's tools, so no host does it."""

from modhost._packages.packing.contents import Contents, gather
from modhost._packages.packing.staging import staged
from modhost._packages.packing.tools import write

__all__ = ["Contents", "gather", "staged", "write"]
