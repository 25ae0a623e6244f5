"""Says why an import failed in a sandbox, and what to use instead."""

import sys

from .sources import Sources

_VENDORING = (
    "list the package in requirements.txt and run `modhost pack`, "
    "or vendor it: pip install --target MOD/vendor NAME"
)
_NATIVE = "it is a native extension, which cannot run in a sandbox"
_NATIVE_SUFFIXES = ".so", ".pyd"
_PYDANTIC = 'use "pydantic<2", which is pure Python, or dataclasses'
_JSONSCHEMA = 'use "jsonschema==4.17.3", the last release that is pure Python'
_ALTERNATIVES = {"pydantic_core": _PYDANTIC, "rpds": _JSONSCHEMA}
_NEEDS_NATIVE = {"pydantic": _PYDANTIC, "jsonschema": _JSONSCHEMA}


def is_third_party(name: str) -> bool:
    return name.isidentifier() and name not in sys.stdlib_module_names


def explain(error: ImportError, sources: Sources) -> None:
    """Add the cause and the remedy to the error's message, once."""
    name = ".".join(filter(None, (error.name, getattr(error, "name_from", None))))
    if name and isinstance(error.msg, str) and (why := _why(name, error, sources)):
        if why not in error.msg:
            error.msg += f"; {why}"


def _why(name: str, error: ImportError, sources: Sources) -> str | None:
    top = name.partition(".")[0]
    for path, reason in sources.files.left_out.items():
        if sources.would_provide(path, name) or (
            path.endswith(_NATIVE_SUFFIXES) and sources.would_provide(path, error.name or name)
        ):
            if not path.endswith(_NATIVE_SUFFIXES):
                return reason
            return f"{_NATIVE}; {_ALTERNATIVES.get(top, 'use a package that is pure Python')}"
    if not isinstance(error, ModuleNotFoundError):
        return None
    if top in _ALTERNATIVES:
        return f"{_NATIVE}; {_ALTERNATIVES[top]}"
    if name in _NEEDS_NATIVE:
        return f"its latest release needs native code, so {_NEEDS_NATIVE[name]}; {_VENDORING}"
    if name in sys.stdlib_module_names:
        return "that part of the standard library is not in a mod's sandbox"
    return _VENDORING if is_third_party(name) else None
