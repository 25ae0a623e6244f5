"""A syntax tree with parent links. Nothing here recurses, so depth costs no stack."""

from __future__ import annotations

import re
import sys
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import tree_sitter

from modhost_abi.wire.scan import Problem

if TYPE_CHECKING:
    from modhost_worker.javascript.prepare.scopes import Binding

GENERATORS = frozenset({"generator_function", "generator_function_declaration"})
FUNCTIONS = GENERATORS | {
    "arrow_function",
    "function_declaration",
    "function_expression",
    "method_definition",
}
ACCESSES = frozenset({"member_expression", "subscript_expression"})
AWAITED = frozenset({"parenthesized_expression", "await_expression"})
CHOICES = frozenset({"parenthesized_expression", "ternary_expression"})
LOGICAL = frozenset({"&&", "||", "??"})
_PARENTHESES = frozenset({"parenthesized_expression"})
_KEYWORD_FIELDS = frozenset({"operator", "kind", "name", "alias", "star"})

# The grammar takes `await (a).b` for a call of a function named await, and a variable named `using`
# for the keyword. It is shown words of the same length that it reads rightly.
_MISREAD = re.compile(
    rb"\bfor\s+await|(?<![\w$])(await(?=[ \t]*[(\[\n])|using(?![\w$]|[ \t]+(?!(?:in|of)\b)[\w$]))"
)
_STAND_INS = {b"await": b"void ", b"using": b"_sing"}


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes


@dataclass(eq=False)
class File:
    """One module as plain JavaScript. `lines` has the author's line for each of its lines."""

    path: str
    code: bytes
    lines: list[int]

    def __post_init__(self) -> None:
        self._line_starts = [match.end() for match in re.finditer(b"\n", self.code)]

    def line_at(self, offset: int) -> int:
        return self.lines[bisect_right(self._line_starts, offset)]

    def edited(self, edits: list[Edit]) -> str:
        pieces, done = [], 0
        for start, end, text in sorted(edits):
            lost_lines = b"\n" * self.code.count(b"\n", start, end)
            pieces += [self.code[done:start], text, lost_lines]
            done = end
        return b"".join([*pieces, self.code[done:]]).decode()


class Node:
    """`kind` and `field` are the names that tree-sitter-javascript uses."""

    __slots__ = (
        "binding",
        "children",
        "end",
        "field",
        "file",
        "function",
        "kind",
        "parent",
        "start",
    )

    def __init__(self, file: File, raw: tree_sitter.Node, field: str, parent: Node | None) -> None:
        self.file = file
        self.kind = sys.intern(raw.type)
        self.field = sys.intern(field)
        self.start = raw.start_byte
        self.end = raw.end_byte
        self.parent: Node = parent or self  # The root is its own parent.
        self.children: list[Node] = []
        self.binding: Binding | None = None  # For a name that the file declares.
        # The nearest function around this node, or else the root.
        self.function: Node = self
        if parent:
            self.function = parent if parent.kind in FUNCTIONS else parent.function
            parent.children.append(self)

    def get(self, field: str) -> Node | None:
        return next((child for child in self.children if child.field == field), None)

    def text_of(self, field: str) -> str:
        return child.text if (child := self.get(field)) else ""

    @property
    def text(self) -> str:
        return self.file.code[self.start : self.end].decode(errors="replace")

    @property
    def line(self) -> int:
        return self.file.line_at(self.start)

    @property
    def operator(self) -> str:
        return self.text_of("operator")

    @property
    def arguments(self) -> list[Node]:
        found = self.get("arguments")
        return found.children if found and found.kind == "arguments" else []

    @property
    def parameters(self) -> list[Node]:
        if only := self.get("parameter"):
            return [only]
        return found.children if (found := self.get("parameters")) else []

    @property
    def is_generator(self) -> bool:
        return self.kind in GENERATORS or (
            self.kind == "method_definition" and self.get("star") is not None
        )

    def outward(self, through: frozenset[str] = _PARENTHESES) -> Node:
        """This expression, with the parentheses around it."""
        node = self
        while node.parent.kind in through:
            node = node.parent
        return node

    def inward(self, through: frozenset[str] = _PARENTHESES) -> Node:
        node = self
        while node.kind in through and node.children:
            node = node.children[-1]
        return node

    def called(self) -> Node | None:
        """The call, if this expression is what is being called."""
        node = self.outward()
        return node.parent if node.field == "function" else None

    def accessed(self) -> Node | None:
        """The `x.name` or `x[key]`, if this expression is the `x`."""
        node = self.outward()
        return node.parent if node.field == "object" and node.parent.kind in ACCESSES else None

    def passed_to(self) -> Node | None:
        """The call or `new`, if this expression is one of its arguments."""
        holder = self.outward().parent
        return holder.parent if holder.kind == "arguments" else None

    def stored_in(self) -> Node | None:
        """The name, pattern or member that this expression is assigned to."""
        node = self.outward()
        if node.parent.kind == "variable_declarator" and node.field == "value":
            return node.parent.get("name")
        if node.parent.kind == "assignment_expression" and node.field == "right":
            return node.parent.get("left")
        return None

    def problem(self, message: str, unless: Literal["", "calls", "events"] = "") -> Problem:
        return Problem(self.file.path, self.line, message, unless=unless)


def parse(parser: tree_sitter.Parser, file: File) -> list[Node]:
    """Every node but comments and punctuation, parents first, in the order of the text."""
    cursor = parser.parse(_MISREAD.sub(lambda m: _STAND_INS.get(m[1], m[0]), file.code)).walk()
    nodes: list[Node] = []
    parents: list[Node] = []
    while raw := cursor.node:
        parent = parents[-1] if parents else None
        field = cursor.field_name or ("star" if raw.type == "*" else "")
        if parent and field == "operator" and file.code.startswith(b"await", raw.start_byte):
            parent.kind = "await_expression"
        elif (raw.is_named and raw.type != "comment") or field in _KEYWORD_FIELDS:
            nodes.append(node := Node(file, raw, field, parent))
            if cursor.goto_first_child():
                parents.append(node)
                continue
        while not cursor.goto_next_sibling():
            if not cursor.goto_parent():
                return nodes
            parents.pop()
    return nodes


def branches(expression: Node) -> Iterator[Node]:
    """The expressions, one of which gives this one its value once it is awaited. A choice that
    is awaited as a whole is not taken apart."""
    pending = [expression]
    while pending:
        node = pending.pop().inward(_PARENTHESES)
        if node.kind == "ternary_expression":
            pending += node.children[1:]
        else:
            yield node.inward(AWAITED)
