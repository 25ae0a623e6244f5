"""Drawings as data: trees of `{type, props?, children?, press?}`, whose leaves are strings."""

import re
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from modhost_abi.events.fields import Shape, check_fields, describe, shape
from modhost_abi.values import InvalidShape

MAX_NODES = 20_000
MAX_DEPTH = 32
MAX_CHARACTERS = 100_000
_MOST_OPTIONS = 4096
SURFACES = ("terminal", "desktop", "vscode", "mobile")

Node = dict[str, Any]


class Element(NamedTuple):
    props: Shape
    surfaces: tuple[str, ...] = SURFACES
    # The most that a prop may be: a number's value, or the length of a string or an array.
    limits: tuple[tuple[str, int], ...] = ()


def _props(notation: str) -> Shape:
    # JSX lists put a key on any element. One that names it again requires it.
    return shape(f"key?:string|number {notation}")


def _all(kind: str, names: str) -> str:
    return "".join(f" {name}?:{kind}" for name in names.split())


_SIDES = ("", "X", "Y", "Top", "Right", "Bottom", "Left")
_SPACING = " ".join(edge + side for edge in ("margin", "padding") for side in _SIDES)
_LENGTH = "number|string"

ELEMENTS = {
    "Box": Element(
        _props(
            "flexDirection? flexWrap? alignItems? alignSelf? justifyContent? borderStyle?"
            " borderColor? borderDimColor?:boolean backgroundColor? position? overflow? overflowX?"
            " display? hover?:object"
            + _all("number", "flexGrow flexShrink")
            + _all(_LENGTH, "gap rowGap columnGap")
            + _all(_LENGTH, f"width height minWidth minHeight top left right bottom {_SPACING}")
        )
    ),
    "Text": Element(
        _props(
            "color? backgroundColor? dir? wrap? maxLines?:number hover?:object"
            + _all(_LENGTH, "weight size")
            + _all("boolean", "dimColor bold mono tabular italic underline strikethrough inverse")
        )
    ),
    "Button": Element(
        _props(
            "label? hotkey? action? variant? role? hover?:object"
            + _all("boolean", "plain dimColor autoFocus")
        )
    ),
    "Input": Element(
        _props("key label? placeholder? value? submitLabel? rows?:number autoFocus?:boolean")
    ),
    "Select": Element(_props("key options:object[] label? value? autoFocus?:boolean")),
    "Link": Element(_props("href label?"), limits=(("href", 2048),)),
    "Code": Element(_props("source language? path? startLine?:number format? wrap?")),
    "Markdown": Element(
        _props("text dimColor?:boolean pressableLinks?:string[]"),
        limits=(("pressableLinks", 256),),
    ),
    "Progress": Element(_props("label? value?:number max?:number valueText? color?")),
    "Svg": Element(
        _props("source alt? isInteractive?:boolean" + _all(_LENGTH, "width height")),
        ("desktop", "vscode", "mobile"),
        (("source", 131_072),),
    ),
    "Raster": Element(
        _props("columns:number rows:number cells:any"),
        ("terminal",),
        (("columns", 512), ("rows", 256)),
    ),
    "Image": Element(
        _props("source:any columns?:number rows?:number alt?"),
        ("terminal",),
        (("columns", 255), ("rows", 255)),
    ),
    "Client": Element(
        _props("module props?:any flexGrow?:number" + _all(_LENGTH, "width height")),
        ("terminal", "desktop"),
    ),
    "Shader": Element(_props("module values?:any"), ("desktop", "mobile")),
}

_NODE = shape("type props?:object children?:array press?:object part?:object")
_PRESS = shape("plugin handle:number")
_OPTION = shape("value label?")
_SHOWN_PROPS = {"Markdown": ("text",), "Code": ("source",), "Input": ("label", "value")}
_SCRIPT_SCHEMES = ("javascript:", "vbscript:", "data:")


class CheckedTree(dict[str, Any]):
    """The root of a drawing, with what `checking` found, so that nothing walks it again."""

    fault = ""
    kinds: set[str]  # Of its elements.
    controls: list[Node]  # Its elements that have handlers, in document order.


def checking(tree: Any) -> Generator[None, None, Any]:
    """Check a large drawing in slices, and give it back as a `CheckedTree`."""
    if type(tree) is not dict:
        return tree
    checked = CheckedTree(tree)
    checked.kinds, checked.controls = set(), []
    try:
        for node in _checked_nodes(tree, None):
            checked.kinds.add(node["type"])
            if node.get("press"):
                checked.controls.append(node)
            yield
    except InvalidShape as invalid:
        checked.fault = str(invalid)
    return checked


def controls(tree: Node) -> list[Node]:
    """The elements of a checked tree that have handlers."""
    if type(tree) is CheckedTree:
        return tree.controls
    return [node for node in walk(tree) if node.get("press")]


def check_tree(tree: object, surface: str | None = None) -> None:
    """Raise `InvalidShape` unless `surface` can draw the tree. Without one, any element will do."""
    if surface is not None and surface not in SURFACES:
        raise InvalidShape(f"{surface!r:.40} is not a surface; use one of {', '.join(SURFACES)}")
    if not isinstance(tree, dict):
        raise InvalidShape(f"a drawing must be an element, not {describe(tree)}")
    if type(tree) is not CheckedTree:
        deque(_checked_nodes(tree, surface), maxlen=0)
    elif tree.fault:
        raise InvalidShape(tree.fault)
    else:
        for name in sorted(tree.kinds & ELEMENTS.keys()):
            _check_surface(name, surface)


def _check_surface(name: str, surface: str | None) -> None:
    if surface is not None and surface not in ELEMENTS[name].surfaces:
        raise InvalidShape(f"the {surface} surface cannot draw {name}")


def _checked_nodes(tree: Node, surface: str | None) -> Iterator[Node]:
    pending: list[tuple[object, int]] = [(tree, 1)]
    nodes, characters = 1, 0
    while pending:
        node, depth = pending.pop()
        if isinstance(node, str):
            characters += len(node)
        elif not isinstance(node, dict):
            raise InvalidShape(f"a child must be an element or a string, not {describe(node)}")
        else:
            _check_node(node, surface)
            children = node.get("children") or ()
            nodes += len(children)
            if depth > MAX_DEPTH:
                raise InvalidShape(f"the drawing is nested deeper than {MAX_DEPTH} elements")
            if nodes > MAX_NODES:
                raise InvalidShape(f"the drawing has more than {MAX_NODES:,} nodes")
            characters += len(_own_text(node))
            pending.extend((child, depth + 1) for child in reversed(children))
            yield node
        if characters > MAX_CHARACTERS:
            raise InvalidShape(f"the drawing shows more than {MAX_CHARACTERS:,} characters")


def walk(tree: Node) -> Iterator[Node]:
    """The elements of a checked tree, in document order."""
    return (node for node in _in_order(tree) if isinstance(node, dict))


def shown_text(node: Node) -> str:
    """Everything that an element of a checked tree shows, its descendants included."""
    return "".join(part if isinstance(part, str) else _own_text(part) for part in _in_order(node))


def _in_order(tree: Node) -> Iterator[Node | str]:
    pending: list[Node | str] = [tree]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, dict):
            pending.extend(reversed(node.get("children") or ()))


def _own_text(node: Node) -> str:
    if node["type"] == "Button" and node.get("children"):
        return ""  # They are drawn in place of the label.
    props = node.get("props") or {}
    return "".join(props.get(name) or "" for name in _SHOWN_PROPS.get(node["type"], ("label",)))


def _check_node(node: Node, surface: str | None) -> None:
    check_fields(_NODE, node)
    name = node["type"]
    if name == "engine":
        if "ref" not in node or node.get("props") or node.get("children") or node.get("press"):
            raise InvalidShape("the host's own drawing must be kept as next gave it")
        return
    element = ELEMENTS.get(name)
    if element is None:
        raise InvalidShape(f"{name!r:.40} is not an element")
    _check_surface(name, surface)
    try:
        _check_props(element, node.get("props") or {})
        _check_particulars(node)
    except InvalidShape as invalid:
        raise InvalidShape(f"{name}: {invalid}") from None


def _check_props(element: Element, props: dict[str, Any]) -> None:
    for name in props:
        if name not in element.props.types:
            raise InvalidShape(f"{name!r:.40} is not one of its props")
    # Only what is there: a Box has dozens of props, and a tree thousands of Boxes.
    present = {name: element.props.types[name] for name in props}
    check_fields(Shape(present, element.props.required), props)
    for name, most in element.limits:
        value = props.get(name) or 0
        if (value if isinstance(value, int | float) else len(value)) > most:
            raise InvalidShape(f"{name} is past its limit of {most:,}")


def _check_particulars(node: Node) -> None:
    if node.get("press") is not None:
        check_fields(_PRESS, node["press"])
    if node["type"] == "Select":
        options = node["props"]["options"]
        if len(options) > _MOST_OPTIONS:
            raise InvalidShape(f"options is past its limit of {_MOST_OPTIONS:,}")
        for option in options:
            check_fields(_OPTION, option)
        if not options or len({option["value"] for option in options}) < len(options):
            raise InvalidShape("options must hold at least one option, and no value twice")
    # An embedder may draw in a browser, which skips spaces and controls in a scheme.
    if node["type"] == "Link":
        href = re.sub(r"[\x00-\x20]+", "", node["props"]["href"]).lower()
        if href.startswith(_SCRIPT_SCHEMES):
            raise InvalidShape("href must lead to a page, not hold a script or data")
