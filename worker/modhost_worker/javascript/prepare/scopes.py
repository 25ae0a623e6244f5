"""Binds each name in a file to its declaration."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from modhost_worker.javascript.prepare.syntax import ACCESSES, FUNCTIONS, Node

MAX_SCOPES = 2_000

_SCOPES = FUNCTIONS | {
    "catch_clause",
    "class",
    "for_in_statement",
    "for_statement",
    "program",
    "statement_block",
    "switch_body",
}
_NAMES = frozenset(
    {"identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"}
)
_DECLARATIONS = frozenset(
    {"class_declaration", "function_declaration", "generator_function_declaration"}
)
_NAMED_EXPRESSIONS = frozenset({"class", "function_expression", "generator_function"})
_EXITS = frozenset({"return_statement", "throw_statement", "yield_expression"})
_MUTATORS = frozenset(
    {"copyWithin", "fill", "pop", "push", "reverse", "shift", "sort", "splice", "unshift"}
)


class TooDeep(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass(eq=False)
class Binding:
    declaration: Node  # The name, where it is declared.
    scope: Node
    is_parameter: bool = False
    references: list[Node] = field(default_factory=list)
    reassigned: bool = False
    edited: bool = False  # The source changes one of its members, at any depth.

    @property
    def name(self) -> str:
        return self.declaration.text

    @property
    def is_exported(self) -> bool:
        """By its own declaration. An `export { name }` counts among the references."""
        holder = self.declaration.parent
        while holder.kind.endswith("_pattern"):
            holder = holder.parent
        if holder.kind == "variable_declarator":
            holder = holder.parent
        return holder.parent.kind == "export_statement"


class Scopes:
    def __init__(self, nodes: list[Node]) -> None:
        self.declared: dict[Node, dict[str, Binding]] = defaultdict(dict)
        self.shadows: dict[Binding, list[Binding]] = defaultdict(list)
        self.exits: dict[Node, list[Node]] = defaultdict(list)  # return, throw, yield; by function
        self.reading_arguments: set[Node] = set()  # The functions that use `arguments`.
        self._declare_all(nodes)
        self._bind_all(nodes)
        for node in nodes:
            _mark_changes(node)

    def results(self, function: Node) -> list[Node]:
        """The expressions that a function returns."""
        if (body := function.get("body")) and body.kind != "statement_block":
            return [body]
        exits = self.exits[function]
        return [e.children[0] for e in exits if e.kind == "return_statement" and e.children]

    def _declare_all(self, nodes: list[Node]) -> None:
        scopes = [nodes[0]]
        for node in nodes[1:]:
            while len(scopes) > 1 and node.start >= scopes[-1].end:
                scopes.pop()
            self._declare_from(node, scopes[-1])
            if node.kind in _EXITS:
                self.exits[node.function].append(node)
            elif _opens_scope(node):
                scopes.append(node)
                if len(scopes) > MAX_SCOPES:
                    raise TooDeep(node)

    def _declare_from(self, node: Node, scope: Node) -> None:
        kind = node.kind
        if kind == "variable_declarator":
            hoisted = node.parent.kind == "variable_declaration"
            self._declare(node.get("name"), node.function if hoisted else scope)
        elif kind in _DECLARATIONS:
            self._declare(node.get("name"), scope)
        elif kind == "for_in_statement" and (keyword := node.text_of("kind")):
            self._declare(node.get("left"), node.function if keyword == "var" else node)
        elif kind == "catch_clause":
            self._declare(node.get("parameter"), node)
        elif kind == "import_specifier":
            self._declare(node.children[-1], scope)
        elif kind == "identifier" and node.parent.kind in ("import_clause", "namespace_import"):
            self._declare(node, scope)
        if kind in FUNCTIONS:
            for parameter in node.parameters:
                self._declare(parameter, node, is_parameter=True)
        if kind in _NAMED_EXPRESSIONS:
            self._declare(node.get("name"), node)

    def _declare(self, pattern: Node | None, scope: Node, *, is_parameter: bool = False) -> None:
        for name in _targets(pattern):
            if name.kind in _NAMES:
                fresh = Binding(name, scope, is_parameter)
                name.binding = self.declared[scope].setdefault(name.text, fresh)
                if name.binding is not fresh:
                    name.binding.reassigned = True

    def _bind_all(self, nodes: list[Node]) -> None:
        visible: dict[str, list[Binding]] = defaultdict(list)
        scopes: list[Node] = []
        for node in nodes:
            while len(scopes) > 1 and node.start >= scopes[-1].end:
                for name in self.declared[scopes.pop()]:
                    visible[name].pop()
            if node in self.declared or not scopes:
                scopes.append(node)
                for name, binding in self.declared[node].items():
                    if visible[name]:
                        self.shadows[visible[name][-1]].append(binding)
                    visible[name].append(binding)
            elif node.kind in _NAMES and not node.binding and not _is_foreign(node):
                seen = (each for each in reversed(visible[node.text]) if _reaches(each, node))
                if found := next(seen, None):
                    node.binding = found
                    found.references.append(node)
                elif node.text == "arguments":
                    self._note_arguments(node.function)

    def _note_arguments(self, function: Node) -> None:
        while function not in self.reading_arguments:
            self.reading_arguments.add(function)
            if function.kind == "arrow_function":
                function = function.function


def _opens_scope(node: Node) -> bool:
    # A function's body shares the scope of its parameters.
    is_body = node.kind == "statement_block" and node.parent.kind in FUNCTIONS
    return node.kind in _SCOPES and not is_body


def _reaches(binding: Binding, name: Node) -> bool:
    """A method's computed name sees none of its names, and a default none of its body's."""
    if binding.scope.kind not in FUNCTIONS:
        return True
    parts = (part for part in binding.scope.children if part.field in ("parameters", "body"))
    return not any(name.start < part.start <= binding.declaration.start for part in parts)


def _is_foreign(name: Node) -> bool:
    """Whether this is a name in another module, or one given to other modules."""
    holder = name.parent
    if holder.kind == "export_specifier":
        return name.field == "alias" or holder.parent.parent.children[-1].field == "source"
    return holder.kind in ("import_specifier", "namespace_export")


def _targets(pattern: Node | None) -> Iterator[Node]:
    """The names and members that a pattern assigns to."""
    pending = [pattern] if pattern else []
    while pending:
        node = pending.pop().inward()
        if node.kind in _NAMES or node.kind in ACCESSES:
            yield node
        elif node.kind.endswith("_pattern"):
            pending += [child for child in node.children if child.field not in ("key", "right")]


def _mark_changes(node: Node) -> None:
    for target in _targets(_changed_by(node)):
        root = target
        while root.kind in ACCESSES:
            root = root.children[0].inward()
        if root.binding and root is not target:
            root.binding.edited = True
        elif root.binding:
            root.binding.reassigned = True


def _changed_by(node: Node) -> Node | None:
    match node.kind:
        case "assignment_expression" | "augmented_assignment_expression" | "for_in_statement":
            return node.get("left")
        case "update_expression":
            return node.get("argument")
        case "unary_expression" if node.operator == "delete":
            return node.get("argument")
        case "member_expression" if node.called() and node.text_of("property") in _MUTATORS:
            return node
    return None
