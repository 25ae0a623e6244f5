"""`modhost test`."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter
from xml.etree import ElementTree

import anyio
import click

from modhost._cli.common import say
from modhost._cli.limits import limits_option_over
from modhost._packages import NotAMod, read_package
from modhost._packages.packing import staged
from modhost._packages.reading import VENDOR
from modhost._packages.trees import Folder
from modhost.testing._script import TEST_LIMITS, Verdict, run_tests
from modhost_abi.limits import Limits

_MOST_REPORTS = 20


class _Report:
    """Prints each result as it comes, and keeps the count."""

    def __init__(self) -> None:
        self.files = self.passed = self.failed = 0
        self._began = perf_counter()

    def on_file(self, path: str) -> None:
        self.files += 1
        say()
        say(f"{path}:")

    def on_output(self, text: str) -> None:
        _say_indented(text, "  ")

    def on_verdict(self, verdict: Verdict) -> None:
        line = f"{verdict.title} [{verdict.ms:.2f}ms]"
        if not verdict.faults:
            self.passed += 1
            say(f"(pass) {line}")
            return
        self.failed += 1
        say(f"(fail) {line}", fg="red")
        for fault in verdict.faults:
            _say_indented(fault, "    ")
        if verdict.reports:
            say("    the engine reported:")
        for report in verdict.reports[:_MOST_REPORTS]:
            _say_indented(report, "      ")

    def close(self) -> None:
        tests, files = _count(self.passed + self.failed, "test"), _count(self.files, "file")
        say()
        say(f" {self.passed} pass")
        say(f" {self.failed} fail", fg="red" if self.failed else None)
        say(f"Ran {tests} across {files}. [{perf_counter() - self._began:.2f}s]")


def _say_indented(text: str, margin: str) -> None:
    """The margin keeps what a test prints from passing for a result or a total."""
    for line in text.split("\n"):
        say(margin + line)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _run_pytest(folder: str, files: list[str], report: _Report) -> None:
    if not importlib.util.find_spec("pytest"):
        raise click.ClickException("pytest is not installed; run `pip install pytest`")
    say()
    say(f"Running {_count(len(files), 'pytest file')} OUTSIDE the sandbox, with all your rights.")
    report.files += len(files)
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.xml")
        arguments = [sys.executable, "-m", "pytest", "-q", f"--junitxml={results}", folder]
        status = subprocess.run(arguments, check=False).returncode
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    outcomes = [{child.tag for child in case} for case in cases]
    failed = sum(bool(tags & {"failure", "error"}) for tags in outcomes)
    report.passed += sum(not tags & {"failure", "error", "skipped"} for tags in outcomes)
    report.failed += failed
    if status and not failed:
        report.on_verdict(Verdict("pytest", (f"it ended with status {status}; see its output",)))


@click.command("test")
@click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(exists=True, file_okay=False)
)
@click.option(
    "--on-failure",
    type=click.Choice(["skip", "refuse"]),
    default="skip",
    show_default=True,
    help="What a guard's failed hook does. Claude Code skips it; a modhost Host refuses.",
)
@click.option(
    "--pytest",
    "with_pytest",
    is_flag=True,
    help="Also run test_*.py files. They run OUTSIDE the sandbox, so you must trust them.",
)
@limits_option_over(TEST_LIMITS)
def command(folder: str, on_failure: str, with_pytest: bool, limits: Limits) -> None:
    """Run a mod's *.test.ts and *.test.tsx files, in the sandbox."""
    folder, report = os.path.abspath(folder), _Report()
    say(f"Testing the mod in {folder}")
    try:
        package = read_package(staged(folder, limits, with_tests=True), limits)
    except NotAMod as error:
        raise NotAMod(f"no hooks module to load: {error}") from None
    anyio.run(partial(run_tests, package, report, limits, strict=on_failure == "refuse"))
    own = (path for path in Folder(folder, limits).sizes() if not path.startswith(VENDOR))
    files = [path for path in own if Path(path).match("test_*.py")]
    if files and with_pytest:
        _run_pytest(folder, files, report)
    elif files:
        say()
        say(f"Left out {_count(len(files), 'pytest file')}: pytest runs outside the sandbox.")
        say("If you trust this mod's tests, run them with `modhost test --pytest`.")
    elif not report.files:
        say("It has no *.test.ts, *.test.tsx or test_*.py file: nothing ran.")
    report.close()
    if report.failed or not report.passed:
        sys.exit(1)
