"""Builds the mods in tests/authors/mods, with their libraries vendored as pip would."""

import json
import os
import shutil
from importlib import metadata
from pathlib import Path

MODS = Path(__file__).parents[1] / "authors" / "mods"
# The MCP packages need a later jsonschema, so .ci/run installs this one apart.
OLD_JSONSCHEMA = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").joinpath(
    "modhost-jsonschema-4.17"
)
_LIBRARIES = {
    "sql": ["sqlglot"],
    "policy": ["pyyaml"],
    "notes": ["jinja2", "markupsafe"],
    "phones": ["phonenumbers"],
}


def missing(name):
    """How to get what the mod needs, or None if it is here."""
    if name == "schema" and not OLD_JSONSCHEMA.is_dir():
        return f"uv pip install --target {OLD_JSONSCHEMA} jsonschema==4.17.3"
    return None


def build(name, scratch):
    folder = shutil.copytree(MODS / name, scratch / name)
    [entry] = folder.glob("hooks/register.*")
    (folder / "hooks/hooks.json").write_text(json.dumps({"modules": [entry.name]}))
    if not (manifest := folder / ".claude-plugin/plugin.json").exists():
        manifest.parent.mkdir()
        manifest.write_text(json.dumps({"name": name}))
    if name == "schema":
        shutil.copytree(OLD_JSONSCHEMA, folder / "vendor")
    for library in _LIBRARIES.get(name, ()):
        for file in metadata.files(library):
            if file.parts[0] != ".." and file.suffix != ".pyc":
                (folder / "vendor" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.locate(), folder / "vendor" / file)
    return folder
