"""Builds the one component that serves every Python mod, and keeps it in the cache."""

import importlib.util
import os
import sys
from functools import partial
from pathlib import Path

import orjson
from wasmtime import wat2wasm
from wasmtime.component import Component

import modhost_abi
from modhost_worker.wasm import binary
from modhost_worker.wasm.cache import CacheError, cached, read_sources, wheel_version
from modhost_worker.wasm.engine import new_engine
from modhost_worker.wasm.images import write_with_image
from modhost_worker.zones import ZONES_VERSION, read_zones

_CUSTOM, _CORE_MODULE = 0, 1  # Kinds of section.
_EXTENSION = ".cpython-314-wasm32-wasi.so"
_WORLD = b"package modhost:guest; world guest {}"
# The linker exports from the component whatever a library declares in a section of this kind.
_MAILBOX_WORLD = r"""(component
  (type (component (export "modhost:guest/mailbox" (component (export "step" (func))))))
  (export "mailbox" (type 0))
  (@custom "wit-component-encoding" "\04\00"))"""
_SHARED = (
    *("__init__.py", "wire/__init__.py", "wire/kinds.py"),
    *("events/__init__.py", "events/matchers.py", "events/patterns.py"),
)
# A worker that is killed takes its build along.
_COMPONENTIZE = (
    "from modhost_worker import system; system.exit_with_parent()\n"
    "import componentize_py, sys; sys.exit(componentize_py.script())"
)


def compiled_component() -> Path:
    """Give the file of the compiled component and its image, building it first if need be."""
    files = _guest_files()
    key = [_builder_version(), ZONES_VERSION]
    key += (part for name in files for part in (name.encode(), files[name]))
    announce = (
        "modhost: building the Python runtime. This happens once and takes about half a minute."
    )
    return cached("python", key, partial(_build, files), announce)


def _guest_files() -> dict[str, bytes]:
    guest, abi = Path(__file__).with_name("guest"), Path(modhost_abi.__file__).parent
    files = {"guest.wit": _WORLD}
    for name in ("immortal", "mailbox"):
        extension = bytes(wat2wasm(guest.with_name(f"{name}.wat").read_text()))
        files[f"_{name}{_EXTENSION}"] = extension
    world = binary.sized(b"component-type") + bytes(wat2wasm(_MAILBOX_WORLD))
    files[f"_mailbox{_EXTENSION}"] += bytes([_CUSTOM]) + binary.sized(world)
    files |= {f"modhost_abi/{name}": (abi / name).read_bytes() for name in _SHARED}
    for package, folder in ("_guest", guest), ("modhost_abi/python_sdk", abi / "python_sdk"):
        files |= {f"{package}/{name}": text for name, text in read_sources(folder, ".py").items()}
    return files


def _builder_version() -> bytes:
    spec = importlib.util.find_spec("componentize_py")
    if not spec or not spec.origin:
        raise CacheError("Python mods need componentize-py; reinstall modhost")
    return wheel_version(spec.origin, "componentize_py")


def _builder_environment(scratch: Path) -> dict[str, str]:
    # componentize-py adds the packages of any virtual environment that it can find.
    kept = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    # It unpacks a whole Python, which an interrupted build would leave in /tmp for good.
    return {
        **kept,
        "PATH": "",
        "RUST_BACKTRACE": "0",
        "TMPDIR": str(scratch),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }


def _build(files: dict[str, bytes], output: Path) -> None:
    import subprocess  # Slow to import, and a warm start does not need it.

    stage, wasm = output.with_name("stage"), output.with_name("guest.wasm")
    for name, content in (files | {"_guest/zones.json": orjson.dumps(read_zones())}).items():
        (stage / name).parent.mkdir(parents=True, exist_ok=True)
        (stage / name).write_bytes(content)
    arguments = ["-d", "guest.wit", "-w", "guest", "componentize", "_guest.app", "-o", str(wasm)]
    built = subprocess.run(
        [sys.executable, "-P", "-c", _COMPONENTIZE, *arguments],
        cwd=stage,
        env=_builder_environment(output.parent),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if built.returncode:
        raise CacheError(f"componentize-py could not build the runtime:\n{built.stderr[-3000:]}")
    code, memory = _split_memory(wasm.read_bytes())
    with new_engine() as engine, Component(engine, code) as component:
        write_with_image(output, bytes(component.serialize()), memory)


def _split_memory(component: bytes) -> tuple[bytes, bytes]:
    """Take the snapshot out of the one core module that has a memory."""
    parts = list(binary.sections(component))
    [(index, size)] = [
        (index, size)
        for index, (kind, content) in enumerate(parts)
        if kind == _CORE_MODULE and (size := binary.initial_memory_bytes(content))
    ]
    module, data = binary.split_data(parts[index][1])
    parts[index] = _CORE_MODULE, module
    return binary.with_sections(component, parts), bytes(binary.flatten(size, data))
