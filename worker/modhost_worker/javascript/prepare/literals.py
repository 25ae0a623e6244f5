"""The values of literal strings, numbers and property names."""

import math
import re

from modhost_worker.javascript.prepare.syntax import Node

_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "0": "\0", "\n": ""}
_ESCAPE = re.compile(r"\\(?:x([\da-fA-F]{2})|u([\da-fA-F]{4})|u\{([\da-fA-F]+)\}|(.))", re.DOTALL)
_LARGEST_EXACT = 2**53


def string(node: Node | None) -> str | None:
    """None also for a string that is not valid Unicode, which could not be reported."""
    if node is None or (node := node.inward()).kind not in ("string", "template_string"):
        return None
    if any(child.kind == "template_substitution" for child in node.children):
        return None
    try:
        units = _ESCAPE.sub(_unescape, node.text[1:-1])
        return units.encode("utf-16-le", "surrogatepass").decode("utf-16-le")
    except (ValueError, OverflowError):
        return None


def _unescape(match: re.Match[str]) -> str:
    if digits := match[1] or match[2] or match[3]:
        return chr(int(digits, 16))
    return _ESCAPES.get(match[4], match[4])


def number(node: Node) -> int | float | None:
    text = node.text.lower()
    try:
        value = float(int(text, 0) if text.startswith(("0x", "0o", "0b")) else text)
    except (ValueError, OverflowError):  # A BigInt, or too large.
        return None
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() and value <= _LARGEST_EXACT else value


def name(node: Node | None) -> str | None:
    """The name of a property, an import or an export, unless it is computed at run time."""
    if node is None:
        return None
    if node.kind == "computed_property_name":
        return string(node.children[0])
    return string(node) if node.kind == "string" else node.text


def key(member: Node) -> str | None:
    """The key of an entry in an object or its pattern, or of an `x.name` or `x["name"]`."""
    match member.kind:
        case "subscript_expression":
            return string(member.get("index"))
        case "member_expression":
            return member.text_of("property")
        case "pair" | "pair_pattern":
            return name(member.get("key"))
        case "method_definition":
            return name(member.get("name"))
        case "shorthand_property_identifier" | "shorthand_property_identifier_pattern":
            return member.text
        case "object_assignment_pattern":
            return member.text_of("left")
    return None


def quoted(text: str) -> str:
    """A mod's text for a message: short, on one line, and with no control characters."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:120])
    return f'"{shown}{"…" if len(text) > 120 else ""}"'
