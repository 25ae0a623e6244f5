"""Reading a mod from a folder, a single file or a zip. No code of the mod is parsed here."""

from modhost._packages.manifest import Manifest, check_name
from modhost._packages.package import Package, inline_package
from modhost._packages.reading import NotAMod, read_package

__all__ = ["Manifest", "NotAMod", "Package", "check_name", "inline_package", "read_package"]
