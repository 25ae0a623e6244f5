"""Says whether a use of a value in a hook plainly leaves it as it is."""

import ast
from typing import Any

from .tree import Scope, last_name

_READERS = frozenset({"len", "str", "int", "float", "bool", "repr", "isinstance", "print", "type"})
# Methods that change nothing. What they give may be part of the value, so it is followed too.
_GETTERS = frozenset({"get", "items", "values", "copy"})
_TEXT_METHODS = frozenset(
    {"keys", "count", "startswith", "endswith", "lower", "upper", "strip", "split", "splitlines"}
)
_CARRIERS = (ast.BoolOp, ast.IfExp, ast.Dict, ast.List, ast.Tuple, ast.keyword, ast.BinOp)


def is_only_read(scope: Scope, node: Any) -> bool:
    """Follow a value outwards until something consumes it without keeping any part."""
    while True:
        parent = scope.tree.parents[node]
        if getattr(parent, "test", None) is node:
            return True
        if isinstance(parent, ast.Compare | ast.FormattedValue | ast.UnaryOp):
            return True
        if type(parent) is ast.Call:
            return parent.func is not node and _only_reads(scope, parent.func)
        if type(parent) is ast.Attribute:
            call = scope.tree.parents[parent]
            if type(call) is not ast.Call or call.func is not parent:
                return False
            if parent.attr not in _GETTERS:
                return parent.attr in _TEXT_METHODS
            parent = call
        elif type(parent) is ast.Subscript:
            if parent.slice is node:
                return True
            if type(parent.ctx) is not ast.Load:
                return False
        elif not isinstance(parent, _CARRIERS):
            return False
        node = parent


def _only_reads(scope: Scope, function: ast.expr) -> bool:
    match function:
        case ast.Name(id=name):
            return name in _READERS and scope.tree.owner(function) is None
        case ast.Attribute(value=ast.Attribute(value=ast.Name() as api)):
            return api.id == scope.parameters[0]  # The arguments of a call leave as a copy.
        case ast.Attribute(value=ast.Name(id="json")):
            return last_name(function) == "dumps"
    return False
