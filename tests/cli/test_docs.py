"""Runs the samples in the manual's pages for authors."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from modhost import Grants
from support.cc import compile_c

ROOT = Path(__file__).parents[2]


def blocks(page, languages):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_the_mods_pass_the_tests_beside_them(write, tmp_path, modkit):
    for block in blocks("writing-mods.md", "python|ts|c"):
        write(block.split()[1], block)  # Each starts with its file's name, in a comment.
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    modkit.load(tmp_path / "guard.ts")
    assert modkit.call("Bash", command="sudo ls") == {"deny": "Run it without sudo."}


def test_the_c_mod(tmp_path, modkit):
    [source] = blocks("writing-mods.md", "c")
    modkit.load(compile_c(source, tmp_path / "guard.wasm"))
    assert modkit.call("Bash", command="sudo ls") == {"deny": "Run it without sudo."}
    assert modkit.call("Bash", command="ls") == {"result": "ok"}


def test_the_commands_print_what_is_shown(cli, tmp_path, samples, write):
    (tmp_path / "mods").symlink_to(samples)
    [console] = blocks("cli.md", "console")
    for command, output in re.findall(r"\$ modhost (.*)\n(.*\n)", console):
        assert cli(*shlex.split(command)).stdout == output
    [grants] = blocks("cli.md", "toml")
    assert Grants.from_toml(write("grants.toml", grants)).allows_env("SHOP_KEY")
