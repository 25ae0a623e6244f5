"""`modhost new`: a working mod to start from."""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

from modhost._cli.common import say
from modhost._cli.types import write_types
from modhost._packages import Manifest, check_name
from modhost._packages.manifest import HOOKS, MANIFEST

_TEMPLATES = Path(__file__).with_name("templates")
# zig switches `assert` off when it optimises, unless told otherwise.
_ZIG_CC = "cc -target wasm32-wasi -mexec-model=reactor -UNDEBUG"
_ZIGLANG = f"{shlex.quote(sys.executable)} -m ziglang {_ZIG_CC}"
_CLANG = "clang --target=wasm32 -ffreestanding -mbulk-memory -nostdlib -Wl,--no-entry"


def _find_c_compiler() -> str | None:
    if importlib.util.find_spec("ziglang"):
        return _ZIGLANG
    if shutil.which("zig"):
        return f"zig {_ZIG_CC}"
    return _CLANG if shutil.which("clang") else None


class _Language(NamedTuple):
    module: str
    test: str = "pytest"
    find_compiler: Callable[[], str | None] | None = None  # Only a compiled language has one.
    get_compiler: str = ""
    declared: dict[str, Any] | None = None  # For the manifest, if the module cannot hold it.


_LANGUAGES = {
    "python": _Language("register.py"),
    "ts": _Language("register.ts", "modhost test"),
    "c": _Language("mod.wasm", find_compiler=_find_c_compiler, get_compiler="pip install ziglang"),
    "rust": _Language(
        "mod.wasm",
        find_compiler=partial(shutil.which, "cargo"),
        get_compiler="install rustup, then: rustup target add wasm32-unknown-unknown",
    ),
    "go": _Language(
        "mod.wasm",
        find_compiler=partial(shutil.which, "go"),
        get_compiler="install Go 1.24 or later",
        declared={"events": ["tool.call"], "calls": []},
    ),
}


@click.command()
@click.argument("folder", metavar="NAME", type=click.Path(path_type=Path))
@click.option("--lang", type=click.Choice(list(_LANGUAGES)), default="python", show_default=True)
def command(folder: Path, lang: str) -> None:
    """Make a mod with a passing test, in a new folder.

    NAME may be a path, whose last part names the mod.
    """
    name, language = folder.resolve().name, _LANGUAGES[lang]
    check_name(name)
    if prefix := Manifest(name).reserved_prefix:
        raise click.ClickException(f'names that start with "{prefix}" are reserved; pick another')
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise click.ClickException(f"{folder} already exists; pick another name, or remove it")
    for path, text in _files(name, lang).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
    if lang == "ts":
        write_types(folder)
    say(f"Made {folder}.", fg="green")
    if language.find_compiler:
        _build(folder, language.find_compiler(), language.get_compiler)
    place = shlex.quote(str(folder))
    if language.test == "pytest" and not importlib.util.find_spec("pytest"):
        say("  First:     pip install pytest")
    say(f"  Test it:   {language.test} {place}")
    say(f"  Check it:  modhost validate {place}")
    say(f"  Try it:    modhost dev {place}")


def _files(name: str, lang: str) -> dict[str, str]:
    language = _LANGUAGES[lang]
    manifest = {
        "name": name,
        "version": "0.1.0",
        "description": "Refuses shell commands that use sudo.",
        "author": {"name": "Your name"},
        **({"modhost": language.declared} if language.declared else {}),
    }
    files = {
        MANIFEST: json.dumps(manifest, indent=2, ensure_ascii=False) + "\n",
        HOOKS: json.dumps({"modules": [f"./{language.module}"]}) + "\n",
    }
    # pytest cannot tell two test files of one name apart.
    stem = re.sub(r"\W", "_", name)
    # Nor may two mods register one command, whose name is at most 64 ASCII characters.
    command = re.sub(r"\W", "-", name, flags=re.ASCII)[:56] + "-refused"
    compiler = _find_c_compiler() or _ZIGLANG
    for kind in (lang, "compiled") if language.find_compiler else (lang,):
        for template in (_TEMPLATES / kind).rglob("*.template"):
            path = template.relative_to(_TEMPLATES / kind).with_suffix("").as_posix()
            text = template.read_text(encoding="utf-8").replace("@COMMAND@", command)
            files[path.replace("NAME", stem)] = text.replace("@COMPILER@", compiler)
    return files


def _build(folder: Path, compiler: str | None, get_compiler: str) -> None:
    build = ["sh", str(folder.absolute() / "build.sh")]
    if compiler is None:
        say("No compiler for it was found, so it is not built yet.", fg="yellow")
        say(f"  Get one:   {get_compiler}")
    else:
        say("Building it. The first time can take a minute.")
        if subprocess.run(build, stdin=subprocess.DEVNULL).returncode:
            raise click.ClickException(
                f"the build failed; mend {build[1]} and run it again. "
                f"For a compiler that works: {get_compiler}"
            )
    say(f"  Build it:  {shlex.join(['sh', str(folder / 'build.sh')])}")
