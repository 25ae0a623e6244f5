"""Finding a plugin by name in a marketplace's folder."""

import difflib
import os
from typing import Any

import msgspec

from modhost._base.confined import resolve_within
from modhost._base.errors import LoadError
from modhost._packages.manifest import parse_as
from modhost._packages.reading import naming_errors
from modhost._packages.trees import Folder
from modhost_abi.limits import Limits

MARKETPLACE = ".claude-plugin/marketplace.json"


class _Listing(msgspec.Struct):
    name: str
    source: str | dict[str, Any]


class _Metadata(msgspec.Struct, rename="camel"):
    plugin_root: str = ""


class _Marketplace(msgspec.Struct):
    plugins: list[_Listing]
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def find_plugin(folder: str | os.PathLike[str], name: str, limits: Limits) -> str:
    """The plugin's own folder, which lies inside the marketplace's. This blocks."""
    root = os.path.realpath(folder)
    with naming_errors(root):
        text = Folder(root, limits).read(MARKETPLACE, "source_bytes")
        marketplace = parse_as(MARKETPLACE, text, _Marketplace)
        sources = {listing.name: listing.source for listing in reversed(marketplace.plugins)}
        if (source := sources.get(name)) is None:
            close = difflib.get_close_matches(name[:100], [each[:100] for each in sources], n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise LoadError(f"it lists no plugin named {name!r:.100}{hint}")
        if not isinstance(source, str):
            raise LoadError(f"{name} is kept elsewhere; fetch it, and install that copy")
        base = "" if source.startswith(".") else marketplace.metadata.plugin_root
        written = os.path.join(root, base, source).replace("\\", "/")
        if "\0" in written or (place := resolve_within(written, [root])) is None:
            raise LoadError(f"the source of {name} must be a folder inside the marketplace")
        return place
