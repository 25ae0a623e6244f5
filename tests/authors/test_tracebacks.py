import json
import subprocess
import sys
from pathlib import Path

import pytest

from modhost import Grants, LoadError
from support.faults import hook

ESBUILD = Path(__file__).parents[2] / "node_modules/.bin/esbuild"
PYTHON = """\
import json, lib

def check(e):
    try:
        lib.parse(e["text"])
    except ValueError as error:
        raise RuntimeError("bad input") from error

def register(on):
    @on("tool.call")
    async def guard(api, e, next):
        check(e)
"""
LIBRARY = {"vendor/lib.py": "import json\n\ndef parse(text):\n    return json.loads(text)\n"}
SCRIPT = """\
import { parse } from './lib'
type Input = { text: string }

function check(e: Input) {
  try {
    parse(e.text)
  } catch (cause) {
    throw new RangeError('bad input', { cause })
  }
}

export function register(on) {
  on('tool.call', ($, e) => {
    check(e)
  })
}
"""
PARSER = (
    f"globalThis.wide = '{'é→😀' * 20}'\n"
    "\nexport function parse(text: string) {\n  throw new TypeError('inner')\n}\n"
)


def failure_of(modkit, folder):
    """The model's text, and the author's."""
    modkit.load(folder)
    with modkit.expect_failure("bad input") as failures:
        result = modkit.call("Bash", text="{")
    return json.dumps(result), failures[0].details["traceback"]


def test_a_python_failure_has_its_frames_and_its_cause(modkit, write_mod, tmp_path):
    for_model, traceback = failure_of(modkit, write_mod("m.py", PYTHON, LIBRARY))
    places = ['"vendor/lib.py", line 4', "JSONDecodeError", "direct cause", "line 12, in guard"]
    assert [traceback.index(place) for place in places] == sorted(map(traceback.index, places))
    assert 'lib.parse(e["text"])' in traceback
    assert "modhost" not in traceback and str(tmp_path) not in traceback
    assert "JSONDecodeError" not in for_model and "lib.py" not in for_model


@pytest.mark.parametrize(
    "flags", [None, ["--sourcemap"], ["--sourcemap=inline", "--minify", "--charset=utf8"]]
)
def test_a_script_failure_names_the_authors_lines(modkit, write_mod, flags):
    folder = write_mod("m.ts", SCRIPT, {"hooks/lib.ts": PARSER})
    if flags:
        if not ESBUILD.exists():
            pytest.skip("it needs esbuild, from `npm ci`")
        bundling = [ESBUILD, "hooks/m.ts", "--bundle", "--format=esm", "--outfile=dist/m.js"]
        subprocess.run([*bundling, *flags], cwd=folder, check=True, capture_output=True)
        (folder / "hooks/hooks.json").write_text('{"modules": ["../dist/m.js"]}')
    for_model, traceback = failure_of(modkit, folder)
    outer, _, inner = traceback.partition("Caused by: TypeError: inner")
    assert "(hooks/m.ts:8)" in outer and "(hooks/m.ts:14)" in outer
    assert "(hooks/lib.ts:4)" in inner and "(hooks/m.ts:6)" in inner
    assert "inner" not in for_model and "lib.ts" not in for_model


def test_a_failed_load_points_at_the_authors_line_and_prints_the_rest(write_mod):
    folder = write_mod("m.py", hook("pass", "import lib\nlib.parse('{')"), LIBRARY)
    arguments = ["run", folder, "--store", "sqlite://", "--limit", "hook_ms=20000"]
    done = subprocess.run(
        [sys.executable, "-m", "modhost", *arguments], input="", capture_output=True, text=True
    )
    first, _, rest = done.stderr.partition("JSONDecodeError")[2].partition("\n")
    assert done.returncode == 1 and "(hooks/m.py:2)" in first
    assert '  |   File "vendor/lib.py", line 4' in rest


def test_a_sensitive_option_is_hidden_in_a_traceback(modkit, write, write_mod):
    source = """
        def register(on, options):
            def guard(api, e, next):
                raise RuntimeError("bad input") from KeyError(options["key"])
            on("tool.call", guard)
    """
    folder = write_mod("m.py", source)
    key = {"type": "string", "title": "Key", "description": "A key", "sensitive": True}
    manifest = {"name": "m", "userConfig": {"key": key | {"default": "hunter2-hunter2"}}}
    write("m/.claude-plugin/plugin.json", json.dumps(manifest))
    _, traceback = failure_of(modkit, folder)
    assert "KeyError" in traceback and "hunter2" not in traceback


@pytest.mark.parametrize("reaches_files", [False, True])
def test_only_a_mod_that_reaches_files_learns_where_it_is(modkit, write_mod, reaches_files):
    body = "return {'result': [api.plugin.root, os.getcwd(), os.path.dirname(__file__)]}"
    folder = write_mod("m.py", hook(body, "import os"))
    modkit.load(folder, grants=Grants(fs_read=[folder] * reaches_files))
    root = str(folder) if reaches_files else "/mods/m"
    assert modkit.call("Where")["result"] == [root, root, f"{root}/hooks"]


@pytest.mark.parametrize("path", ["gone.py", "notes.txt", "bad.zip", "m/hooks", "m", "top.py"])
def test_a_load_error_holds_none_of_the_servers_folders(modkit, write, write_mod, tmp_path, path):
    write("notes.txt", "text"), write("bad.zip", "PK"), write_mod("m.py", "def (")
    write("top.py", "open(__file__ + '.txt')\ndef register(on): pass")
    with pytest.raises(LoadError) as raised:
        modkit.load(tmp_path / path, grants=Grants())
    assert tmp_path.name not in str(raised.value) + raised.value.traceback
