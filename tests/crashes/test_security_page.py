"""docs/security.md says what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from modhost._lifecycle import loaded_mod
from modhost._process import worker

TESTS = Path(__file__).parents[1]
PAGE = (TESTS.parent / "docs" / "security.md").read_text()


def test_each_test_that_it_names_exists():
    sources = "".join(path.read_text() for path in TESTS.rglob("test_*.py"))
    named = set(re.findall(r"`(test_\w+)`", PAGE))
    assert named
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()


@pytest.mark.parametrize(("what", "moves"), [("mod", loaded_mod.MOVES), ("worker", worker.MOVES)])
def test_its_life_cycles_are_those_of_the_code(what, moves):
    section = PAGE.partition(f"### The life of a {what}\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| ([a-z]+) \| ([a-z ]+) \| ([a-z]+) \|$", section, re.MULTILINE)
    assert {(state, move): new for state, move, new in rows} == moves


def test_its_example_runs():
    [code] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    subprocess.run([sys.executable, "-c", code], check=True)
