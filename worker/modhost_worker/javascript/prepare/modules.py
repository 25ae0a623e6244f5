"""Reads the entry file and all that it imports."""

import codecs
import json
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter

from modhost_abi.limits import Limits
from modhost_abi.wire.scan import Problem, Source
from modhost_worker.javascript.prepare import data, lines, literals
from modhost_worker.javascript.prepare.literals import quoted
from modhost_worker.javascript.prepare.regexes import regex_fault
from modhost_worker.javascript.prepare.scopes import MAX_SCOPES, Scopes, TooDeep
from modhost_worker.javascript.prepare.syntax import Edit, File, Node, parse
from modhost_worker.javascript.prepare.transform import CompileError, Transform

LIBRARY = "claude-code"
HELPERS = "modhost"
TEST_KIT = "claude-code/testing"

_SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")
_DECLARATIONS = (".d.ts", ".d.mts", ".d.cts")
# TypeScript has authors name the file that a build step would have written.
_WRITTEN_AS = {
    ".js": (".ts", ".tsx", ".jsx", ".d.ts"),
    ".jsx": (".tsx",),
    ".mjs": (".mts", ".d.mts"),
    ".cjs": (".cts", ".d.cts"),
}
# The scan's grammar knows neither, so they are told by what follows a path or a field's name.
_ASSERTION = re.compile(rb"[ \t]*assert[ \t]*\{")
_ACCESSOR = re.compile(rb"accessor[ \t]+[\w$#]")


class _Refused(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


@dataclass(eq=False)
class Module:
    file: File
    nodes: list[Node]
    scopes: Scopes
    imports: dict[Node, str] = field(default_factory=dict)  # The path that each statement names.
    edits: list[Edit] = field(default_factory=list)

    @property
    def is_parsed(self) -> bool:
        """False for valid code that the scan's grammar does not know."""
        return not any(node.kind == "ERROR" for node in self.nodes)


class Loader:
    def __init__(
        self, source: Source, transform: Transform, parser: tree_sitter.Parser, limits: Limits
    ) -> None:
        self.modules: dict[str, Module] = {}
        self.problems: list[Problem] = []
        self._source = source
        self._transform = transform
        self._parser = parser
        self._limits = limits
        self._bytes = 0
        # Finder writes an accent as two characters, and editors as one.
        self._paths = {unicodedata.normalize("NFC", path): path for path in source.files}

    def load(self) -> None:
        paths, seen = [self._source.entry], {self._source.entry, LIBRARY, HELPERS, TEST_KIT}
        for path in paths:
            try:
                module = self.modules[path] = self._read(path)
            except _Refused as refusal:
                self.problems.append(Problem(_split(path)[0], refusal.line, str(refusal)))
                if self._bytes > self._limits.source_bytes:
                    return
                continue
            self.problems += _unsupported(module)
            self._link(module)
            module.edits += (*_exports_of_patterns(module), *_unicode_flags(module))
            fresh = [path for path in dict.fromkeys(module.imports.values()) if path not in seen]
            seen.update(fresh)
            paths += fresh

    def _read(self, path: str) -> Module:
        file_path, kind = _split(path)
        content = self._within_limits(file_path, is_code=not kind)
        text = "" if path.endswith(_DECLARATIONS) else _decode(content)
        try:
            if kind:
                code = text = data.module_of(text, kind)
            else:
                text = "//" + text[2:] if text.startswith("#!") else text
                code = self._transform.to_javascript(path, text)
        except CompileError as error:
            raise _Refused(str(error), error.line) from None
        origins = lines.unchanged(text) if code == text else lines.align(text, code)
        file = File(path, code.encode(), origins)
        nodes = parse(self._parser, file)
        try:
            return Module(file, nodes, Scopes(nodes))
        except TooDeep as error:
            message = f"more than {MAX_SCOPES:,} scopes are nested here; flatten the code"
            raise _Refused(message, error.node.line) from None

    def _within_limits(self, path: str, *, is_code: bool) -> bytes:
        if (content := self._source.files.get(path)) is None:
            raise _Refused("there is no such file in the mod's folder")
        if is_code and not path.endswith(_SUFFIXES):
            raise _Refused(f"a module's name must end in one of {' '.join(_SUFFIXES)}")
        if len(content) > (most := self._limits.file_bytes):
            raise _Refused(
                f"the file has {len(content):,} bytes, and the limit is {most:,}; split it"
            )
        self._bytes += len(content)
        if self._bytes > (most := self._limits.source_bytes):
            raise _Refused(f"with this file the mod's code is over {most:,} bytes; import less")
        return content

    def _link(self, module: Module) -> None:
        for statement in module.nodes[0].children:
            if specifier := statement.get("source"):
                written = literals.string(specifier) or ""
                attributes = [
                    each for each in statement.children if each.kind == "import_attribute"
                ]
                try:
                    path = self._find(written, module.file.path, _type_in(attributes))
                except _Refused as refusal:
                    message = f"cannot import {quoted(written)}: {refusal}"
                    self.problems.append(specifier.problem(message))
                else:
                    module.imports[statement] = path
                    module.edits += [Edit(each.start, each.end, b"") for each in attributes]
                    exact = json.dumps(path).encode()
                    module.edits.append(Edit(specifier.start, specifier.end, exact))

    def _find(self, specifier: str, importer: str, attribute: str | None) -> str:
        if specifier in (LIBRARY, HELPERS) or (specifier == TEST_KIT and self._source.test):
            return specifier
        if specifier == TEST_KIT:
            raise _Refused("only a test may use the test kit; move this to a *.test.ts file")
        if specifier.partition("/")[0] not in (".", ".."):
            raise _Refused(
                f'a mod imports only "{LIBRARY}" and its own files, by relative path; '
                'to bundle a package, list it under "dependencies" in package.json '
                "and run `modhost pack`"
            )
        path = posixpath.normpath(posixpath.join(posixpath.dirname(importer), specifier))
        if path.partition("/")[0] == "..":
            raise _Refused("it is outside the mod's folder; move the file inside")
        is_folder = specifier.rpartition("/")[2] in ("", ".", "..")
        path = unicodedata.normalize("NFC", path)
        kind = data.kind_of(path, attribute)
        for candidate in [path] if kind else _candidates(path, is_folder):
            if candidate in self._paths:
                return self._paths[candidate] + kind
            if candidate in self._source.left_out:
                raise _Refused(self._source.left_out[candidate])
        if path in self._paths:
            raise _Refused('it is no script; to read it, add `with { type: "text" }`')
        what = "file" if kind else "script"
        raise _Refused(f"the mod has no {what} at {quoted(path)}; check the path and its case")


def _split(path: str) -> tuple[str, str]:
    """A module's file, and the kind of data that it holds, if it is not code."""
    kind = next(filter(path.endswith, (data.AS_JSON, data.AS_TEXT)), "")
    return path.removesuffix(kind), kind


def _type_in(attributes: list[Node]) -> str | None:
    """What `with { type: ... }` says."""
    entries = (entry for each in attributes for entry in each.children[0].children)
    values = (entry.get("value") for entry in entries if literals.key(entry) == "type")
    return next((literals.string(value) for value in values if value), None)


def _candidates(path: str, is_folder: bool) -> Iterator[str]:
    index = posixpath.normpath(f"{path}/index")
    stems = [index] if is_folder else [path, index]
    if not is_folder and path.endswith(_SUFFIXES):
        yield path
        stem, suffix = posixpath.splitext(path)
        yield from (stem + written for written in _WRITTEN_AS.get(suffix, ()))
    for suffixes in (_SUFFIXES, _DECLARATIONS):
        yield from (stem + suffix for stem in stems for suffix in suffixes)


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _Refused("the file is saved as UTF-16; save it as UTF-8")
    content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _Refused("this is not valid UTF-8; save the file as UTF-8", line) from None


def _exports_of_patterns(module: Module) -> Iterator[Edit]:
    """QuickJS loses the names in `export const [a, b] = pair`, so they are exported apart."""
    root = module.nodes[0]
    names: dict[Node, list[str]] = {}
    for name, binding in module.scopes.declared[root].items():
        if binding.is_exported:
            statement = binding.declaration
            while statement.parent is not root:
                statement = statement.parent
            names.setdefault(statement, []).append(name)
    for statement, exported in names.items():
        declaration = statement.get("declaration")
        targets = [each.get("name") for each in declaration.children] if declaration else []
        if declaration and any(each and each.kind.endswith("_pattern") for each in targets):
            clause = f"export {{ {', '.join(exported)} }}; "
            yield Edit(statement.start, declaration.start, clause.encode())


def _unicode_flags(module: Module) -> Iterator[Edit]:
    """QuickJS does not implement the `v` flag. Without set notation, `u` does its work."""
    for node in module.nodes:
        if node.kind == "regex" and "v" in (flags := node.text.rpartition("/")[2]):
            yield Edit(node.end - len(flags), node.end, flags.replace("v", "u").encode())


def _unsupported(module: Module) -> Iterator[Problem]:
    code = module.file.code
    for node in module.nodes:
        if node.kind == "using_declaration" or (node.field == "kind" and "using" in node.kind):
            yield node.problem("a `using` declaration is not supported; use try and finally")
        elif node.kind == "decorator":
            yield node.problem("a decorator is not supported; call the function yourself")
        elif node.kind == "field_definition" and _is_accessor(node):
            yield node.problem("an `accessor` field is not supported; use a plain field")
        elif node.field == "source" and _ASSERTION.match(code, node.end):
            yield node.problem("an import's `assert` is not supported; write `with` in its place")
        elif node.kind == "regex" and (why := regex_fault(node.text)):
            yield node.problem(why)
        elif node.kind == "import" and node.called():
            yield node.problem("a dynamic import(); use an import declaration at the file's top")
        elif node.kind == "identifier" and not node.binding and node.text == "require":
            message = "require() does not exist in a mod; use an import declaration"
            yield Problem(module.file.path, node.line, message, warning=True)


def _is_accessor(member: Node) -> bool:
    name = member.get("property")
    return bool(name and _ACCESSOR.match(member.file.code, name.start))
