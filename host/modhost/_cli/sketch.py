"""A drawing as text for a terminal. It keeps rows, columns and emphasis, not exact layout."""

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from modhost._base.text import printable
from modhost_abi.events.drawings import Node, shown_text

_STYLES = {"bold": "bold", "italic": "italic", "underline": "underline", "dimColor": "dim"}


def sketch(node: Node | str) -> RenderableType:
    if isinstance(node, str):
        return _text(node)
    props, shown = node.get("props") or {}, shown_text(node)
    key = f" ({props['key']})" if props.get("key") not in (None, shown) else ""
    match node["type"]:
        case "Box":
            return _box(node)
        case "Text":
            return _text(
                shown, " ".join(style for prop, style in _STYLES.items() if props.get(prop))
            )
        case "Button":
            return _text(f"[ {shown} ]{key}", "cyan")
        case "Input":
            value = props.get("value") or props.get("placeholder") or ""
            return _text(f"{props.get('label') or ''} [{value:_<12}]{key}".lstrip(), "cyan")
        case "Select":
            choices = " | ".join(option["value"] for option in props["options"])
            return _text(f"{shown} <{choices}>{key}".lstrip(), "cyan")
        case "Link":
            return _text(f"{shown} <{props['href']}>".lstrip(), "underline")
        case "Progress":
            return _text(f"{shown} {props.get('value') or 0}/{props.get('max') or 1}".lstrip())
        case "Code" | "Markdown":
            return _text(shown)
    return _text(f"({node['type']})", "dim")


def _box(node: Node) -> RenderableType:
    props = node.get("props") or {}
    children = [sketch(child) for child in node.get("children") or ()]
    body: RenderableType = Group(*children)
    if children and not (props.get("flexDirection") or "").startswith("column"):
        body = row = Table.grid(padding=(0, 1))
        row.add_row(*children)
    return Panel.fit(body) if props.get("borderStyle") else body


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text, keep="\n"), style)
