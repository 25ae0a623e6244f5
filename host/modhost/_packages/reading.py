"""From a path to a `Package`."""

import codecs
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from modhost._base.errors import LoadError
from modhost._base.slices import sharing_the_gil
from modhost._base.text import printable
from modhost._packages.manifest import (
    HOOKS,
    MANIFEST,
    NOT_IN_A_NAME,
    Manifest,
    check_name,
    parse_manifest,
    parse_modules,
)
from modhost._packages.package import Package
from modhost._packages.text import decode_utf8, python_as_utf8
from modhost._packages.trees import Archive, FileTree, Folder, Missing, check_size, composed
from modhost_abi.limits import Limits
from modhost_abi.wire.scan import Source

SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
TEST_SUFFIXES = (".test.ts", ".test.tsx")  # What `modhost test` runs in the sandbox.
_LANGUAGES = {".py": "python", ".wasm": "wasm", **dict.fromkeys(SCRIPT_SUFFIXES, "javascript")}
NATIVE_SUFFIXES = (".so", ".pyd", ".dylib", ".dll")
VENDOR = "vendor/"  # Where a Python mod keeps its libraries.


class NotAMod(LoadError):
    """The folder is a valid plugin, but it has no hooks module."""


def read_package(path: str | os.PathLike[str], limits: Limits) -> Package:
    """Read a mod's folder, its one source or `.wasm` file, or a zip of either. This blocks."""
    place = os.path.abspath(path)
    with naming_errors(place):
        if os.path.isdir(place):
            return _complete(read_plugin(Folder(place, limits), place, limits))
        return read_content(os.path.basename(place), read_file(place, limits), place, limits)


@contextmanager
def naming_errors(place: str) -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        kind = NotAMod if isinstance(error, NotAMod) else LoadError
        # The message may be shown to a tenant, who has no business with the server's folders.
        refusal = kind(printable(f"{os.path.basename(place)}: {error}"))
        refusal.add_note(printable(f"It was read from {place}"))
        raise refusal from None


def read_file(place: str, limits: Limits) -> bytes:
    if not os.path.exists(place):
        raise LoadError("there is no such file or folder")
    # The caller chose this very path, so it may be a link to anywhere.
    real_folder, real_name = os.path.split(os.path.realpath(place))
    return Folder(real_folder, limits).read(real_name, _size_limit(_language(place)))


def read_content(name: str, data: bytes, place: str | None, limits: Limits) -> Package:
    """One file's bytes. Without the `place` that they were read from, the root is made up."""
    language = _language(name)
    check_size(name, len(data), limits, _size_limit(language))
    if language:
        package = _read_single(composed(name), data, os.path.dirname(place or ""))
    # An upload is often saved under a name without its suffix.
    elif data.startswith(b"PK") or name.lower().endswith(".zip"):
        package = _read_zip(Archive(data, limits), place or "", limits)
    else:
        raise LoadError(f"a mod is a folder, a zip, or a file ending in {' '.join(_LANGUAGES)}")
    return _complete(package if place else replace(package, root=f"/mods/{package.name}"))


def _complete(package: Package) -> Package:
    _ = package.digest, package.python_files  # Made here, so that the event loop never has to.
    return package


def _read_zip(archive: Archive, root: str, limits: Limits) -> Package:
    paths = archive.sizes()
    tops = [path.removesuffix(MANIFEST) for path in paths if f"/{path}".endswith(f"/{MANIFEST}")]
    if tops:
        top = min(tops, key=len)
        if not all(other.startswith(top) for other in tops):
            raise LoadError("the zip holds several mods; pack each on its own")
        archive.enter(top)
        return read_plugin(archive, root, limits)
    code = [(path, language) for path in paths if (language := _language(path))]
    if len(code) != 1:
        raise LoadError(f"the zip must hold either {MANIFEST} or exactly one source or .wasm file")
    path, language = code[0]
    return _read_single(posixpath.basename(path), archive.read(path, _size_limit(language)), root)


def _read_single(file: str, data: bytes, root: str) -> Package:
    name = NOT_IN_A_NAME.sub("-", posixpath.splitext(file)[0].strip())
    check_name(name)
    entry = printable(file)
    source = Source(_language(file), entry, {entry: _decode(entry, data)})
    return Package(root=root, manifest=Manifest(name), source=source)


def read_plugin(tree: FileTree, root: str, limits: Limits) -> Package:
    try:
        manifest, warnings = parse_manifest(tree.read(MANIFEST, "file_bytes"))
    except Missing as error:
        raise LoadError(f'{error}; add it, holding at least {{"name": "my-mod"}}') from None
    source = _read_source(tree, find_entry(tree), limits)
    source.declared = manifest.modhost.uses
    warnings += [
        f"{reason} (it is left out of the mod)"
        for path, reason in source.left_out.items()
        if _language(path) == source.language and not path.startswith(VENDOR)
    ]
    types = None
    if manifest.types is not None:
        contract = _inside("", manifest.types, f'{MANIFEST}: "types"')
        try:
            types = decode_utf8(contract, tree.read(contract, "source_bytes"))
        except Missing as error:
            warnings.append(f'{error}, though "types" names it')
    return Package(
        root=root,
        manifest=manifest,
        source=source,
        types=types,
        warnings=[printable(warning) for warning in warnings],
    )


def find_entry(tree: FileTree) -> str:
    advice = 'a mod names its code there, as {"modules": ["./register.js"]}'
    try:
        modules = parse_modules(tree.read(HOOKS, "file_bytes"))
    except Missing as error:
        raise NotAMod(f"{error}; {advice}") from None
    if not modules:
        raise NotAMod(f'{HOOKS}: it lists no "modules"; {advice}')
    if len(modules) > 1:
        raise LoadError(f'{HOOKS}: "modules" takes one path; import the others from that one')
    entry = _inside(posixpath.dirname(HOOKS), modules[0], f'{HOOKS}: "modules"')
    if not _language(entry):
        raise LoadError(f"{HOOKS}: the module {entry!r:.200} must end in {' '.join(_LANGUAGES)}")
    return entry


def _inside(folder: str, written: str, where: str) -> str:
    path = posixpath.normpath(posixpath.join(folder, written.replace("\\", "/")))
    if f"{path}/".startswith(("/", "../")) or "\0" in path or len(path) > 4096:
        raise LoadError(f"{where} names {written!r:.200}; give a path inside the mod's folder")
    return composed(path)


def _read_source(tree: FileTree, entry: str, limits: Limits) -> Source:
    """The entry, and as many of the files that it might import or read as the limits allow."""
    language = _language(entry)
    try:
        data = tree.read(entry, _size_limit(language))
    except Missing as error:
        raise LoadError(f'{error}; correct "modules" in {HOOKS}') from None
    source = Source(language, entry, {entry: _decode(entry, data)})
    if language == "wasm":
        return source
    check_size(entry, len(data), limits, "source_bytes")
    # Data has room of its own, so that pictures and the like never crowd out code.
    room = {"code": limits.source_bytes - len(data), "data": limits.source_bytes // 2}
    for path, size in sharing_the_gil(_other_files(tree, entry, limits)):
        try:
            if path.endswith(NATIVE_SUFFIXES):
                raise LoadError(f"{path}: it is native code")
            if len(source.files) >= limits.package_files:
                raise LoadError(f"{path}: the mod has more files than Limits.package_files")
            check_size(path, size, limits, "file_bytes")
            kind = "code" if _language(path) == language else "data"
            if size > room[kind]:
                raise LoadError(f"{path}: the mod has more {kind} than Limits.source_bytes allows")
            room[kind] -= size
            content = tree.read(path, "file_bytes")
            if kind == "code":
                content = _decode(path, content)
            elif path.endswith(".json"):
                content = content.removeprefix(codecs.BOM_UTF8)
            source.files[path] = content
        except LoadError as error:
            if len(source.left_out) < limits.package_files:
                source.left_out[path] = printable(str(error))
    return source


def _other_files(tree: FileTree, entry: str, limits: Limits) -> list[tuple[str, int]]:
    """With their sizes, the likeliest to be needed first. Hidden files, such as `.env` and the
    caches of tools, are no part of a mod unless they are its code or its manifest."""
    language, beside = _language(entry), entry.removesuffix(posixpath.basename(entry))
    sizes = tree.sizes()
    code = {path for path in sharing_the_gil(sizes) if _language(path) == language}
    if len(code) > limits.package_files:
        raise LoadError(
            f"the mod has over {limits.package_files:,} source files (Limits.package_files); "
            "move out those that it does not use"
        )
    data = {path for path in sizes if not is_hidden(path) or path == MANIFEST}

    def rank(path: str) -> tuple[object, ...]:
        return path not in code, not path.startswith(beside), "/tests/" in path, sizes[path], path

    return [(path, sizes[path]) for path in sorted((code | data) - {entry}, key=rank)]


def is_hidden(path: str) -> bool:
    """A vendored package's own data may have a name with a dot, as tldextract's does."""
    folder = posixpath.dirname(path)
    return "/." in f"/{folder if folder.startswith(VENDOR) else path}"


def _language(path: str) -> str:
    """Empty for a file that is not code."""
    return _LANGUAGES.get(posixpath.splitext(path)[1], "")


def _size_limit(language: str) -> str:
    return {"wasm": "wasm_bytes", "": "zip_bytes"}.get(language, "file_bytes")


def _decode(path: str, data: bytes) -> bytes:
    match _language(path):
        case "python":
            return python_as_utf8(path, data)
        case "javascript":
            return decode_utf8(path, data).encode()
    return data
