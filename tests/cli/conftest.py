import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def program():
    return Path(sys.executable).with_name("modhost")


@pytest.fixture
def cli(program, tmp_path):
    """Runs the installed command in the test's folder. No failure may show a traceback."""

    def cli(*arguments, stdin=b""):
        done = subprocess.run([program, *arguments], input=stdin, capture_output=True, cwd=tmp_path)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return cli


@pytest.fixture
def samples():
    return Path(__file__).parents[2] / "mods"
