"""The samples together. Each has tests of its own beside it."""

import subprocess
import sys
from pathlib import Path

from modhost import Grants

SAMPLES = Path(__file__).parents[2] / "mods"


def test_they_work_in_one_chain_with_the_default_grants(modkit):
    for name in ("call-tally", "loop-breaker", "force-push-guard", "ask-first", "secret-redactor"):
        modkit.load(SAMPLES / name, grants=Grants(), options={})
    modkit.stub("tool.call", {"result": "TOKEN=abc"})
    modkit.answer("Yes")
    assert modkit.call("Bash", command="rm -r x") == {"result": "TOKEN=[redacted]"}
    assert "deny" in modkit.call("Bash", command="git push -f")
    assert modkit.command("tally") == {"text": "2 in all: Bash 2"}
    assert modkit.notices == []


def test_the_typescript_sample_passes_its_tests():
    command = [Path(sys.executable).with_name("modhost"), "test", SAMPLES / "loop-breaker"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
