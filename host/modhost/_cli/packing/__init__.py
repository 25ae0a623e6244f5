"""Gathers a mod's files and its dependencies. This runs the author's tools, so no host does it."""

from modhost._cli.packing.contents import Contents, gather
from modhost._cli.packing.tools import write

__all__ = ["Contents", "gather", "write"]
