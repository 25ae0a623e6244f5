"""Bundles scripts with the `dependencies` of `package.json`."""

import base64
import functools
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from modhost._base.errors import LoadError
from modhost._packages.manifest import parse_object
from modhost._packages.packing.tools import Files, run, write
from modhost._packages.reading import SCRIPT_SUFFIXES
from modhost_abi.limits import Limits
from modhost_abi.wire.scan import TEXT_SUFFIXES

PACKAGE = "package.json"

_ESBUILD_FLAGS = (
    *("--bundle", "--format=esm", "--target=es2024", "--charset=utf8", "--log-level=error"),
    # Like a web worker, a mod has neither Node's modules nor a page.
    *("--platform=browser", "--conditions=worker,module"),
    '--define:process.env.NODE_ENV="production"',
    *("--define:global=globalThis", "--define:self=globalThis"),
    *("--external:claude-code", "--external:modhost"),
    "--supported:import-attributes=true",
    *("--jsx-factory=h", "--jsx-fragment=Fragment"),
    *(f"--loader:{suffix}=text" for suffix in TEXT_SUFFIXES),
    *("--sourcemap=inline", "--sources-content=false"),
)
_COMPACT_FLAGS = ("--minify-whitespace", "--line-limit=120")
_MAP_COMMENT = b"//# sourceMappingURL="


def dependencies(package: bytes | None) -> list[str]:
    listed = parse_object(PACKAGE, package or b"{}").get("dependencies")
    return list(listed) if isinstance(listed, dict) else []


@contextmanager
def installed(folder: Path, files: Files, *, may_install: bool) -> Iterator[Path]:
    """The folder if its dependencies are installed, or else a temporary copy in which they are."""
    places = _module_folders(folder)
    listed = dependencies(files[PACKAGE])
    absent = [name for name in listed if not any((place / name).is_dir() for place in places)]
    if not absent:
        yield folder
        return
    if not may_install:
        raise LoadError(f"{PACKAGE} lists {absent[0]!r:.80}; run `npm install` in {folder}")
    with tempfile.TemporaryDirectory(prefix="modhost-npm-") as scratch:
        write(files, Path(scratch))
        if (folder / ".npmrc").exists():
            shutil.copy(folder / ".npmrc", scratch)
        verb = "ci" if "package-lock.json" in files else "install"
        flags = ["--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"]
        run(["npm", verb, *flags], Path(scratch), f"install the dependencies of {PACKAGE}")
        yield Path(scratch)


def bundled(
    esbuild: str,
    folder: Path,
    entry: str,
    out: str,
    beside: Iterable[str],
    limits: Limits,
    *,
    trusted: bool,
) -> Files:
    """The script `out`, which holds `entry` and the code that it imports, and its source map.

    `out` lies in the folder of `entry`, and `beside` are the files that the mod will have too.
    """
    start, name = posixpath.split(entry)
    # The mod's own texts stay imports, since esbuild would keep line ends that a host does not.
    texts = (path for path in beside if not path.endswith((*SCRIPT_SUFFIXES, ".json")))
    externals = (f"--external:./{posixpath.relpath(path, start or '.')}" for path in texts)
    command = [esbuild, f"./{name}", *_ESBUILD_FLAGS, *sorted(externals)]
    if not trusted:
        _check_inputs(command, folder, entry)
    for flags in ((), _COMPACT_FLAGS):
        # The paths that esbuild writes start where it runs.
        output = run([*command, *flags], folder / start, f"bundle {entry}")
        code, _, address = output.rpartition(_MAP_COMMENT)
        code += _MAP_COMMENT + f"{posixpath.basename(out)}.map\n".encode()
        if len(code) <= limits.file_bytes:
            break
    return {out: code, f"{out}.map": base64.b64decode(address.partition(b",")[2])}


def _check_inputs(command: list[str], folder: Path, entry: str) -> None:
    """A stranger's mod must not have the user's files bundled into it."""
    start = folder / posixpath.dirname(entry)
    with tempfile.TemporaryDirectory(prefix="modhost-esbuild-") as scratch:
        listing = Path(scratch, "inputs.json")
        run([*command, f"--outdir={scratch}", f"--metafile={listing}"], start, f"bundle {entry}")
        inputs = parse_object(listing.name, listing.read_bytes())["inputs"]
    for name in inputs:
        path = (start / name).resolve()
        if not path.is_relative_to(folder.resolve()) and "node_modules" not in path.parts:
            raise LoadError(
                f"it imports {name!r:.200}, which is outside its folder and in no node_modules;"
                " if you trust the mod, pack it and give the zip"
            )


def _module_folders(folder: Path) -> list[Path]:
    return [place / "node_modules" for place in (folder, *folder.parents)]


def find_esbuild(folder: Path | None) -> str:
    """The one that is installed for `folder`, or else one on the path, or else npm's."""
    own = [str(place / ".bin") for place in _module_folders(folder)] if folder else []
    return shutil.which("esbuild", path=os.pathsep.join([*own, *os.get_exec_path()])) or _fetched()


@functools.cache
def _fetched() -> str:
    command = ["npx", "--yes", "--package=esbuild@0.28", "--call=command -v esbuild"]
    with tempfile.TemporaryDirectory(prefix="modhost-npm-") as scratch:  # No project's settings.
        return os.fsdecode(run(command, Path(scratch), "fetch esbuild").strip())
