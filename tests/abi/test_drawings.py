import pytest

from modhost_abi.events.drawings import check_tree, shown_text, walk
from modhost_abi.values import InvalidShape


def node(type, *children, **props):
    return {"type": type, "props": props, "children": list(children)}


def nested(depth):
    return node("Box", nested(depth - 1)) if depth > 1 else node("Text", "leaf")


PANE = node(
    "Box",
    node("Text", "Clicks: ", node("Text", "2", bold=True)),
    node("Button", key="add", label="Add") | {"press": {"plugin": "counter", "handle": 1}},
    node("Markdown", text="*a*"),
    {"type": "engine", "ref": 0},
    paddingX=1,
    width="50%",
) | {"part": {"plugin": "counter"}}


def test_a_tree_is_read_in_document_order():
    check_tree(PANE, "mobile")
    types = [element["type"] for element in walk(PANE)]
    assert types == ["Box", "Text", "Text", "Button", "Markdown", "engine"]
    assert shown_text(PANE) == "Clicks: 2Add*a*"


@pytest.mark.parametrize(
    ("tree", "why"),
    [
        ("text", "must be an element"),
        ({}, "type is missing"),
        (node("Box", 1), "a child must be"),
        (node("Box", node("Text", colour="red")), "Text: 'colour' is not one of its props"),
        (node("Text", bold="yes"), "bold must be a boolean"),
        (node("Link"), "href is missing"),
        (node("Link", href=" Java\nScript:alert(1)"), "script"),
        (node("Select", key="k", options=[{"value": "a"}] * 2), "no value twice"),
        (node("Button") | {"press": {"handle": 1}}, "plugin is missing"),
        (node("Svg", source="<svg/>"), "terminal surface cannot draw Svg"),
        (node("engine", "smuggled") | {"ref": 0}, "kept as next gave it"),
    ],
)
def test_refused_trees(tree, why):
    with pytest.raises(InvalidShape, match=why):
        check_tree(tree, "terminal")


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (nested, 32),
        (lambda n: node("Text", *[""] * (n - 1)), 20_000),
        (lambda n: node("Box", "x", node("Code", source="x" * (n - 1))), 100_000),
        (lambda n: node("Link", href="x" * n), 2048),
        (lambda n: node("Raster", columns=n, rows=1, cells=""), 512),
    ],
)
def test_limits_are_exact(build, limit):
    check_tree(build(limit))
    with pytest.raises(InvalidShape, match=f"{limit:,}"):
        check_tree(build(limit + 1))
