"""The constructors that `api.ui.resolve(e)` gives. A drawing is plain, read-only data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

from modhost_abi.python_sdk.frozen import FrozenDict, FrozenList


class Constructor(Protocol):
    def __call__(self, *children: Any, **props: Any) -> dict[str, Any]: ...


class Elements:
    """`ui.Box(ui.Text("Hello"), ui.Button("Go", onPress=go), flexDirection="column")`.

    Children may be nested in lists; None and booleans are left out, as is a prop that is None.
    `onPress` may take the event; `onInput`, `onSubmit` and `onSelect` the value, then the event.
    """

    Box: Constructor
    Text: Constructor
    Button: Constructor
    Input: Constructor
    Select: Constructor
    Link: Constructor
    Code: Constructor
    Markdown: Constructor
    Progress: Constructor
    Svg: Constructor
    Raster: Constructor
    Image: Constructor
    Client: Constructor
    Shader: Constructor

    def __init__(self, plugin: str, keep: Callable[[Mapping[str, Any]], int]) -> None:
        self._plugin = plugin
        self._keep = keep

    def __getattr__(self, name: str) -> Constructor:
        if name not in Elements.__annotations__:
            raise AttributeError(f"there is no element {name!r}")
        return partial(self._build, name)

    def __getitem__(self, name: str) -> Constructor:
        constructor: Constructor = getattr(self, name)
        return constructor

    def Fragment(self, *children: Any) -> dict[str, Any]:
        return self._build("Box", *children, flexDirection="column")

    def _build(self, kind: str, /, *nested: Any, **given: Any) -> dict[str, Any]:
        children = FrozenList(_flatten([*nested, given.pop("children", None)]))
        handlers = {key: value for key, value in given.items() if callable(value)}
        props = {k: value for k, value in given.items() if value is not None and k not in handlers}
        if kind == "Button":
            if "label" not in props and children and all(isinstance(c, str) for c in children):
                props["label"], children = "".join(children), FrozenList()
            if "label" in props:
                props.setdefault("key", props["label"])
        element: dict[str, Any] = {"type": kind}
        if props:
            element["props"] = FrozenDict(props)
        if children:
            element["children"] = children
        if handlers:
            element["press"] = FrozenDict(plugin=self._plugin, handle=self._keep(handlers))
        return FrozenDict(element)


def _flatten(children: Iterable[Any]) -> Iterator[Any]:
    for child in children:
        if child is None or isinstance(child, bool):
            continue
        if isinstance(child, int | float):
            yield str(child)
        elif isinstance(child, Iterable) and not isinstance(child, str | bytes | Mapping):
            yield from _flatten(child)
        else:
            yield child
