"""Builds Rust and Go mods as an author would, but with Debian's libraries and no network."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

GUARDS = Path(__file__).parents[1] / "toolchains/guards"
_SOURCES = {"rust": "src/lib.rs", "go": "main.go"}
_CRATES = Path("/usr/share/cargo/registry")
_GO_MODULES = Path("/usr/share/gocode/src")
_GO_NEEDS = ("github.com/vmihailenco/msgpack/v5", "github.com/vmihailenco/tagparser/v2")


def _says(*command):
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@functools.cache
def missing(lang):
    """What must be installed before a mod in this language can be built, or None."""
    if lang == "rust":
        libraries = _says("rustc", "--print", "target-libdir", "--target", "wasm32-unknown-unknown")
        if not (libraries and os.path.isdir(libraries) and shutil.which("cargo")):
            return "cargo with the wasm32-unknown-unknown target"
        if not all(any(_CRATES.glob(f"{name}-1.*")) for name in ("rmp-serde", "serde_json")):
            return "Debian's librust-rmp-serde-dev and librust-serde-json-dev"
    elif lang == "go":
        if "go1.24" not in _says("go", "list", "-f", "{{context.ReleaseTags}}", "runtime"):
            return "Go 1.24 or later"
        if not (_GO_MODULES / _GO_NEEDS[0]).is_dir():
            return "Debian's golang-github-vmihailenco-msgpack.v5-dev"
    return None


class Project:
    """The folder that `modhost new` makes and builds."""

    def __init__(self, lang, parent):
        self.lang, self.folder = lang, parent / f"{lang}-guard"
        (parent / ".cargo").mkdir()
        (parent / ".cargo/config.toml").write_text(
            f'[source]\ncrates-io.replace-with = "debian"\ndebian.directory = "{_CRATES}"\n'
        )
        template = Path(__file__).parents[2] / "host/modhost/_cli/templates/go/go.mod.template"
        replaced = "".join(f"replace {name} => {_GO_MODULES / name}\n" for name in _GO_NEEDS)
        (parent / "debian.mod").write_text(template.read_text() + replaced)
        self._env = os.environ | {"GOFLAGS": f"-modfile={parent}/debian.mod", "GOPROXY": "off"}
        self._run(Path(sys.executable).with_name("modhost"), "new", self.folder, "--lang", lang)

    def build_guard(self):
        """Put this language's guard from `tests/toolchains/guards` in place of the scaffold's."""
        source = self.folder / _SOURCES[self.lang]
        shutil.copyfile(GUARDS / f"guard{source.suffix}", source)
        if self.lang == "go":
            shutil.copyfile(GUARDS / "go-plugin.json", self.folder / ".claude-plugin/plugin.json")
        self._run("sh", self.folder / "build.sh")
        return self.folder

    def _run(self, *command):
        done = subprocess.run(command, env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "warning" not in done.stderr, done.stderr
