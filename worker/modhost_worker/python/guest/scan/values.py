"""Works out what an expression may stand for: which functions, or which literal.

Methods are found by name alone, and a container stands for all that is in it. That errs towards
following too much, which only makes a mod's list of calls longer.
"""

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .tree import Scope, Tree, last_name, string

if TYPE_CHECKING:
    from ..sources import Sources

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
_STEPS = 20_000
_STEPS_PER_NODE = 10


class TooTangled(Exception):
    """Following names would take more than linear time."""


class NotLiteral(Exception):
    pass


class Target(NamedTuple):
    """A function or class, how many leading parameters are bound, and whether it is certain to be
    called as it is written."""

    scope: Scope
    bound: int = 0
    plain: bool = True


Value = Target | str  # A string is a module, by name.
Definition = tuple[Tree, ast.AST] | str


class Values:
    def __init__(self, sources: "Sources") -> None:
        self._sources = sources
        self._known: dict[object, list[Value]] = {}
        self._steps = 0
        self._looking: set[tuple[Scope, str]] = set()
        self.decorators: set[Scope] = set()
        self.registrations: set[ast.AST] = set()  # The calls of `on`, which wrap nothing.

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > _STEPS:
            nodes = sum(len(tree.parents) for tree in self._sources.trees.values())
            if self._steps > _STEPS + _STEPS_PER_NODE * nodes:
                raise TooTangled

    def functions(self, tree: Tree, node: ast.AST) -> list[Target]:
        """List the functions that run when this expression is called."""
        found = []
        for value in self._of(tree, node):
            if type(value) is Target and type(value.scope.node) is ast.ClassDef:
                found += _members(value.scope, "__init__")
            elif type(value) is Target:
                found.append(value)
        return found

    def exported_functions(self, module: str, name: str) -> list[Target]:
        values = self._defined(self.exported(module, name))
        return [v for v in values if type(v) is Target and type(v.scope.node) is not ast.ClassDef]

    def _of(self, tree: Tree, node: ast.AST) -> list[Value]:
        if node not in self._known:
            self._known[node] = []  # Ends a cycle.
            self._known[node] = list(dict.fromkeys(self._evaluate(tree, node)))
        self.spend(1 + len(self._known[node]))
        return self._known[node]

    def _evaluate(self, tree: Tree, node: Any) -> Iterator[Value]:
        parts: list[Any] = []
        match node:
            case ast.Name(ctx=ast.Load()):
                yield from self._defined(self.definitions(tree, node))
            case ast.Name() | ast.Attribute(ctx=ast.Store()):
                parts = [_assigned(tree, node)]
            case ast.Attribute():
                yield from self._attribute(tree, node)
            case ast.Lambda() | ast.ClassDef():
                yield Target(tree.scopes[node])
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from self._decorated(tree, node)
            case ast.arg():
                yield from self._passed(tree, node)
            case ast.Call():
                yield from self._returned(tree, node)
            case ast.IfExp():
                parts = [node.body, node.orelse]
            case ast.Dict() | ast.BoolOp():
                parts = node.values
            case ast.List() | ast.Tuple() | ast.Set():
                parts = node.elts
            case ast.Subscript() | ast.Await() | ast.Starred() | ast.NamedExpr():
                parts = [node.value]
        for part in filter(None, parts):
            yield from self._of(tree, part)

    def _defined(self, definitions: list[Definition]) -> Iterator[Value]:
        for found in definitions:
            yield from [found] if isinstance(found, str) else self._of(*found)

    def _attribute(self, tree: Tree, node: ast.Attribute) -> Iterator[Value]:
        owners = self._of(tree, node.value)
        for owner in owners:
            if isinstance(owner, str):
                yield from self._defined(self.exported(owner, node.attr))
        of_module = owners and all(isinstance(owner, str) for owner in owners)
        on_class = any(type(o) is Target and type(o.scope.node) is ast.ClassDef for o in owners)
        for other in list(self._sources.trees.values()):
            stores = other.attributes.get(node.attr, ())
            classes = () if of_module else other.classes
            self.spend(len(classes) + len(stores))
            for scope in classes:
                yield from _members(scope, node.attr, on_class)
            for store in stores:
                if type(store.ctx) is ast.Store:
                    yield from self._of(other, store)

    def _decorated(self, tree: Tree, node: Any) -> Iterator[Value]:
        """The function itself, and the wrappers that its decorators make."""
        wrapping = [found for found in node.decorator_list if not self._registers(found)]
        yield Target(tree.scopes[node], 0, not wrapping)
        for decorator in wrapping:
            for target in self.functions(tree, decorator):
                self.decorators.add(target.scope)
                yield from self._results(target.scope)

    def _registers(self, decorator: ast.expr) -> bool:
        return decorator in self.registrations or last_name(decorator) == "catch"

    def _returned(self, tree: Tree, node: ast.Call) -> Iterator[Value]:
        name = last_name(node.func)
        if name == "partial" and node.args:
            for target in self.functions(tree, node.args[0]):
                yield Target(target.scope, target.bound + len(node.args) - 1, False)
        elif name in ("get", "items", "values") and type(node.func) is ast.Attribute:
            yield from self._of(tree, node.func.value)
        for value in self._of(tree, node.func):
            if type(value) is Target and type(value.scope.node) is ast.ClassDef:
                yield from _members(value.scope, "__call__")
            elif type(value) is Target:
                yield from self._results(value.scope)

    def _results(self, scope: Scope) -> Iterator[Value]:
        for node in scope.results:
            yield from self._of(scope.tree, node)

    def _passed(self, tree: Tree, parameter: ast.arg) -> Iterator[Value]:
        """What callers give for a parameter."""
        scope = tree.scopes[tree.parents[tree.parents[parameter]]]
        name = getattr(scope.node, "name", "<lambda>")
        holder = scope.outer.node if scope.outer else None
        names = scope.parameters
        if type(scope.node) is not ast.Lambda and type(holder) is ast.ClassDef:
            name = holder.name if name == "__init__" else name
            names = names[_bound(scope.node) :]
        position = names.index(parameter.arg) if parameter.arg in names else None
        for other in list(self._sources.trees.values()):
            for call in other.calls.get(name, ()):
                self.spend()
                if given := argument(call, position, parameter.arg):
                    yield from self._of(other, given)

    def definitions(self, tree: Tree, name: ast.Name) -> list[Definition]:
        """List what binds a name, seeing through imports."""
        return self._bindings(tree.owner(name) or tree.top, name.id)

    def exported(self, module: str, name: str) -> list[Definition]:
        path = self._sources.paths.get(module, "")
        found = self._bindings(self._sources.tree(path).top, name) if path.endswith(".py") else []
        return found or ([f"{module}.{name}"] if f"{module}.{name}" in self._sources.paths else [])

    def _bindings(self, scope: Scope, name: str) -> list[Definition]:
        key = scope, name
        if key in self._looking:
            return []
        self._looking.add(key)
        tree = scope.tree
        found: list[Definition] = []
        nodes = tree.definitions(scope, name)
        for node in *nodes, *_stars_after(scope, nodes):
            self.spend()
            if type(node) is not ast.alias:
                found.append((tree, node))
            elif type(tree.parents[node]) is ast.ImportFrom:
                wanted = name if node.name == "*" else node.name
                found += self.exported(self.imported(tree, node), wanted)
            else:
                module = node.name if node.asname else name
                found.append(self._sources.absolute(module, 0, tree.path))
        self._looking.remove(key)
        return list(dict.fromkeys(found))

    def imported(self, tree: Tree, alias: ast.alias) -> str:
        """Name the module that an import statement reads."""
        statement = tree.parents[alias]
        if type(statement) is ast.ImportFrom:
            return self._sources.absolute(statement.module or "", statement.level, tree.path)
        return self._sources.absolute(alias.name, 0, tree.path)

    def _named(self, tree: Tree, node: ast.AST) -> list[Definition]:
        """List what binds `name` or `module.name`."""
        if type(node) is ast.Attribute:
            modules = [value for value in self._of(tree, node.value) if isinstance(value, str)]
            return [found for module in modules for found in self.exported(module, node.attr)]
        return self.definitions(tree, node) if type(node) is ast.Name else []

    def constant(self, tree: Tree, node: Any) -> tuple[Tree, Any]:
        """See through a name that is assigned just once, here or in an imported module."""
        found = self._named(tree, node)
        if len(found) == 1 and not isinstance(found[0], str):
            home, name = found[0]
            statement = home.parents[name]
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                return self.constant(home, statement.value)
        return tree, node

    def field(self, tree: Tree, node: Any, key: str) -> str | None:
        """Read one literal string from a dict display, or from the keywords of a call."""
        tree, pairs = self._pairs(tree, node)
        for name, value in reversed(pairs):
            if name == key:
                return string(self.constant(tree, value)[1])
            if name is None and (found := self.field(tree, value, key)) is not None:
                return found
        return None

    def keys(self, tree: Tree, node: Any, key: str) -> set[str]:
        """The literal keys of the dict that lies under `key` in such a display or call."""
        tree, pairs = self._pairs(tree, node)
        inner = (self._pairs(tree, value)[1] for name, value in pairs if name == key)
        return {name for each in inner for name, _ in each if name}

    def _pairs(self, tree: Tree, node: Any) -> tuple[Tree, list[tuple[str | None, ast.expr]]]:
        """A key of None stands for what is spread in, and "" for one that is no literal."""
        tree, node = self.constant(tree, node)
        pairs: list[tuple[str | None, ast.expr]] = []
        if type(node) is ast.Dict:
            pairs = [
                ((string(k) or "") if k else None, v)
                for k, v in zip(node.keys, node.values, strict=True)
            ]
        elif type(node) is ast.Call:
            pairs = [(None, given) for given in node.args[:1]]
            pairs += [(keyword.arg, keyword.value) for keyword in node.keywords]
        self.spend(len(pairs))
        return tree, pairs


def argument(call: ast.Call, position: int | None, name: str) -> ast.expr | None:
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def literal_matcher(node: Any) -> Any:
    """Give a matcher as the host takes it, or raise `NotLiteral`."""
    match node:
        case ast.Constant(value=str() | bool() | None):
            return node.value
        case ast.Constant(value=int() | float() as number) if number < 2**53:
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
            return -literal_matcher(node.operand)
        case ast.List() | ast.Tuple():
            return [literal_matcher(item) for item in node.elts]
        case ast.Dict() if all(string(key) is not None for key in node.keys):
            return dict(zip(map(string, node.keys), map(literal_matcher, node.values), strict=True))
        case ast.Call(func=ast.Attribute(value=ast.Name(id="re"), attr="compile"), args=[text, *_]):
            if string(text) is not None:
                return {"$regex": string(text)}
    raise NotLiteral


def _stars_after(scope: Scope, bindings: list[Any]) -> list[ast.AST]:
    """List the star imports that no binding of a name is sure to follow, and so to replace."""
    stars: list[Any] = scope.bindings.get("*", [])
    parents, last = scope.tree.parents, 0
    for node in bindings if stars else ():
        statement = node if isinstance(node, ast.stmt) else parents[node]
        if parents[statement] is scope.node:
            last = max(last, node.lineno)
    return [star for star in stars if star.lineno >= last]


def _assigned(tree: Tree, target: ast.AST) -> ast.expr | None:
    parent = tree.parents[target]
    while isinstance(parent, ast.Tuple | ast.List):
        parent = tree.parents[parent]
    found: ast.expr | None = getattr(parent, "iter", None) or getattr(parent, "value", None)
    return found


def _bound(method: Any, on_class: bool = False) -> int:
    marks = {last_name(decorator) for decorator in method.decorator_list}
    return 0 if "staticmethod" in marks else int("classmethod" in marks or not on_class)


def _members(owner: Scope, name: str, on_class: bool = False) -> list[Target]:
    return [
        Target(owner.tree.scopes[node], _bound(node, on_class), False)
        for node in owner.tree.definitions(owner, name)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
