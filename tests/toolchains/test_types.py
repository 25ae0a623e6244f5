"""The editor types hold up under `tsc --strict`."""

import shutil
import subprocess
from pathlib import Path

from click.testing import CliRunner

from modhost._cli import new, types
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS
from support.node import NODE_MODULES, needs


def invoke(module, *arguments):
    done = CliRunner().invoke(module.command, [*map(str, arguments)])
    assert done.exit_code == 0, done.output


def check(folder):
    command = [NODE_MODULES / ".bin/tsc", "--strict", "--skipLibCheck", "false"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs("typescript")
def test_the_scaffold_passes_and_mistakes_do_not(tmp_path):
    invoke(new, tmp_path / "mod", "--lang", "ts")
    shutil.copy(Path(__file__).with_name("typed.tsx"), tmp_path / "mod")
    everything = [
        "import type { EngineInterface, On } from 'claude-code'",
        "export function all(on: On, $: EngineInterface) {",
        *(f"on('{name}', (_, e, next) => next(e))" for name in EVENTS),
        *(f"void $.{name}.length" for name in CALLS),
        "}",
    ]
    (tmp_path / "mod/everything.ts").write_text("\n".join(everything))
    check(tmp_path / "mod")


@needs("typescript")
def test_an_existing_mod_gets_them(tmp_path):
    folder = shutil.copytree(NODE_MODULES.parent / "mods/loop-breaker", tmp_path / "mod")
    invoke(types, folder)
    check(folder)


def test_the_authors_own_settings_are_kept(tmp_path, write):
    settings, stale = write("tsconfig.json", "{}"), write("modhost.d.ts", "stale")
    invoke(types, tmp_path)
    assert settings.read_text() == "{}"
    assert "'tool.call'" in stale.read_text()
