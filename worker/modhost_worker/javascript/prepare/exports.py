"""Follows a name through imports, exports and re-exports."""

from dataclasses import dataclass

from modhost_worker.javascript.prepare import literals
from modhost_worker.javascript.prepare.modules import Module
from modhost_worker.javascript.prepare.scopes import Binding
from modhost_worker.javascript.prepare.syntax import Node

EVERYTHING = "*"


@dataclass(frozen=True)
class Export:
    """A name that a module gives out. With the name `EVERYTHING`, the module's namespace."""

    path: str
    name: str


class Exports:
    def __init__(self, modules: dict[str, Module]) -> None:
        self._modules = modules
        self._found: dict[Export, Node | Export | None] = {}
        self._stars: dict[str, list[str]] = {path: [] for path in modules}
        self._own: dict[Export, Node | Export] = {}
        for module in modules.values():
            self._collect(module)

    def imported_as(self, binding: Binding) -> Export | None:
        name = statement = binding.declaration
        if name.parent.kind == "import_specifier":
            wanted = literals.name(name.parent.children[0]) or ""
        elif name.parent.kind in ("import_clause", "namespace_import"):
            wanted = "default" if name.parent.kind == "import_clause" else EVERYTHING
        else:
            return None
        while statement.parent is not statement.function:
            statement = statement.parent
        return Export(self._modules[name.file.path].imports.get(statement, ""), wanted)

    def find(self, export: Export) -> Node | Export | None:
        """The name or expression behind an export. A namespace, or the library's, is itself."""
        if export not in self._found:
            self._found[export] = self._search(export)
        return self._found[export]

    def _search(self, export: Export) -> Node | Export | None:
        pending, seen = [export], set()
        while pending:
            if (export := pending.pop()) in seen:
                continue
            seen.add(export)
            if export.name == EVERYTHING or export.path not in self._modules:
                return export
            if isinstance(found := self._own.get(export), Node):
                return found
            if found:
                pending.append(found)
            elif export.name != "default":
                pending += [Export(path, export.name) for path in self._stars[export.path]]
        return None

    def _collect(self, module: Module) -> None:
        path, root = module.file.path, module.nodes[0]
        for name, binding in module.scopes.declared[root].items():
            if binding.is_exported:
                self._own[Export(path, name)] = binding.declaration
        for statement in root.children:
            if statement.kind == "export_statement" and statement.children:
                self._collect_statement(statement, module.imports.get(statement))

    def _collect_statement(self, statement: Node, source: str | None) -> None:
        path, clause = statement.file.path, statement.children[0]
        if clause.kind == "export_clause":
            for specifier in clause.children:
                inner, outer = specifier.children[0], specifier.children[-1]
                target = Export(source, literals.name(inner) or "") if source else inner
                self._own[Export(path, literals.name(outer) or "")] = target
        elif source and clause.kind == "namespace_export":
            name = literals.name(clause.children[1]) if clause.children[1:] else "default"
            self._own[Export(path, name or "")] = Export(source, EVERYTHING)
        elif source:
            # The library goes to the back of the search, since it is taken to have every name.
            stars = self._stars[path]
            stars.insert(len(stars) if source in self._modules else 0, source)
        elif b"default" in statement.file.code[statement.start : clause.start]:
            self._own[Export(path, "default")] = clause
