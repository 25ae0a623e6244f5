"""`modhost new`: a working mod to start from."""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click

from modhost._cli.common import PACKAGE, say
from modhost._packages import Manifest, check_name
from modhost._packages.manifest import HOOKS, MANIFEST

_TEMPLATES = Path(__file__).with_name("templates")
_MODULES = {"python": "register.py", "ts": "register.ts", "c": "mod.wasm"}
_ZIG_TARGET = "-target wasm32-freestanding"
_ZIGLANG = f"{shlex.quote(sys.executable)} -m ziglang cc {_ZIG_TARGET}"


@click.command()
@click.argument("folder", metavar="NAME", type=click.Path(path_type=Path))
@click.option("--lang", type=click.Choice(list(_MODULES)), default="python", show_default=True)
def command(folder: Path, lang: str) -> None:
    """Make a mod with a passing test, in a new folder.

    NAME may be a path, whose last part names the mod.
    """
    name = folder.resolve().name
    check_name(name)
    if prefix := Manifest(name).reserved_prefix:
        raise click.ClickException(f'names that start with "{prefix}" are reserved; pick another')
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise click.ClickException(f"{folder} already exists; pick another name, or remove it")
    compiler = _find_compiler() if lang == "c" else None
    for path, text in _files(name, lang, compiler or _ZIGLANG).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
    say(f"Made {folder}.", fg="green")
    if lang == "c":
        _build(folder, compiler)
    place = shlex.quote(str(folder))
    if lang != "ts" and not importlib.util.find_spec("pytest"):
        say("  First:     pip install pytest")
    say(f"  Test it:   {'modhost test' if lang == 'ts' else 'pytest'} {place}")
    say(f"  Check it:  modhost validate {place}")
    say(f"  Try it:    modhost dev {place}")


def _files(name: str, lang: str, compiler: str) -> dict[str, str]:
    manifest = {
        "name": name,
        "version": "0.1.0",
        "description": "Refuses shell commands that use sudo.",
        "author": {"name": "Your name"},
    }
    files = {
        MANIFEST: json.dumps(manifest, indent=2, ensure_ascii=False) + "\n",
        HOOKS: json.dumps({"modules": [f"./{_MODULES[lang]}"]}) + "\n",
    }
    # pytest cannot tell two test files of one name apart.
    stem = re.sub(r"\W", "_", name)
    # Nor may two mods register one command, whose name is at most 64 ASCII characters.
    command = re.sub(r"\W", "-", name, flags=re.ASCII)[:56] + "-refused"
    for template in (_TEMPLATES / lang).rglob("*.template"):
        path = template.relative_to(_TEMPLATES / lang).with_suffix("").as_posix()
        text = template.read_text(encoding="utf-8").replace("@COMMAND@", command)
        files[path.replace("NAME", stem)] = text.replace("@COMPILER@", compiler)
    if lang == "c":
        files["hooks/modhost.h"] = (PACKAGE / "_modhost.h").read_text(encoding="utf-8")
    return files


def _find_compiler() -> str | None:
    if importlib.util.find_spec("ziglang"):
        return _ZIGLANG
    if shutil.which("zig"):
        return f"zig cc {_ZIG_TARGET}"
    return "clang --target=wasm32 -ffreestanding -mbulk-memory" if shutil.which("clang") else None


def _build(folder: Path, compiler: str | None) -> None:
    build = ["sh", str(folder / "build.sh")]
    if compiler is None:
        say("No C compiler for WASM was found, so it is not built yet.", fg="yellow")
        say("  Get one:   pip install ziglang")
    elif subprocess.run(build, stdin=subprocess.DEVNULL).returncode:
        raise click.ClickException(
            f"the compiler failed; mend the command in {build[1]}, or `pip install ziglang`"
        )
    say(f"  Build it:  {shlex.join(build)}")
