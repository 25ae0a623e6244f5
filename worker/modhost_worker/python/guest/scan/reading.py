"""Says whether the uses of a value in a hook plainly leave it as it is."""

import ast
from collections.abc import Iterable
from typing import Any

from .flags import SourceFlags
from .tree import Scope

# These give nothing that can be changed in place.
_READERS = frozenset(
    {"len", "str", "int", "float", "bool", "repr", "isinstance", "print", "type", "any", "all"}
    | {"abs", "round", "set", "frozenset"}
)
_TEXT_METHODS = frozenset(
    {"keys", "count", "startswith", "endswith", "lower", "upper", "strip", "split", "splitlines"}
    | {"casefold", "encode", "find", "lstrip", "partition", "replace", "rstrip"}
)
_LOGGERS = frozenset({"debug", "info", "warning", "error", "exception", "critical", "log"})
# These change nothing, but what they give may hold part of the value, so it is followed too.
_COPIERS = frozenset({"dict", "list", "tuple", "sorted", "reversed", "enumerate", "zip"})
_GETTERS = frozenset({"get", "items", "values", "copy"})
_CARRIERS = frozenset(
    {ast.BoolOp, ast.IfExp, ast.Dict, ast.List, ast.Tuple, ast.keyword, ast.Starred, ast.Slice}
    | {ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp}
)
_LITERAL = ast.Constant, ast.Tuple, ast.List, ast.Set, ast.UnaryOp, ast.USub, ast.Load

# The expressions to which a value, or a part of it, goes on. None if it may be changed.
_Onward = list[Any] | None


def are_only_read(hook: Scope, uses: Iterable[ast.AST], flags: SourceFlags) -> bool:
    """Follow a value until everything that it reaches has consumed it without keeping any part."""
    reader, waiting = _Reader(hook, flags), list(uses)
    seen = set(waiting)
    while waiting:
        onward = reader.follow(waiting.pop())
        if onward is None:
            return False
        waiting += [node for node in onward if node not in seen]
        seen.update(onward)
    return True


class _Reader:
    def __init__(self, hook: Scope, flags: SourceFlags) -> None:
        self._hook = hook
        self._tree = hook.tree
        self._flags = flags
        self._variables: set[tuple[Scope, str]] = set()

    def follow(self, node: Any) -> _Onward:
        parent = self._tree.parents[node]
        if getattr(parent, "test", None) is node:
            return []
        match parent:
            case ast.FormattedValue() | ast.UnaryOp() | ast.Expr():
                return []
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return []
            case ast.Compare():
                return [] if self._are_inert(node, parent.left, *parent.comparators) else None
            case ast.BinOp():
                return [parent] if self._are_inert(node, parent.left, parent.right) else None
            case ast.Subscript() if parent.slice is node:
                return [] if self._are_inert(node, parent.value) else None
            case ast.Subscript(ctx=ast.Load()):
                return [parent]
            case ast.Attribute():
                if call := self._tree.call_of(parent):
                    if parent.attr in _GETTERS:
                        return [call]
                    return [] if parent.attr in _TEXT_METHODS else None
            case ast.Call() if parent.func is not node:
                return self._passed_to(parent)
            case ast.comprehension() if parent.iter is not node:
                return []
            case ast.Assign():
                return self._bound_to(parent.targets)
            case ast.AnnAssign() | ast.For() | ast.comprehension():
                return self._bound_to([parent.target])
            case ast.NamedExpr():
                uses = self._bound_to([parent.target])
                return None if uses is None else [parent, *uses]
        return [parent] if type(parent) in _CARRIERS else None

    def _are_inert(self, node: ast.AST, *operands: ast.AST) -> bool:
        """Say whether no other operand can have a method of the mod's, which would get `node`."""
        others = (part for each in operands if each is not node for part in ast.walk(each))
        literal = all(isinstance(part, _LITERAL) for part in others)
        return literal or not self._flags.overloads_operators

    def _bound_to(self, targets: list[Any]) -> _Onward:
        """Give the uses of the variables that are assigned, each variable's only once."""
        uses: list[Any] = []
        targets = targets[:]
        for target in targets:
            if type(target) in (ast.Tuple, ast.List):
                targets += target.elts
                continue
            owner = self._tree.owner(target) if type(target) is ast.Name else None
            # The variables of a module or a class can be reached without their names.
            if not owner or type(owner.node) in (ast.Module, ast.ClassDef):
                return None
            if (owner, target.id) not in self._variables:
                self._variables.add((owner, target.id))
                if owner.augments(target.id):
                    return None
                uses += owner.uses.get(target.id, ())
        return uses

    def _passed_to(self, call: ast.Call) -> _Onward:
        options = {keyword.arg for keyword in call.keywords}
        match call.func:
            case ast.Name(id=name) if self._is_builtin(call.func):
                if name in ("isinstance", "sorted") and self._flags.overloads_operators:
                    return None
                if name in _COPIERS:
                    return None if options & {"key", None} else [call]
                reads = name in _READERS
            case ast.Attribute(value=ast.Attribute(value=ast.Name() as api)):
                # The arguments of a call leave as a copy.
                reads = api.id == self._hook.parameters[0] and self._tree.owner(api) is self._hook
            case ast.Attribute(value=ast.Constant(value=str())):
                reads = True
            case ast.Attribute(value=logger, attr=name) if name in _LOGGERS:
                reads = self._is_logger(logger) and not self._flags.extends_logging
                reads = reads and not self._flags.may_replace(name)
            case ast.Attribute(value=module, attr="dumps"):
                reads = self._is_module(module, "json") and not options & {"cls", None}
                reads = reads and not self._flags.may_replace("dumps")
            case _:
                reads = False
        return [] if reads else None

    def _bindings(self, node: Any) -> list[Any] | None:
        """List all that binds a name; None if that cannot be told, or it is no name."""
        if type(node) is not ast.Name:
            return None
        top = self._tree.top
        owner = self._tree.owner(node) or top
        if owner is top and ("*" in top.bindings or self._flags.may_replace(node.id)):
            return None
        return owner.bindings.get(node.id, [])

    def _is_builtin(self, node: ast.AST) -> bool:
        return self._bindings(node) == []

    def _is_module(self, node: ast.AST, name: str) -> bool:
        match self._bindings(node):
            case [ast.alias() as alias] if type(self._tree.parents[alias]) is ast.Import:
                return alias.name == name and self._flags.is_standard(name, self._tree.path)
        return False

    def _is_logger(self, node: ast.AST) -> bool:
        match self._bindings(node):
            case [ast.Name() as name] if type(statement := self._tree.parents[name]) is ast.Assign:
                node = statement.value
        match node:
            case ast.Call(func=ast.Attribute(value=module, attr="getLogger")):
                node = module
        return self._is_module(node, "logging")
