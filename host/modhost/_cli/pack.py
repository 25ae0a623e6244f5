"""`modhost pack`: one zip, with its dependencies, that has been seen to load."""

import dataclasses
import hashlib
import re
import sys
import tempfile
from pathlib import Path

import click

from modhost._base.grants import Grants
from modhost._cli import test, validate
from modhost._cli.common import say
from modhost._cli.limits import limits_option
from modhost._packages import read_package
from modhost._packages.packing import Contents, gather, write
from modhost._packages.reading import NATIVE_SUFFIXES
from modhost._packages.uploads import zipped
from modhost.testing._script import TEST_LIMITS
from modhost_abi.limits import Limits


@click.command()
@click.argument(
    "folder",
    metavar="[DIR]",
    default=".",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
)
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The zip to write.  [default: NAME-VERSION.zip]",
)
@click.option("--test", "with_tests", is_flag=True, help="First run *.test.ts on what is packed.")
@limits_option
def command(folder: Path, out: Path | None, with_tests: bool, limits: Limits) -> None:
    """Make a zip of a mod and its dependencies, and check that it loads.

    It vendors requirements.txt with uv or pip, and bundles the dependencies of package.json with
    esbuild. Those tools run OUTSIDE the sandbox, so pack only a mod that you trust.
    """
    contents = gather(folder, limits, with_tests=with_tests, trusted=True)
    out = out or Path(_file_name(contents))
    packed = zipped(contents.files)
    with tempfile.TemporaryDirectory(prefix="modhost-pack-") as scratch:
        (trial := Path(scratch, out.name)).write_bytes(packed)
        _check(trial, limits)
        if with_tests:
            write(contents.files | contents.tests, unpacked := Path(scratch, "unpacked"))
            sizes = {name: getattr(limits, name) for name in ("file_bytes", "package_files")}
            relaxed = dataclasses.replace(TEST_LIMITS, **sizes)
            click.get_current_context().invoke(test.command, folder=str(unpacked), limits=relaxed)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(packed)
    say(f"Packed {out}: {len(contents.files):,} files, {len(packed):,} bytes.", fg="green")
    say(f"  SHA-256 {hashlib.sha256(packed).hexdigest()}")


def _file_name(contents: Contents) -> str:
    name, version = contents.manifest.name, contents.manifest.version
    return re.sub(r"[^\w.+-]", "-", f"{name}-{version}" if version else name) + ".zip"


def _check(trial: Path, limits: Limits) -> None:
    report = validate.check(str(trial), Grants(), limits)
    for warning in report["warnings"]:
        say(f"warning: {warning}", fg="yellow")
    for error in report["errors"]:
        say(f"error: {error}", fg="red")
    if report["errors"]:
        for line in (report.get("traceback") or "").splitlines():
            say(f"  {line}")
        say("Nothing was packed", fg="red", bold=True)
        sys.exit(1)
    left_out = read_package(trial, limits).source.left_out
    if reasons := [why for path, why in left_out.items() if not path.endswith(NATIVE_SUFFIXES)]:
        say(f"warning: it loads without {len(reasons):,} of its files. {reasons[0]}", fg="yellow")
