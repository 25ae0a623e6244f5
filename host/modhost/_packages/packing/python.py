"""Vendors `requirements.txt`."""

import functools
import re
import shutil
import sys
import tempfile
from pathlib import Path

from modhost._base.errors import LoadError
from modhost._packages.packing.tools import Files, run, write
from modhost._packages.reading import NATIVE_SUFFIXES, VENDOR
from modhost._packages.text import decode_utf8

REQUIREMENTS = "requirements.txt"

_GUEST_VERSION = "--python-version=3.14"
# Packages such as PyYAML have only wheels with optional native parts. Naming one platform gives
# every author the same files.
_UV_PLATFORM = "--python-platform=x86_64-manylinux_2_28"
_PIP_PLATFORMS = ("--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64")
_COMMENT = re.compile(r"(^|[ \t])#.*", re.MULTILINE)
# A name with any extras, versions, markers and hashes; not an option, a URL or a path.
_NAMED = re.compile(r"""\w([\w .,*+<>=!~;()\[\]'"]|(?<=\w)-| --hash=\w+:)*""")
# These hold the installer's name, or the paths and times of the author's machine.
_INSTALLER_FILES = (
    *("bin/*", ".lock", "*.dist-info/RECORD", "*.dist-info/INSTALLER", "*.dist-info/REQUESTED"),
    *("*.dist-info/direct_url.json", "*.dist-info/uv_*.json"),
)


def vendored(folder: Path, *flags: str) -> Files:
    with tempfile.TemporaryDirectory(prefix="modhost-vendor-") as scratch:
        target = Path(scratch)
        wanted = [_GUEST_VERSION, f"--target={target}", f"--requirement={REQUIREMENTS}"]
        run([*_installer(), *wanted, *flags], folder, f"install {REQUIREMENTS}")
        unwanted = {path for pattern in _INSTALLER_FILES for path in target.glob(pattern)}
        return {
            VENDOR + path.relative_to(target).as_posix(): _content(path)
            for path in target.rglob("*")
            if path.is_file() and path not in unwanted and path.suffix != ".pyc"
        }


@functools.lru_cache(4)  # `modhost dev` asks at each save.
def wheels(requirements: bytes) -> Files:
    """The same, but only from an index's wheels: building a package would run its code."""
    text = _COMMENT.sub("", "\n".join(decode_utf8(REQUIREMENTS, requirements).splitlines()))
    lines = [line.strip() for line in text.replace("\\\n", " ").split("\n")]
    for line in lines:
        if line and not _NAMED.fullmatch(line):
            raise LoadError(
                f"{REQUIREMENTS} has {line!r:.80}, which could run code outside the sandbox; "
                "if you trust the mod, run `modhost pack` and use the zip"
            )
    with tempfile.TemporaryDirectory(prefix="modhost-wheels-") as scratch:
        write({REQUIREMENTS: "\n".join(lines).encode()}, Path(scratch))
        return vendored(Path(scratch), "--only-binary=:all:")


def _installer() -> list[str]:
    if shutil.which("uv"):
        return ["uv", "pip", "install", f"--python={sys.executable}", _UV_PLATFORM]
    pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"]
    return [*pip, *_PIP_PLATFORMS]


def _content(path: Path) -> bytes:
    """Native code never runs. Its name stays, so that an import of it can say why it failed."""
    return b"" if path.name.endswith(NATIVE_SUFFIXES) else path.read_bytes()
