"""One parsed file, indexed in a single pass: each node's parent, and each name's scope."""

import ast
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

_DEFINITIONS = frozenset({ast.FunctionDef, ast.AsyncFunctionDef})
_COMPREHENSIONS = frozenset({ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp})
_SCOPES = _DEFINITIONS | _COMPREHENSIONS | {ast.Lambda, ast.ClassDef}
_FLOW = frozenset({ast.Await, ast.AsyncFor, ast.AsyncWith, ast.Yield, ast.YieldFrom, ast.Return})
_NAMED = frozenset({ast.ExceptHandler, ast.MatchAs, ast.MatchStar})
_NOTED = _FLOW | _NAMED | {ast.Attribute, ast.Call, ast.alias, ast.comprehension}
_NOTED |= {ast.Global, ast.Nonlocal, ast.MatchMapping}
_REFLECTION = frozenset({"locals", "vars", "eval", "exec"})
# The fields of each kind of node that may hold other nodes, without contexts and operators.
_LEAVES = {"ctx", "op", "ops", "attr", "id", "arg", "type_comment", "kind", "level", "is_async"}
_CHILDREN = {
    kind: tuple(field for field in reversed(kind._fields) if field not in _LEAVES)
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
} | {ast.Constant: ()}


# A function with any of these matters to the scan even if `api` never reaches it.
_UNFOLDABLE = re.compile(r"\.catch|\.trace|import |global |def __init__")


class Folded(ast.AST):
    """Stands for a function whose nodes have been let go."""

    __slots__ = ("end_lineno", "lineno")

    def __init__(self, function: Any) -> None:
        self.lineno: int = function.lineno
        self.end_lineno: int = function.end_lineno


class Scope:
    __slots__ = ("bindings", "declared", "flow", "node", "outer", "tree", "uses")

    def __init__(self, tree: "Tree", node: Any, outer: "Scope | None") -> None:
        self.tree = tree
        self.node = node
        self.outer = outer
        self.bindings: dict[str, list[ast.AST]] = {}
        self.uses: dict[str, list[ast.Name]] = {}  # Of its own names, by inner scopes too.
        self.flow: list[ast.AST] = []  # Where a function waits, yields or returns.
        self.declared: dict[str, type] = {}  # Its `global` and `nonlocal` names.

    @property
    def parameters(self) -> list[str]:
        """The names of a function's positional parameters."""
        arguments = self.node.args
        return [argument.arg for argument in arguments.posonlyargs + arguments.args]

    @property
    def results(self) -> list[ast.expr]:
        """The expressions that a function returns."""
        if type(self.node) is ast.Lambda:
            return [self.node.body]
        return [node.value for node in self.flow if type(node) is ast.Return and node.value]

    @property
    def place(self) -> tuple[str, int]:
        """A function's name and first line, as its code object has them."""
        first = (getattr(self.node, "decorator_list", None) or [self.node])[0]
        return getattr(self.node, "name", "<lambda>"), first.lineno

    def owner(self, name: str) -> "Scope | None":
        """Find the scope that binds a name as seen from this one."""
        scope: Scope | None = self
        while scope:
            if scope.declared.get(name) is ast.Global:
                return self.tree.top
            visible = scope is self or type(scope.node) is not ast.ClassDef
            if name in scope.bindings and visible and name not in scope.declared:
                return scope
            scope = scope.outer
        return None

    def augments(self, name: str) -> bool:
        """Say whether `+=` or the like is used on a name, which may change its value in place."""
        parents = self.tree.parents
        return any(type(parents.get(node)) is ast.AugAssign for node in self.bindings[name])

    def without_comprehensions(self) -> "Scope":
        scope = self
        while type(scope.node) in _COMPREHENSIONS and scope.outer:
            scope = scope.outer
        return scope


class Tree:
    """With `fold`, top-level functions and methods shrink to their names and places, and are
    parsed again if the scan comes to them. Most of a large mod never touches `api`."""

    def __init__(self, path: str, text: str, fold: bool) -> None:
        self.path = path
        self.top = Scope(self, ast.Module([], []), None)
        self.parents: dict[ast.AST, Any] = {}
        self.scopes: dict[ast.AST, Scope] = {}  # By the node that opens it.
        self.homes: dict[ast.Name, Scope] = {}  # The scope in which each name is written.
        self.attributes: dict[str, list[ast.Attribute]] = {}
        self.calls: dict[str, list[ast.Call]] = {}  # By the last name of what is called.
        self.classes: list[Scope] = []
        self.imports: list[ast.alias] = []
        self.reflects = False  # It may get at a function's variables without naming them.
        self._lines = text.split("\n") if fold else []
        self._by_line: dict[tuple[str, int], list[Scope]] = {}
        self._new_names: list[ast.Name] = []
        self._declaring: list[Scope] = []

    def add(self, statements: list[ast.stmt]) -> None:
        """Index the next top-level statements. Call `link` after the last."""
        for statement in statements:
            self.parents[statement] = self.top.node
            self._index(statement, self.top, fold=bool(self._lines))

    def definitions(self, scope: Scope, name: str) -> list[ast.AST]:
        """List the nodes that bind a name in a scope."""
        found = scope.bindings.get(name, [])
        for position, node in enumerate(found):
            if type(node) is Folded:
                found[position] = self._unfold(node, scope)
        return found

    def _fold(self, node: Any, scope: Scope) -> bool:
        if scope is not self.top and not (
            type(scope.node) is ast.ClassDef and scope.outer is self.top
        ):
            return False
        if node.decorator_list:
            return False
        if _UNFOLDABLE.search("\n".join(self._lines[node.lineno - 1 : node.end_lineno])):
            return False
        _bind(scope, node.name, Folded(node))
        del self.parents[node]
        vars(node).clear()
        return True

    def _unfold(self, folded: Folded, scope: Scope) -> ast.AST:
        text = "\n".join(self._lines[folded.lineno - 1 : folded.end_lineno])
        indented = scope is not self.top
        node: Any = ast.parse(f"if 1:\n{text}" if indented else f"\n{text}").body[0]
        function: ast.FunctionDef = node.body[0] if indented else node
        ast.increment_lineno(function, folded.lineno - 2)
        self.parents[function] = scope.node
        self._index(function, scope, fold=False)
        scope.bindings[function.name].pop()  # It takes the place of the folded one.
        self.link()
        return function

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """The call in which it is the function."""
        parent = self.parents[node]
        return parent if type(parent) is ast.Call and parent.func is node else None

    def ancestors(self, node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
        while (node := self.parents[node]) is not scope.node:
            yield node

    def function_of(self, code: CodeType) -> Scope | None:
        self.definitions(self.top, code.co_qualname.partition(".")[0])
        found = self._by_line.get((code.co_name, code.co_firstlineno), ())
        return found[0] if len(found) == 1 else None

    def _index(self, root: ast.AST, scope: Scope, fold: bool) -> None:
        parents, homes = self.parents, self.homes
        # A scope on the stack takes effect for the nodes below it. No recursion: source can nest.
        stack: list[Any] = [root]
        while stack:
            node = stack.pop()
            kind = type(node)
            if kind is ast.Name:
                homes[node] = scope
                if type(node.ctx) is ast.Load:
                    self._new_names.append(node)
                else:
                    walrus = type(parents[node]) is ast.NamedExpr
                    _bind(scope.without_comprehensions() if walrus else scope, node.id, node)
                continue
            if kind is Scope:
                scope = node
                continue
            if fold and kind in _DEFINITIONS and self._fold(node, scope):
                continue
            start = len(stack)
            for field in _CHILDREN[kind]:
                value = getattr(node, field)
                if type(value) is list:
                    for child in reversed(value):
                        if type(child) in _CHILDREN:
                            parents[child] = node
                            stack.append(child)
                elif type(value) in _CHILDREN:
                    parents[value] = node
                    stack.append(value)
            if kind in _SCOPES:
                stack[start:] = self._open(node, stack[start:], scope)
            elif kind in _NOTED:
                self._note(node, scope)
                if kind is ast.comprehension and scope.node.generators[0] is node:
                    # In `[e for e in e["items"]]`, what is iterated first is of the scope outside.
                    stack[start:] = [child for child in stack[start:] if child is not node.iter]
                    stack += scope, node.iter, scope.outer

    def _open(self, node: Any, children: list[ast.AST], outer: Scope) -> list[object]:
        """Make the scope of a node, and arrange its children so that each gets the right one."""
        inner = self.scopes[node] = Scope(self, node, outer)
        if type(node) in _COMPREHENSIONS:
            return [outer, *children, inner]
        if type(node) is not ast.Lambda:
            _bind(outer, node.name, node)
        if type(node) is ast.ClassDef:
            self.classes.append(inner)
        else:
            given = node.args
            for argument in *given.posonlyargs, *given.args, *given.kwonlyargs:
                _bind(inner, argument.arg, argument)
            for argument in filter(None, (given.vararg, given.kwarg)):
                _bind(inner, argument.arg, argument)
            self._by_line.setdefault(inner.place, []).append(inner)
        body = [node.body] if type(node) is ast.Lambda else node.body[::-1]
        inside = set(body)
        return [outer, *body, inner, *[child for child in children if child not in inside]]

    def _note(self, node: Any, scope: Scope) -> None:
        kind = type(node)
        if kind is ast.Attribute:
            self.attributes.setdefault(node.attr, []).append(node)
            self.reflects |= node.attr in _REFLECTION
        elif kind is ast.Call:
            self.calls.setdefault(last_name(node.func), []).append(node)
        elif kind in _FLOW or (kind is ast.comprehension and node.is_async):
            scope.without_comprehensions().flow.append(node)
        elif kind is ast.alias:
            self.imports.append(node)
            self.reflects |= node.name in _REFLECTION
            _bind(scope, node.asname or node.name.partition(".")[0], node)
        elif kind is ast.Global or kind is ast.Nonlocal:
            scope.declared.update(dict.fromkeys(node.names, kind))
            self._declaring.append(scope)
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            _bind(scope, name, node)

    def link(self) -> None:
        """Give the names indexed since the last call to the scopes that bind them."""
        for scope in self._declaring:
            for name in scope.declared:
                if (owner := scope.owner(name)) and name in scope.bindings:
                    owner.bindings.setdefault(name, []).extend(scope.bindings.pop(name))
        for node in self._new_names:
            if owner := self.owner(node):
                owner.uses.setdefault(node.id, []).append(node)
            elif node.id in _REFLECTION:
                self.reflects |= node.id != "vars" or not getattr(self.parents[node], "args", None)
        self._declaring, self._new_names = [], []

    def owner(self, name: ast.Name) -> Scope | None:
        return self.homes[name].owner(name.id)


def _bind(scope: Scope, name: str, node: ast.AST) -> None:
    scope.bindings.setdefault(name, []).append(node)


def last_name(node: ast.AST) -> str:
    return node.id if type(node) is ast.Name else node.attr if type(node) is ast.Attribute else ""


def string(node: ast.AST | None) -> str | None:
    return node.value if type(node) is ast.Constant and type(node.value) is str else None
