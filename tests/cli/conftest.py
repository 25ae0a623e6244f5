import re
import subprocess
import sys
from pathlib import Path

import pytest

from modhost._base import system


@pytest.fixture
def without_notice():
    """Takes out of stderr what every command says on the plain POSIX side."""
    return str if system.is_linux() else lambda text: re.sub("Note: .* one wall .*\n", "", text)


@pytest.fixture
def program():
    return Path(sys.executable).with_name("modhost")


@pytest.fixture
def cli(program, tmp_path, without_notice):
    """Runs the installed command in the test's folder. No failure may show a traceback."""

    def cli(*arguments, stdin=b""):
        done = subprocess.run([program, *arguments], input=stdin, capture_output=True, cwd=tmp_path)
        done.stdout, done.stderr = done.stdout.decode(), without_notice(done.stderr.decode())
        assert "\nTraceback" not in f"\n{done.stderr}", done.stderr  # A mod's own is quoted.
        return done

    return cli


@pytest.fixture
def samples():
    return Path(__file__).parents[2] / "mods"
